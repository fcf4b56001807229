"""Reading a text table. Tidy stretches go through Arrow's reader, and the others row by row."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import IO

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv

from pipcfr_cli.core import Header, InputError, listing, with_detail
from pipcfr_cli.tables.csv_footer import FOOTER, Footer
from pipcfr_cli.tables.csv_layout import MAX_LINE, check_length, find_layout
from pipcfr_cli.tables.part import CsvOptions, Part, Piece
from pipcfr_cli.tables.text_source import TextSource

STRETCH = 8 << 20  # characters read at a time

Cells = tuple[pa.RecordBatch, np.ndarray]  # and each row's line


class CsvFile(Part):
    def __init__(self, source: TextSource, expect: Sequence[str], options: CsvOptions) -> None:
        self._source, self._layout, self.unit = source, find_layout(source, expect, options), source.unit
        self.header = Header(self._layout.names, source.name)
        self.types = [pa.large_string()] * len(self._layout.names)
        named = [place for place, name in enumerate(self._layout.names) if name] or [0]
        self._margin, self._named = named[0], named[-1] + 1
        self._blank = f' \t"{self._layout.separator}'

    def decimal_mark(self, column: str) -> str | None:
        return self._layout.marks[self.header.index(column)]

    def read(self, places: Sequence[int], size: int, wanted: range, keep_gaps: bool) -> Iterator[Piece]:
        first, line = 0, self._layout.header_end + 1
        with self._source.open() as file:
            for _ in range(self._layout.header_end):
                self._line(file)
            for text, is_last in self._stretches(file):
                text, totals_line = self._without_footer(text, line) if is_last else (text, None)
                count = text.count("\n")
                data, lines = self._tidy(text, places, line, count) or self._untidy(text, places, line, keep_gaps)
                for start in range(0, len(lines), size):
                    yield Piece(data.slice(start, size), first + start, lines[start : start + size], totals_line)
                first, line = first + len(lines), line + count

    def _stretches(self, file: IO[str]) -> Iterator[tuple[str, bool]]:
        """Whole rows of text, and whether they are the last. The last stretch holds all of any footer."""
        ahead = ""
        while True:
            parts = [ahead, file.read(STRETCH), self._line(file)]
            quotes, extra = sum(part.count('"') for part in parts), 0
            while quotes % 2 and parts[-1] and extra < MAX_LINE:  # inside a cell that has line breaks
                parts.append(self._line(file))
                quotes, extra = quotes + parts[-1].count('"'), extra + len(parts[-1])
            ahead = file.read(FOOTER)
            if len(ahead) < FOOTER:
                yield "".join([*parts, ahead]), True
                return
            yield "".join(parts), False

    def _at(self, line: int) -> str:
        return f"{self._source.name}, {self.unit} {line}"

    def _line(self, file: IO[str]) -> str:
        return check_length(file.readline(MAX_LINE + 1), self._source)

    def _without_footer(self, text: str, first_line: int) -> tuple[str, int | None]:
        """The rows of the text, and the line of any totals among them."""
        footer = Footer(text, self._layout.separator, self._named, self._margin)
        if footer.notes:
            start = first_line + text.count("\n", 0, footer.start)
            left_out = f"Left out the notes below the table, from {self.unit} {start} on."
            self.notes = [with_detail(left_out, f"In {self._source.name}: {listing(footer.notes, 2)}.")]
        totals_line = None if footer.totals is None else first_line + text.count("\n", 0, footer.totals)
        return text[: footer.start].removesuffix("\n") + "\n" if footer.start else "", totals_line

    def _is_spaced(self, text: str) -> bool:
        """Whether spaces after separators are padding, and not part of the cells."""
        separator = self._layout.separator
        padded = f"{separator} " in text or (separator == " " and "\n " in f"\n{text}")
        return (self._layout.spaced and padded) or ('"' in text and f'{separator} "' in text and separator != " ")

    def _tidy(self, text: str, places: Sequence[int], line: int, count: int) -> Cells | None:
        """The rows, if each is one full line."""
        separator, gap = self._layout.separator, f"[{re.escape(self._blank)}]*\n"
        has_gap = not text or re.match(gap, text) or re.search("\n" + gap, text)
        if has_gap or text.count('"') % 2 or self._is_spaced(text):
            return None
        names = [str(place) for place in range(len(self.types))]
        chosen = list(dict.fromkeys(names[place] for place in places))
        copy = pa.BufferOutputStream()  # Arrow's threads abort the process if they let go of Python's memory at exit
        copy.write(text.encode())
        with suppress(pa.ArrowInvalid):
            table = pyarrow.csv.read_csv(
                copy.getvalue(),
                pyarrow.csv.ReadOptions(column_names=names, block_size=2 * MAX_LINE),
                pyarrow.csv.ParseOptions(delimiter=separator),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(chosen, pa.large_string()),
                    include_columns=chosen,
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
            if table.num_rows == count:
                data = table.combine_chunks().to_batches()[0].select([names[place] for place in places])
                return data, np.arange(line, line + count)
        return None

    def _untidy(self, text: str, places: Sequence[int], line: int, keep_gaps: bool) -> Cells:
        columns: list[list[str | None]] = [[] for _ in places]
        lines, width = [], len(self.types)
        for number, cells in self._rows(text, line):
            if not "".join(cells).strip():
                is_bare_line = len(cells) <= 1 and self._named > 1
                if is_bare_line or not keep_gaps:
                    continue
            elif len(cells) < self._named or "".join(cells[width:]).strip():
                raise InputError(
                    f"{self._at(number)} has {len(cells)} cells, and the header has {self._named}. Put quotes "
                    f"around cells that hold {self._layout.separator!r}, complete or delete the row, "
                    "or give --separator."
                )
            cells += [""] * (width - len(cells))
            for column, place in zip(columns, places, strict=True):
                column.append(cells[place] or None)
            lines.append(number)
        arrays = [pl.Series(column, dtype=pl.String).to_arrow() for column in columns]
        return pa.RecordBatch.from_arrays(arrays, [str(place) for place in places]), np.array(lines, np.int64)

    def _rows(self, text: str, first_line: int) -> Iterator[tuple[int, list[str]]]:
        lines, done = io.StringIO(text).readlines(), 0
        reader = csv.reader(lines, delimiter=self._layout.separator, skipinitialspace=self._is_spaced(text))
        try:
            for cells in reader:
                if any("\n" in cell for cell in cells):  # a quote left open would swallow the rows that follow
                    spanned = lines[done : reader.line_num]
                    next(csv.reader(spanned, reader.dialect, strict=True))
                yield first_line + done, cells
                done = reader.line_num
        except csv.Error as error:
            raise InputError(
                f"{self._at(first_line + done)} opens a quote that is not closed, or has a cell of over "
                f"{MAX_LINE:,} characters. Correct the line."
            ) from error
