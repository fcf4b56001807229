"""What each source column of X goes with, in a sample: the predicted effect, the treatment, the outcome."""

from dataclasses import dataclass

import numpy as np

from pipcfr_cli.encoding import Encoder
from pipcfr_cli.encoding.columns import LabelColumn, NumberColumn
from pipcfr_cli.evaluation.result import Point

RANGES = 20


def ranks(values: np.ndarray) -> np.ndarray:
    """Each value's place from 0 to 1. Equal values share the middle of theirs."""
    _, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ((counts.cumsum() - counts / 2) / len(values))[index]


@dataclass
class Column:
    """A source column's rows in groups: the ranges of its number, if it has one, then a group for each indicator."""

    source: NumberColumn | LabelColumn
    values: np.ndarray  # [features, rows], encoded

    def __post_init__(self) -> None:
        kinds = [feature.kind for feature in self.source.features]
        self.name, self.on_scale = self.source.name, kinds[0] != "indicator"
        self.group = np.zeros(self.values.shape[1], np.int16)
        if self.on_scale:
            self.group[:] = ranks(self.values[0]) * RANGES
        for index in range(self.on_scale, len(kinds)):
            self.group[self.values[index] == 1] = RANGES + index

    def profile(self, target: np.ndarray, rows: np.ndarray) -> list[Point]:
        """The mean of `target` among `rows` in each group."""
        points = []
        for group in np.unique(self.group[rows]).tolist():
            members, on_scale = rows & (self.group == group), self.on_scale and group < RANGES
            points.append(Point(value=self._describe(group, members), mean=target[members].mean(), on_scale=on_scale))
        return points

    def _describe(self, group: int, members: np.ndarray) -> str:
        source = self.source
        if group >= RANGES:
            return source.features[group - RANGES].name.removeprefix(self.name).split(" ", 2)[2]  # past "=" or "is"
        if isinstance(source, LabelColumn):  # of two labels, the first has no indicator
            return source.labels[0] if source.labels and len(self.values) < len(source.shares) else "other"
        return source.describe(float(np.quantile(self.values[0, members], 0.5, method="lower")))


def cut_columns(x: np.ndarray, encoder: Encoder) -> list[Column]:
    values = np.ascontiguousarray(x.T)
    return [Column(source, values[encoder.slices[source.name]]) for source in encoder.columns if source.features]


def explaining(columns: list[Column], target: np.ndarray, rows: np.ndarray) -> list[tuple[float, Column]]:
    """Columns by the share of `target`'s variance among `rows` that each accounts for (adjusted R²), best first."""
    chosen = np.flatnonzero(rows)
    if len(chosen) < 2 or np.ptp(target[chosen]) == 0:
        return []
    centred, shares = (target[chosen] - target[chosen].mean()) / target[chosen].std(), []
    for column in columns:
        group = column.group[chosen].astype(int)
        counts, sums = np.bincount(group), np.bincount(group, centred)
        freedom = len(chosen) - np.count_nonzero(counts)
        if freedom >= len(chosen) / 2:  # with a row or two in each group, any column would explain anything
            unexplained = 1 - (sums**2 / counts.clip(min=1)).sum() / len(chosen)
            shares.append((float(1 - unexplained * (len(chosen) - 1) / freedom), column))
    return sorted(shares, key=lambda pair: -pair[0])
