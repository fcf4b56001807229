"""Cross-fitted models of the treatment, the outcome and who lacks one. Start at `scores`."""
