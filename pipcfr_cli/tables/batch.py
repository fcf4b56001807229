"""A batch of rows, and its columns as numbers, dates or labels, whatever the file stored them as."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from pipcfr_cli.core import InputError, listing
from pipcfr_cli.tables.cells import brief, is_missing, label_key, parse_numbers
from pipcfr_cli.tables.dates import DAY, WrittenDates, Years, centuries
from pipcfr_cli.tables.part import Part
from pipcfr_cli.tables.styles import Styles
from pipcfr_cli.tables.types import is_moment, is_text, spellable

TENSOR_TYPES = set(map(pa.type_for_alias, ["f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]))


@dataclass
class Labels:
    """A column as indices into its distinct cells. Several spellings may share a key; the key of no label is ''."""

    codes: np.ndarray
    texts: list[str]
    keys: list[str]

    def lookup(self, value: Callable[[str], int]) -> np.ndarray:
        """For each row, the value of its key."""
        return np.array([value(key) for key in self.keys], np.int64)[self.codes]

    def counts(self) -> Counter[str]:
        """The rows of each spelling."""
        counts: Counter[str] = Counter()
        for text, count in zip(self.texts, np.bincount(self.codes).tolist(), strict=True):
            counts[text] += count
        return counts


@dataclass
class Batch:
    data: pa.RecordBatch
    positions: np.ndarray  # row numbers in the whole table, from 0
    lines: np.ndarray
    part: Part
    styles: Styles
    totals_line: int | None = None
    problems: dict[str, str] | None = None  # if given, it collects the first bad cell of each column

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: slice | np.ndarray) -> Batch:
        """A range of rows, or those that a boolean mask picks."""
        if isinstance(rows, slice):
            data = self.data[rows]
        else:
            data = self.data if rows.all() else self.data.filter(pl.Series(rows).to_arrow())
        return replace(self, data=data, positions=self.positions[rows], lines=self.lines[rows])

    def where(self, row: int) -> str:
        return f"{self.part.header.source}, {self.part.unit} {self.lines[row]}"

    def complain(self, column: str, row: int, problem: str) -> None:
        """Raise, or collect, a problem with one cell. `problem` goes on from 'which'."""
        cell = self.text(column)[int(row)]
        message = (
            f"{self.where(row)}: column {column!r} holds {listing([cell]) if cell else 'nothing'}, which {problem}"
        )
        if self.problems is None:
            raise InputError(message)
        self.problems.setdefault(column, message)

    def check(self, column: str, good: np.ndarray, problem: str) -> None:
        """Complain of the first row that is not `good`."""
        if not good.all():
            self.complain(column, int(good.argmin()), problem)

    def refuse_totals(self) -> None:
        if self.totals_line is not None and self.totals_line in self.lines:
            where = f"{self.part.header.source}, {self.part.unit} {self.totals_line}"
            raise InputError(f"{where} is a row of totals. Delete it.")

    def frame(self, names: Sequence[str]) -> pl.DataFrame:
        """These columns as they came in."""
        return pl.DataFrame([self.series(name) for name in dict.fromkeys(names)])

    def series(self, name: str) -> pl.Series:
        return pl.Series(self.data.column(name)).alias(name)

    def text(self, name: str) -> pl.Series:
        return spellable(pl.Series(self._simple(name)), name).cast(pl.String)

    def labels(self, name: str) -> Labels:
        distinct, codes = self._distinct(name)
        texts = [brief(text) for text in distinct.fill_null("").to_list()]
        return Labels(codes, texts, [label_key(text) for text in texts])

    def numbers(self, names: Sequence[str], flags: bool = False) -> np.ndarray:
        """[columns, rows], in float32 where that loses nothing; NaN where empty. `flags` lets yes and no be numbers."""
        data = self.data.select(names)
        if len(self) and names and TENSOR_TYPES.issuperset(data.schema.types):
            return data.to_tensor(null_to_nan=True, row_major=False).to_numpy().T
        values, by_mark = np.empty((len(names), len(self))), defaultdict(list)
        for index, (name, kind) in enumerate(zip(names, data.schema.types, strict=True)):
            if is_text(kind) and (codes := self.part.codes(name)):
                values[index] = self.series(name).replace_strict(codes, return_dtype=pl.Float64).to_numpy()
            elif is_text(kind):
                by_mark[self.styles.decimal or self.part.decimal_mark(name)].append(index)
            elif is_moment(kind):
                self.check(name, self.series(name).is_null().to_numpy(), "is not a number, as this column must be.")
                values[index] = np.nan
            elif pa.types.is_duration(kind):
                values[index] = self.series(name).dt.total_microseconds().to_numpy() / 1e6
            else:
                values[index] = pl.Series(self._simple(name)).cast(pl.Float64).to_numpy()
        for mark, indices in by_mark.items():
            text = pl.Series(pa.concat_arrays([data.column(index) for index in indices]))
            parsed, strays = parse_numbers(text, mark, flags)
            values[indices] = parsed.reshape(len(indices), len(self))
            for stray in strays[np.unique(strays // max(len(self), 1), return_index=True)[1]]:
                name = names[indices[stray // len(self)]]
                self.complain(name, int(stray % len(self)), _why_no_number(text[int(stray)], mark))
        return values

    def number(self, name: str, flags: bool = False) -> np.ndarray:
        return self.numbers([name], flags)[0].astype(np.float64)

    def finite(self, names: Sequence[str], problem: str) -> np.ndarray:
        """[columns, rows] in float64, of columns in which every cell must be a number."""
        values = self.numbers(names).astype(np.float64)
        for name, column in zip(names, values, strict=True):
            self.check(name, np.isfinite(column), problem)
        return values

    def dates(self, name: str, years: Years | None = None) -> np.ndarray:
        """Days since 1970 in UTC; NaN where empty. A year of two digits lies near `years`, if these are known."""
        column = self.series(name)
        if column.dtype == pl.Time:
            return column.cast(pl.Int64).to_numpy() / 1e9 / DAY
        if column.dtype in (pl.Date, pl.Datetime):
            return column.dt.epoch("ms").to_numpy() / 1e3 / DAY
        text, codes = self._distinct(name)
        written = WrittenDates(text)
        starts = centuries(years or self.styles.years(name)) if len(written.short_years) else [0]
        readings = [written.days(start) for start in starts]
        one_century = np.logical_and(*_same(readings[0], readings[-1]))  # in both orders
        self.check(name, one_century[codes], "could be in either century. Write its year in full.")
        days, month_first = readings[0]
        if not (one_order := _same(days, month_first)).all():
            if (day_first := self.styles.day_first(name)) is None:
                problem = "could be day first or month first. Say which, with --dates dmy or --dates mdy."
                self.check(name, one_order[codes], problem)
            days = month_first if day_first is False else days
        readable = ~np.isnan(days) | is_missing(text).to_numpy()
        self.check(name, readable[codes], "is not a date like the others. Write it as 2024-03-31, or empty the cell.")
        return days[codes]

    def _simple(self, name: str) -> pa.Array:
        array = self.data.column(name)
        kind = array.type
        if not (is_text(kind) or pa.types.is_primitive(kind) or pa.types.is_decimal(kind)):
            raise InputError(
                f"{self.part.header.source}: column {name!r} is of type {kind}. Convert it to numbers, text or dates."
            )
        return array.cast(pa.int64()) if pa.types.is_duration(kind) else array

    def _distinct(self, name: str) -> tuple[pl.Series, np.ndarray]:
        """The distinct cells as text, and each row's index among them."""
        coded = pc.dictionary_encode(self._simple(name), null_encoding="encode")
        return spellable(pl.Series(coded.dictionary), name).cast(pl.String), pl.Series(coded.indices).to_numpy()


def _same(days: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.isclose(days, others, rtol=0, atol=0, equal_nan=True)


def _why_no_number(cell: str, mark: str | None) -> str:
    readable = [other for other in ".," if not len(parse_numbers(pl.Series([cell]), other)[1])]
    if len(readable) == 2:
        return "has either a decimal mark or a thousands mark. Say which is the decimal: --decimal . or --decimal ,"
    if readable:
        return f"is not a number with {mark!r} as its decimal mark. Correct the cell, or use --decimal {readable[0]}"
    return (
        "is not a number. Correct or empty the cell, or delete the row if it is not data. "
        "If a column of X or S holds labels, train with it under `categorical` in the roles."
    )
