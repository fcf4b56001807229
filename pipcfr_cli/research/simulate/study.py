"""What a simulator is given, and what it gives back."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from pipcfr_cli.core import InputError

PART_ROWS = 10_000
MOST_NOISE = 10
LAST_STEPS = 3  # in IHDP and NEWS, the outcome is the mean of S over these


@dataclass(frozen=True)
class Scenario:
    rows: int | None = None  # None is the study's usual size
    noise: float = 1.0  # the scale of the exogenous noise in S
    length: int = 60  # K, the steps in S
    source: Path | None = None  # the user's copy of the public data

    def __post_init__(self) -> None:
        if not 0 <= self.noise <= MOST_NOISE:
            raise InputError(f"--noise cannot be {self.noise}. Give a number from 0 to {MOST_NOISE}.")


@dataclass
class Simulation:
    """Each part holds the columns that the roles name, and the truth: `mu0` and `mu1`, each arm's mean given X."""

    parts: Iterator[pl.DataFrame]
    roles: dict[str, Any] = field(default_factory=lambda: {"X": ["x*"], "T": "t", "S": ["s*"], "Y": "y", "id": "id"})
    notes: list[str] = field(default_factory=list)
    history: Iterator[pl.DataFrame] | None = None  # earlier rows; the training table then has no Y


def spans(rows: int) -> Iterator[np.ndarray]:
    """The row numbers of each part."""
    return (np.arange(start, min(start + PART_ROWS, rows)) for start in range(0, rows, PART_ROWS))


def sigmoid(logit: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(logit / 2)


def tabulate(ids: np.ndarray, x: np.ndarray, s: np.ndarray, **columns: np.ndarray) -> pl.DataFrame:
    """One part, from x [rows, width], s [steps, rows, width] and single columns."""
    steps, rows, width = s.shape
    x_names = [f"x{column + 1}" for column in range(x.shape[1])]
    s_names = [f"s{step + 1}_{column + 1}" for step in range(steps) for column in range(width)]
    values = np.hstack([x, s.transpose(1, 0, 2).reshape(rows, -1)], dtype=np.float32)
    return pl.DataFrame({"id": ids} | dict(zip(x_names + s_names, values.T, strict=True)) | columns)


def outcome_of(sequence: np.ndarray) -> np.ndarray:
    """The mean of the last steps of a sequence [steps, rows, width]."""
    return sequence[-LAST_STEPS:].mean((0, 2))
