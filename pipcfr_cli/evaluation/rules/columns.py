"""The columns of X as a rule sees them: in their own units and labels, cut into a few bins."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from pipcfr_cli.encoding.columns import LabelColumn, NumberColumn
from pipcfr_cli.tables import Batch, label_key
from pipcfr_cli.tables.cells import LONGEST_LABEL

QUANTILES = 40  # a number has at most this many thresholds
DAYS = (-719_162, 2_932_896)  # since 1970, of the years 1 to 9999


@dataclass(frozen=True)
class Source:
    """A column of the model. Numbers and dates are read as such; labels and flags as indices into `labels`."""

    column: NumberColumn | LabelColumn

    @property
    def name(self) -> str:
        return self.column.name

    @property
    def is_ordered(self) -> bool:
        return self.column.kind in ("number", "date")

    @cached_property
    def labels(self) -> list[str]:
        """Then comes the empty cell, and then any other label."""
        if isinstance(self.column, LabelColumn):
            return [label for label in self.column.labels if len(label) <= LONGEST_LABEL]
        return ["0", "1"]

    def read(self, batch: Batch) -> np.ndarray:
        column, empty = self.column, len(self.labels)
        if isinstance(column, LabelColumn):
            codes = {column.slot(label_key(label)): code for code, label in enumerate(self.labels)}
            return batch.labels(self.name).lookup(lambda key: codes.get(column.slot(key), empty + 1) if key else empty)
        if column.kind == "date":
            return batch.dates(self.name, column.years)
        values = batch.number(self.name, flags=column.kind == "flag")
        return values if self.is_ordered else np.select([values == 0, values == 1, np.isnan(values)], [0, 1, 2], 3)


@dataclass(frozen=True)
class Binned:
    """A number's bins lie between its thresholds, and its last holds the empty cells. A label's are its indices."""

    source: Source
    thresholds: np.ndarray

    @classmethod
    def of(cls, source: Source, sample: np.ndarray) -> Binned:
        if not source.is_ordered:
            return cls(source, np.empty(0))
        is_date, sample = source.column.kind == "date", sample[np.isfinite(sample)]
        marks = np.unique(np.floor(sample).clip(*DAYS) if is_date else sample)
        if len(marks) > QUANTILES:
            quantiles = np.quantile(sample, np.linspace(0, 1, QUANTILES + 1), method="lower")
            marks = np.unique(np.floor(quantiles).clip(*DAYS) if is_date else quantiles)
        between = roundest_day if is_date else roundest
        return cls(source, np.array([between(low, high) for low, high in pairwise(marks.tolist())]))

    @property
    def size(self) -> int:
        return len(self.thresholds if self.source.is_ordered else self.source.labels) + 2

    def bins(self, values: np.ndarray) -> np.ndarray:
        if not self.source.is_ordered:
            return values.astype(np.intp)
        return np.where(np.isnan(values), self.size - 1, self.thresholds.searchsorted(values, "right"))


def roundest(low: float, high: float) -> float:
    """The number above `low`, and at most `high`, that is a multiple of the largest round step."""
    if low < 0 <= high:
        return 0.0
    top = math.floor(math.log10(max(abs(low), abs(high))))
    for power in range(top, max(top - 15, -300), -1):
        for step in (5, 1):
            found = float(f"{math.floor(high / (step * 10.0**power) + 1e-9) * step}e{power}")
            if low < found <= high:
                return found
    return high


def roundest_day(low: float, high: float) -> float:
    """Likewise the start of a year, of a month or of a day, in days since 1970."""
    last = np.datetime64(int(high), "D")
    starts = (last.astype(f"datetime64[{unit}]").astype("datetime64[D]").astype(np.int64) for unit in "YMD")
    return float(next(start for start in starts if start > low))
