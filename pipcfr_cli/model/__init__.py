"""A trained model: its file, and scoring with it. Nothing here needs torch."""
