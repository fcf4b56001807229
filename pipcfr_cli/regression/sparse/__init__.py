"""Surfaces: sparse Bayesian regressions whose terms are searched for. Start at `learn`."""
