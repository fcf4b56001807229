"""What the studies are made of."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.random import Generator

ROLES = {"X": ["x*"], "T": "t", "S": ["s*"], "Y": "y"}
X_COLUMNS = r"^x\d+$"
TEST_SHARE = 0.2


class Study(NamedTuple):
    x: np.ndarray
    t: np.ndarray
    s: np.ndarray
    y: np.ndarray
    tau: np.ndarray  # E[Y(1) - Y(0) | x], free of noise, so that a perfect estimator has no error

    def take(self, rows: np.ndarray) -> Study:
        return Study(*(part[rows] for part in self))

    def table(self) -> pl.DataFrame:
        """What an estimator may see."""
        return pl.DataFrame(named(x=self.x, s=self.s) | {"t": self.t, "y": self.y})


def named(**blocks: np.ndarray) -> dict[str, np.ndarray]:
    """The columns of each block: x0, x1 and so on."""
    return {f"{role}{j}": column for role, block in blocks.items() for j, column in enumerate(block.T)}


def hold_out_first(rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the training rows and of the test rows, which come first in a shuffle."""
    test, train = np.split(np.random.default_rng(seed + 1).permutation(rows), [round(rows * TEST_SHARE)])
    return train, test


def hold_out_last(rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The same, with the test rows last in another shuffle."""
    train, test = np.split(np.random.default_rng(seed).permutation(rows), [round(rows * (1 - TEST_SHARE))])
    return train, test


def rmse(found: np.ndarray, true: np.ndarray) -> float:
    return float(np.sqrt(np.mean((found.reshape(true.shape) - true) ** 2)))


def seed_of(rng: Generator) -> int:
    return rng.bit_generator.seed_seq.entropy


def sigmoid(z: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-z))


def standard(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / values.std()
