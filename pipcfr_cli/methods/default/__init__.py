"""The default estimator; docs/estimator.md gives it in equations. Start at `fitting`."""
