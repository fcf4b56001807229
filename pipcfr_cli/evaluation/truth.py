"""Errors against true effects, for studies that have them."""

import math
from dataclasses import dataclass

import numpy as np

from pipcfr_cli.stats.results import Arm


@dataclass
class TruthErrors:
    """Running sums over batches of rows, in Y's unit."""

    rows: int = 0
    error: float = 0.0
    squared_error: float = 0.0
    covered: int | None = None

    def add(
        self, true: np.ndarray, effect: np.ndarray, low: np.ndarray | None = None, high: np.ndarray | None = None
    ) -> None:
        """All are [rows]. A method without intervals gives no `low` and `high`."""
        error = effect.astype(np.float64) - true
        self.rows += len(error)
        self.error += float(error.sum())
        self.squared_error += float(error @ error)
        if low is not None and high is not None:
            self.covered = (self.covered or 0) + int(((low <= true) & (true <= high)).sum())

    def record(self, arm: Arm) -> None:
        """Write the measures into `arm`, after at least one row."""
        arm.pehe = math.sqrt(self.squared_error / self.rows)
        arm.ate_error = abs(self.error / self.rows)
        arm.coverage = None if self.covered is None else self.covered / self.rows
