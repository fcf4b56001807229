"""Estimates and their intervals, from sums over rows. NumPy and SciPy only."""
