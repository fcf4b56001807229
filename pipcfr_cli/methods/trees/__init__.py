"""The baselines made of trees."""
