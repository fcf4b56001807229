"""How a table writes its numbers and dates: as the user says, or as the whole of a column shows."""

import threading
from collections.abc import Callable, Iterable
from functools import cache

import numpy as np
import polars as pl

from pipcfr_cli.tables.dates import WrittenDates, Years
from pipcfr_cli.tables.part import CsvOptions

LATEST_MIDDLE = 2035  # of a column's years, where none is written with its century
LEAST_GAP = 10  # years that a column must lack, to show where its century turns


class Styles:
    def __init__(self, options: CsvOptions, cells: Callable[[str], Iterable[pl.Series]]) -> None:
        """`cells` reads a column as text. That is done only when a cell is in doubt, and once for each column."""
        self.decimal, self._order, self._cells = options.decimal, options.dates, cells
        self._day_first, self._years, self._lock = cache(self._find_order), cache(self._find_years), threading.Lock()

    def day_first(self, column: str) -> bool | None:
        """How this column writes 03/04/2024: as the user says, or as its first date with a day over 12 shows."""
        with self._lock:
            return self._order == "dmy" if self._order else self._day_first(column)

    def years(self, column: str) -> Years:
        """The shortest run of years that holds all those that the column writes with two digits."""
        with self._lock:
            return self._years(column)

    def _dates(self, column: str) -> Iterable[WrittenDates]:
        return (WrittenDates(text.unique(maintain_order=True)) for text in self._cells(column))

    def _find_order(self, column: str) -> bool | None:
        for dates in self._dates(column):
            no_dmy, no_mdy = np.isnan(dates.days())
            if (no_dmy != no_mdy).any():
                return bool(no_mdy[(no_dmy != no_mdy).argmax()])
        return None

    def _find_years(self, column: str) -> Years:
        years = np.unique(np.concatenate([dates.short_years for dates in self._dates(column)]))
        gaps = np.diff(years, append=years[0] + 100)
        if gaps.max() <= LEAST_GAP:
            return LATEST_MIDDLE - 200, LATEST_MIDDLE
        length = 100 - gaps.max()
        middle = LATEST_MIDDLE - (LATEST_MIDDLE - years[gaps.argmax()] + length // 2) % 100
        return int(middle + length // 2 - length), int(middle + length // 2)
