"""What each source column of X goes with, in a sample: the predicted effect, the treatment, the outcome."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from pipcfr_cli.encoding import Encoder
from pipcfr_cli.encoding.columns import LabelColumn, NumberColumn
from pipcfr_cli.encoding.derived import Season
from pipcfr_cli.stats.results import Point

RANGES = 20  # of equal size, into which a number is cut


def ranks(values: np.ndarray) -> np.ndarray:
    """Each value's place from 0 to 1. Equal values share the middle of theirs."""
    return (pl.Series(values).rank().to_numpy() - 0.5) / len(values)


@dataclass
class Column:
    """One way to cut a source column's rows into groups. Those below RANGES are ranges if it is `on_scale`."""

    name: str
    group: np.ndarray  # [rows]
    on_scale: bool
    describe: Callable[[int, np.ndarray], str]  # a group, given its members

    def profile(self, target: np.ndarray, rows: np.ndarray) -> list[Point]:
        """The mean of `target` among `rows` in each group."""
        points = []
        for group in np.unique(self.group[rows]).tolist():
            members, on_scale = rows & (self.group == group), self.on_scale and group < RANGES
            points.append(Point(value=self.describe(group, members), mean=target[members].mean(), on_scale=on_scale))
        return points


def cut_columns(x: np.ndarray, encoder: Encoder) -> list[Column]:
    values, used = np.ascontiguousarray(x.T), (source for source in encoder.columns if source.features)
    return [cut for source in used for cut in _cuts(source, values[encoder.slices[source.name]])]


def _cuts(source: NumberColumn | LabelColumn, values: np.ndarray) -> Iterator[Column]:
    """By its own value, and a date also by weekday and by month. `values` are its [features, rows], encoded."""
    own = source.features if isinstance(source, LabelColumn) else source.own_features
    on_scale = own[0].kind != "indicator"

    def describe(group: int, members: np.ndarray) -> str:
        if group >= RANGES:
            return own[group - RANGES].name.removeprefix(source.name).split(" ", 2)[2]  # past "=" or "is"
        if isinstance(source, LabelColumn):  # of two labels, the first has no indicator
            return source.labels[0] if source.labels and len(own) < len(source.shares) else "other"
        return source.describe(float(np.quantile(values[0, members], 0.5, method="lower")))

    yield Column(source.name, _groups(values[: len(own)], on_scale), on_scale, describe)
    start = len(own)
    for part in source.derived if isinstance(source, NumberColumn) else ():
        width = len(part.names(source.name))
        if isinstance(part, Season):
            yield _by_season(source.name, part, values[start : start + width])
        start += width


def _by_season(name: str, season: Season, values: np.ndarray) -> Column:
    labels = dict(enumerate(season.labels, RANGES))
    return Column(name, _groups(values, on_scale=False), False, lambda group, _: labels.get(group, "other"))


def _groups(values: np.ndarray, on_scale: bool) -> np.ndarray:
    """The ranges of the first feature if it is on a scale, then a group for each indicator."""
    group = (ranks(values[0]) * RANGES if on_scale else np.zeros(values.shape[1])).astype(np.int16)
    for index in range(on_scale, len(values)):
        group[values[index] == 1] = RANGES + index
    return group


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
    best = {column.name: (share, column) for share, column in sorted(shares, key=lambda pair: pair[0])}
    return sorted(best.values(), key=lambda pair: -pair[0])
