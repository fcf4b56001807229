"""Surfaces: sparse Bayesian regressions of one target on X and the arm, grown and solved from streamed sums.

Start at `ground`, which runs them; `learn` fits one, and `surface` is the result. Tensors here have rows last.
"""
