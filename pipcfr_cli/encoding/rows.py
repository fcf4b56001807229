"""Rows as numbers: what encoding hands to the scratch store."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

CLUSTERS = 8192  # more clusters than this share codes, which keeps intervals valid and memory bounded


class Outcome(BaseModel):
    """Y's kind and unit. Models see (Y - mean) / scale."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    kind: Literal["continuous", "binary", "nonnegative"]
    mean: float
    scale: float = Field(gt=0)
    low: float | None = None  # the bounds that predictions keep to, in Y's unit
    high: float | None = None

    @property
    def range(self) -> tuple[float, float]:
        """In Y's unit, and infinite where there is no bound."""
        return -np.inf if self.low is None else self.low, np.inf if self.high is None else self.high

    @property
    def bounds(self) -> tuple[float, float]:
        """The range, standardised."""
        return (self.range[0] - self.mean) / self.scale, (self.range[1] - self.mean) / self.scale

    @property
    def unit(self) -> tuple[float, float]:
        """The origin and span that turn a standardised two-valued Y into 0 and 1, and leave any other as it is."""
        low, high = self.bounds if self.kind == "binary" else (0.0, 1.0)
        return low, high - low

    def restored(self, standardised: np.ndarray) -> np.ndarray:
        return self.mean + self.scale * standardised.astype(np.float64)

    def predicted(self, standardised: np.ndarray) -> np.ndarray:
        """In Y's unit and range."""
        return self.restored(standardised).clip(*self.range)


@dataclass
class RowsOf[Array: Any]:
    """Rows that have a treatment. Every value is finite."""

    x: Array  # [rows, x width]; numbers are standardised, indicators are 0 or 1
    s: Array  # [rows, s width]
    arm: Array  # 0 is the control
    y: Array  # standardised; 0 where not observed
    observed: Array
    weight: Array  # with mean 1 over the table
    propensity: Array  # [rows, arms] where known, else [rows, 0]
    cluster: Array  # below CLUSTERS, dense from 0; position % CLUSTERS where no cluster is named
    position: Array  # the row's number in the table, counting rows without a treatment too
    subgroups: Array  # [rows, k] the codes of `evaluate --by`, then any costs; see `Scorer`
    groups: Array  # [rows, groupings] hashes; where a cluster is named, the first is of that
    auxiliary: Array  # [rows, k] what the question needs beside Y: the dose, the uptake or the event
    fold: Array  # the store deals these, and never splits a cluster

    def __len__(self) -> int:
        return len(self.arm)

    def __getitem__(self, index: Any) -> Self:
        return self.apply(lambda field: field[index])

    def apply(self, change: Callable[[Any], Any]) -> Any:
        return type(self)(**{name: change(field) for name, field in vars(self).items()})

    def split(self, size: int) -> Iterator[Self]:
        """Parts of at most `size` rows, and at least one."""
        return (self[start : start + size] for start in range(0, len(self) or 1, size))


@dataclass
class Encoded(RowsOf[np.ndarray]):
    """Rows as NumPy arrays."""


def joined[Block: RowsOf](parts: Sequence[Block], concatenate: Callable[[list], Any]) -> Block:
    if len(parts) == 1:
        return parts[0]
    return type(parts[0])(**{name: concatenate([getattr(part, name) for part in parts]) for name in vars(parts[0])})


class HashSample:
    """The items with the smallest hashes: a sample of bounded size that is the same however they come in batches."""

    def __init__(self, size: int) -> None:
        self._size, self.hashes, self.values = size, np.empty(0, np.uint64), np.empty(0)

    def add(self, hashes: np.ndarray, values: np.ndarray | float = 0.0) -> None:
        hashes, values = np.broadcast_arrays(hashes.astype(np.uint64), values)
        small = hashes < self.hashes[-1] if len(self.hashes) == self._size else slice(None)
        hashes, values = np.append(self.hashes, hashes[small]), np.append(self.values, values[small])
        kept = hashes.argsort(kind="stable")[: self._size]
        self.hashes, self.values = hashes[kept], values[kept]


def scramble(numbers: np.ndarray, seed: int) -> np.ndarray:
    """Non-negative hashes (SplitMix64), so that no result depends on how the table was cut into batches."""
    bits = numbers.astype(np.uint64) + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return ((bits ^ (bits >> np.uint64(31))) >> np.uint64(1)).astype(np.int64)
