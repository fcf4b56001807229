"""Drift: how a table as a whole differs from the training table, from running sums of its encoded columns.

A change is reported if it is large enough to matter and, by Bernstein's inequality, too large for chance.
"""

import math
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from pipcfr_cli.encoding import Matrix, Outline
from pipcfr_cli.encoding.columns import LabelColumn, NumberColumn

FALSE_ALARMS = 0.01  # the chance, over all columns, that sampling alone passes the bounds
LEAST_SHIFT = 0.2  # of a mean, in standard deviations; and of a share, as Cohen's h
LEAST_STRETCH = 4 / 3  # of a standard deviation, either way
LEAST_SHARES = 0.05  # the sum of the changes in a column's shares
MANY_CLIPPED = 0.05  # with this share of cells held to the training range, a mean understates the change
MOST_SENTENCES = 5


class Shift(BaseModel):
    """The clearest change in one column."""

    column: str
    change: Literal["mean", "spread", "share", "later"]
    size: float  # in standard deviations, or as Cohen's h; for a spread, the logarithm of the ratio
    description: str


@dataclass(frozen=True)
class Sums:
    """Over the rows of some encoded batches. With no batch yet, each is a plain 0."""

    rows: int = 0
    cautions: Any = 0  # [cautions]
    totals: Any = 0  # [width]
    squares: Any = 0  # [width]

    @classmethod
    def of(cls, matrix: Matrix) -> Sums:
        features, rows = matrix.values.T, len(matrix.values)
        totals, squares = features @ np.ones(rows, np.float32), np.vecdot(features, features)
        return cls(rows, matrix.counts, totals.astype(np.float64), squares.astype(np.float64))

    def __add__(self, other: Sums) -> Sums:
        return Sums(*(mine + theirs for mine, theirs in zip(astuple(self), astuple(other), strict=True)))


def find_drift(study: Outline, sums: Sums) -> list[Shift]:
    """The columns that have moved, the farthest first."""
    found = []
    for place, column in enumerate(study.x.columns):
        if column.features and sums.rows:
            seen = _Comparison(study, sums, place)
            shifts = seen.labels(column) if isinstance(column, LabelColumn) else seen.numbers(column)
            found += sorted(shifts, key=lambda shift: -shift.size)[:1]
    return sorted(found, key=lambda shift: -shift.size)


def about_drift(shifts: list[Shift]) -> list[str]:
    """A warning for the columns that have moved, and a milder one for dates that are only later."""
    warnings = []
    if moved := [shift for shift in shifts if shift.change != "later"]:
        warnings.append(
            f"This table has drifted from the training table: {_listed(moved)}. Check that these columns are made as "
            "they were. If the population has changed, evaluate the model on recent outcomes, or train again."
        )
    if later := [shift for shift in shifts if shift.change == "later"]:
        warnings.append(
            f"Time has moved on since training: {_listed(later)}. That is usual for newer rows, but the model can "
            "only guess how effects change past the dates that it saw. An age, such as days since, would not drift."
        )
    return warnings


def _listed(shifts: list[Shift]) -> str:
    rest = len(shifts) - MOST_SENTENCES
    more = [f"and {rest:,} more, which `predict --json` lists"] if rest > 0 else []
    return "; ".join([*(shift.description for shift in shifts[:MOST_SENTENCES]), *more])


class _Comparison:
    """One column of the new table beside the same of the training table."""

    def __init__(self, study: Outline, sums: Sums, place: int) -> None:
        self.name, self.rows, self.trained = study.x.sources[place], sums.rows, study.rows
        features = study.x.slices[self.name]
        self.totals, self.squares = sums.totals[features], sums.squares[features]
        self.novel, self.new_gaps = sums.cautions[1 + 2 * place : 3 + 2 * place].tolist()
        self.surprise = math.log(4 * study.x.width / FALSE_ALARMS)  # two sides of two measures of each feature

    def labels(self, column: LabelColumn) -> Iterator[Shift]:
        unseen = 0 if column.scarce else self.novel  # beside scarce labels, an unseen one is just another
        counts = self.totals - column.patterns[:, -2:] @ [unseen, self.new_gaps]
        counts = np.append(counts, [unseen, self.new_gaps])
        if len(self.totals) < len(column.shares):  # the first slot has no feature
            counts = np.append(self.rows - counts.sum(), counts)
        pooled = bool(column.rare or column.scarce)
        states = [*map(repr, column.labels), *["a rare label"] * pooled, *["empty"] * column.gaps]
        before, slack = np.append(column.shares, [0, 0]), np.zeros(len(counts))
        if pooled:  # the common labels were chosen for their counts, some by luck, so new rows have fewer of them
            slack[len(column.labels)] = 2 * np.sqrt(before[: len(column.labels)] / self.trained).sum()
        yield from self._shares([*states, "a new label", "empty"], before, counts, self.rows, self.trained, slack)

    def numbers(self, column: NumberColumn) -> Iterator[Shift]:
        empty = self.totals[len(column.own_features) - 1] if column.gaps else self.new_gaps
        if (before := column.empty if column.gaps else 0.0) is not None:
            yield from self._shares(["empty"], np.array([before]), np.array([empty]), self.rows, self.trained)
        filled, trained = self.rows - empty, max(self.trained * (1 - (before or 0)), 1)
        if filled and column.values == "many":
            yield from self._moments(column, filled, trained)
        elif filled and column.values == "two" and column.upper_share is not None:
            upper = np.array([self.totals[0] - empty * column.fill])
            yield from self._shares([column.describe(1)], np.array([column.upper_share]), upper, filled, trained)

    def _moments(self, column: NumberColumn, filled: float, trained: float) -> Iterator[Shift]:
        """In training the encoded mean was 0, and the standard deviation 1."""
        mean, reach = self.totals[0] / filled, max(-column.low, column.high)
        if abs(mean) > max(LEAST_SHIFT, self._by_chance(1, reach, filled, trained)):
            later, beyond = column.kind == "date" and mean > 0, " or beyond" * int(self.novel > MANY_CLIPPED * filled)
            yield Shift(
                column=self.name,
                change="later" if later else "mean",
                size=abs(mean),
                description=f"{self.name!r} averages {column.describe(mean)}{beyond}, against {column.describe(0)}",
            )
            return
        square = self.squares[0] / filled
        spread = math.sqrt(max(square - mean**2, 1e-6))
        stretch = abs(math.log(spread))
        by_chance = self._by_chance(
            (reach / 2) ** 2, reach**2, filled, trained
        )  # usual values lie within half the reach
        if stretch > math.log(LEAST_STRETCH) and abs(square - 1) > by_chance:
            description = f"{self.name!r} has {spread:.2f} times the spread that it had"
            yield Shift(column=self.name, change="spread", size=stretch, description=description)

    def _shares(
        self,
        states: list[str],
        before: np.ndarray,
        counts: np.ndarray,
        rows: float,
        trained: float,
        slack: np.ndarray | float = 0.0,
    ) -> Iterator[Shift]:
        now = (counts / rows).clip(0, 1)
        both = (now * rows + before * trained) / (rows + trained)
        changes, sizes = abs(now - before), 2 * abs(np.arcsin(np.sqrt(now)) - np.arcsin(np.sqrt(before)))
        clear = (sizes > LEAST_SHIFT) & (changes > self._by_chance(both * (1 - both), 1, rows, trained) + slack)
        if changes[clear].sum() > LEAST_SHARES:
            at = int((clear * (changes + (now > before) * 1e-3)).argmax())  # of two that mirror, the one that grew
            description = f"{self.name!r} is {states[at]} in {now[at]:.0%} of rows, against {before[at]:.0%}"
            yield Shift(column=self.name, change="share", size=sizes[at], description=description)

    def _by_chance(self, variance: np.ndarray | float, reach: float, rows: float, trained: float) -> np.ndarray:
        """What the gap between two samples' means seldom exceeds, if no value lies beyond `reach` of its mean."""
        tail = reach * self.surprise / (3 * min(rows, trained))
        return tail + np.sqrt(tail**2 + 2 * variance * self.surprise * (1 / rows + 1 / trained))
