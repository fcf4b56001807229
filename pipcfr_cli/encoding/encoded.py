"""Rows as numbers: what encoding hands to the scratch store."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import BaseModel

CLUSTERS = 8192  # more clusters than this share codes, which keeps intervals valid and memory bounded


class Outcome(BaseModel):
    """Y's kind and unit. Models see (Y - mean) / scale."""

    kind: Literal["continuous", "binary", "nonnegative"]
    mean: float
    scale: float
    low: float | None = None  # the bounds that predictions keep to, in Y's unit
    high: float | None = None

    @property
    def bounds(self) -> tuple[float, float]:
        """Standardised, and infinite where there is none."""
        low, high = -np.inf if self.low is None else self.low, np.inf if self.high is None else self.high
        return (low - self.mean) / self.scale, (high - self.mean) / self.scale

    @property
    def unit(self) -> tuple[float, float]:
        """The origin and span that turn a standardised two-valued Y into 0 and 1, and leave any other as it is."""
        low, high = self.bounds if self.kind == "binary" else (0.0, 1.0)
        return low, high - low


@dataclass
class Encoded:
    """A batch of the rows that have a treatment. Every value is finite."""

    x: np.ndarray  # [rows, x width] float32; numbers are standardised, indicators are 0/1
    s: np.ndarray  # [rows, s width] float32
    arm: np.ndarray  # int; 0 is the control
    y: np.ndarray  # float32, standardised; 0 where not observed
    observed: np.ndarray  # bool
    weight: np.ndarray  # float32, with mean 1 over the table
    propensity: np.ndarray  # [rows, arms] float32 where known, else [rows, 0]
    cluster: np.ndarray  # int below CLUSTERS, dense from 0; position % CLUSTERS where no cluster is named
    position: np.ndarray  # int64 row number in the table, counting rows without a treatment too
    extra: np.ndarray  # [rows, k] float64 that a caller wants carried along, such as a subgroup's code
    groups: np.ndarray  # [rows, groupings] int32 hashes; where a cluster is named, the first is of that


def scramble(numbers: np.ndarray, seed: int) -> np.ndarray:
    """Non-negative hashes (SplitMix64), so that no result depends on how the table was cut into batches."""
    bits = numbers.astype(np.uint64) + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return ((bits ^ (bits >> np.uint64(31))) >> np.uint64(1)).astype(np.int64)
