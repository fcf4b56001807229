"""What a column's own number would hide: a date's place in the calendar, and a small gap to another column."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, Field

from pipcfr_cli.tables.dates import MONTHS, YEAR

CALENDAR = {
    "weekday": ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"],
    "month": [month.title() for month in MONTHS],
}
TURN_DAYS = {"weekday": 7, "month": YEAR}
LEAST_TURNS = {"weekday": 3, "month": 1.5}  # with fewer, a season cannot be told from a trend
LEAST_RETURNS = 1.4  # turns in which the typical weekday or month is seen
LEAST_ROWS = 20  # for a weekday or a month, and outside the commonest hour
WAVES = [f"{hours}-hour {wave}" for hours in (24, 12) for wave in ("sine", "cosine")]
LEAST_SWING = 0.1  # the standard deviation of a wave that is kept
CLOSE = 1 / 30  # of a column's spread; half precision would blur a smaller gap
ROUNDING = 1e-9  # of a column's spread; a smaller gap is no gap
NEIGHBOURS = 6  # columns, in the order of their means, among which a close one is looked for
COMPARED_ROWS = 256
GAP_REACH = 5  # spans of a gap's middle half, beyond which it is clipped

Cycle = Literal["weekday", "month"]
Columns = Mapping[str, np.ndarray]  # numbers in the table's unit, dates as days since 1970; NaN where empty


class Season(BaseModel):
    """An indicator for each weekday, or each month of the year, that training saw enough of."""

    kind: Cycle
    places: list[int]

    @classmethod
    def fit(cls, kind: Cycle, days: np.ndarray) -> Self | None:
        low, high = np.quantile(days, [0.01, 0.99])
        places, counts = np.unique(calendar_place(kind, days), return_counts=True)
        kept = places[counts >= LEAST_ROWS].tolist()
        # A few dates, such as a study's waves, each fall on some weekday without saying anything of it.
        returns = len(np.unique(np.floor(days / TURN_DAYS[kind]) * 12 + calendar_place(kind, days))) / len(places)
        enough = len(kept) > 1 and returns >= LEAST_RETURNS and high - low >= LEAST_TURNS[kind] * TURN_DAYS[kind]
        return cls(kind=kind, places=kept) if enough else None

    @property
    def labels(self) -> list[str]:
        return [CALENDAR[self.kind][place] for place in self.places]

    def names(self, column: str) -> list[str]:
        return [f"{column} is {'a' if self.kind == 'weekday' else 'in'} {label}" for label in self.labels]

    def encode(self, own: np.ndarray, others: Columns) -> np.ndarray:
        return (calendar_place(self.kind, np.nan_to_num(own)) == np.array(self.places)[:, None]) & ~np.isnan(own)


class Clock(BaseModel):
    """The time of day, as those of its first two harmonics that vary, each standardised."""

    kind: Literal["clock"] = "clock"
    waves: list[tuple[int, float, float]]  # an index into WAVES, its centre and its scale

    @classmethod
    def fit(cls, days: np.ndarray) -> Self | None:
        if len(days) - np.bincount((days % 1 * 24).round().astype(int) % 24).max() < LEAST_ROWS:
            return None
        waves = [(k, wave.mean(), wave.std()) for k, wave in enumerate(_waves(days)) if wave.std() > LEAST_SWING]
        return cls(waves=waves) if waves else None

    def names(self, column: str) -> list[str]:
        return [f"{column}, time of day ({WAVES[wave]})" for wave, _, _ in self.waves]

    def encode(self, own: np.ndarray, others: Columns) -> np.ndarray:
        waves = _waves(own)
        return np.nan_to_num([(waves[wave] - centre) / scale for wave, centre, scale in self.waves])


class Gap(BaseModel):
    """The column less another that is nearly equal to it, held to its usual range and standardised."""

    kind: Literal["gap"] = "gap"
    other: str
    low: float
    high: float
    centre: float
    scale: float

    @classmethod
    def fit(cls, other: str, gaps: np.ndarray) -> Self | None:
        gaps = gaps[np.isfinite(gaps)]
        if len(unusual := gaps[gaps != np.median(gaps)]) < LEAST_ROWS:
            return None
        quartiles = np.quantile(unusual, [0.25, 0.75])
        reach = GAP_REACH * np.ptp([*quartiles, np.median(gaps)])
        low, high = np.median(gaps) - reach, np.median(gaps) + reach
        gaps = gaps.clip(low, high)
        return cls(other=other, low=low, high=high, centre=gaps.mean(), scale=gaps.std()) if gaps.std() else None

    def names(self, column: str) -> list[str]:
        return [f"{column} less {self.other}"]

    def encode(self, own: np.ndarray, others: Columns) -> np.ndarray:
        return np.nan_to_num([((own - others[self.other]).clip(self.low, self.high) - self.centre) / self.scale])


Derived = Annotated[Season | Clock | Gap, Field(discriminator="kind")]


def calendar_of(days: np.ndarray) -> list[Derived]:
    """The parts of the calendar in which a sample of dates varies, with enough rows to learn from."""
    days = days[np.isfinite(days)]
    parts = (Season.fit("weekday", days), Season.fit("month", days), Clock.fit(days)) if len(days) else ()
    return [part for part in parts if part]


def close_pairs(sample: np.ndarray, order: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Rows of a [columns, rows] sample, each with the one nearest to it among those just before it in `order`."""
    values = sample[:, :: sample.shape[1] // COMPARED_ROWS + 1][list(order)]
    spreads, gaps = _spreads(values), np.full((NEIGHBOURS, len(values)), np.inf)
    for back in range(1, min(NEIGHBOURS + 1, len(values))):
        narrower = np.minimum(spreads[back:], spreads[:-back])
        gaps[back - 1, back:] = _spreads(values[back:] - values[:-back]) / narrower
    gaps[~(gaps > ROUNDING)] = np.inf
    for place in np.flatnonzero(gaps.min(axis=0) < CLOSE).tolist():
        yield order[place], order[place - 1 - int(gaps[:, place].argmin())]


def _spreads(values: np.ndarray) -> np.ndarray:
    """Each row's median distance from its median, among the values that differ from it; NaN if none does."""
    distances = abs(values - _medians(values)[:, None])
    return _medians(np.where(distances > 0, distances, np.nan))


def _medians(values: np.ndarray) -> np.ndarray:
    return np.sort(values)[np.arange(len(values)), np.count_nonzero(~np.isnan(values), axis=1) // 2]


def calendar_place(kind: Cycle, days: np.ndarray) -> np.ndarray:
    whole = np.floor(days).astype(np.int64)
    if kind == "weekday":
        return (whole + 3) % 7  # 1970 began on a Thursday
    return whole.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64) % 12


def _waves(days: np.ndarray) -> np.ndarray:
    angle = 2 * np.pi * (days % 1)
    return np.array([wave(turns * angle) for turns in (1, 2) for wave in (np.sin, np.cos)])
