"""The default estimator's regressions: sparse surfaces, grown and solved from streamed sums, and dense smoothers.

Start at `ground`, which lays their inputs and runs them. `learn` fits a surface and `smoother` a smoother; `student` is
what is saved. Tensors here have rows last.
"""
