"""Surfaces: sparse Bayesian regressions of one target on X and the arm, grown and solved from streamed sums."""
