"""Whether the arms can be compared: overlap, balance, and how much a hidden confounder could change."""

import math

import numpy as np

from pipcfr_cli.evaluation.scored import Scored
from pipcfr_cli.stats.overlap import poor_overlap, propensity_floor

CHANCE_ERRORS = 4  # standard errors: the largest of hundreds of chance differences stays under this


def poorly_compared(rows: Scored, arm: int, shares: np.ndarray) -> np.ndarray:
    """[rows]: 1 where `arm` or the control is almost never given, else 0."""
    poor = poor_overlap(rows.propensity, shares)
    return (poor[:, 0] | poor[:, arm]).astype(int)


def inverse_propensities(rows: Scored, shares: np.ndarray) -> np.ndarray:
    """[rows, arms], held finite where overlap is poor."""
    return 1 / np.maximum(rows.propensity, propensity_floor(shares))


def imbalance(x: np.ndarray, rows: Scored, arm: int, weight: np.ndarray) -> tuple[np.ndarray, float]:
    """Each encoded column's standardised difference between `arm` and the control, and what chance alone may give."""
    sides = np.stack([weight * (rows.arm == side) for side in (0, arm)])
    sides /= sides.sum(1, keepdims=True)
    control, treated = sides.astype(x.dtype) @ x
    variance = sum((np.bincount(rows.cluster, side) ** 2).sum() for side in sides)
    return abs(treated - control), CHANCE_ERRORS * math.sqrt(variance)


def robustness(effect: float, rows: Scored, arm: int, shares: np.ndarray) -> float | None:
    """The share r of residual variation in both T and Y that a confounder must explain to move `effect` to zero.

    Its bias is at most r / sqrt(1 - r) times the root mean squares of Y's residual and of the inverse propensities.
    """
    seen = rows.observed & np.isin(rows.arm, [0, arm])
    if not seen.any():
        return None
    residual = np.average(rows.residual[seen] ** 2, weights=rows.weight[seen])
    weights = np.average(inverse_propensities(rows, shares)[:, [0, arm]].sum(1), weights=rows.weight)
    return 2 / (1 + math.sqrt(1 + 4 * residual * weights / effect**2)) if effect else 0.0
