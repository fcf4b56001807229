"""A table: one or more parts with the same columns, read as a stream of batches."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa

from pipcfr_cli.core import Header, InputError, fold
from pipcfr_cli.tables.batch import Batch
from pipcfr_cli.tables.csv_file import CsvFile
from pipcfr_cli.tables.part import CsvOptions, Part
from pipcfr_cli.tables.stat_file import StatFile
from pipcfr_cli.tables.styles import Styles
from pipcfr_cli.tables.types import TEXT, common_type, convert, is_empty

MAX_COLUMNS = 20_000
BATCH_CELLS = 5_500_000
BATCH_ROWS = 1 << 17
EVERY_ROW = range(sys.maxsize)


class Table:
    def __init__(self, name: str, parts: Mapping[Part, dict[str, str]], paths: list[Path], options: CsvOptions) -> None:
        """Each part comes with the columns that its folders name."""
        self.name, self.paths, self._parts = name, paths, parts
        self._first = next(iter(parts))
        self.suits_csv = isinstance(self._first, CsvFile | StatFile)  # as the format of its predictions
        self.rows = None if any(part.rows is None for part in parts) else sum(part.rows or 0 for part in parts)
        self.header = Header(_all_names([*(part.header.names for part in parts), *map(list, parts.values())]), name)
        if len(self.header.names) > MAX_COLUMNS:
            raise InputError(f"{name} has over {MAX_COLUMNS:,} columns, which is the limit. Leave some out.")
        self._styles = Styles(options, lambda column: (batch.text(column) for batch in self.batches([column])))
        self._stored = cache(self._stored_types)

    @property
    def notes(self) -> list[str]:
        """What reading has left out."""
        return [note for part in self._parts for note in part.notes]

    def is_untyped(self, column: str) -> bool:
        """Whether a column is text only for want of another type: in its file, in a folder's name, or for all parts."""
        stored = self._stored(column)
        return isinstance(self._first, CsvFile) or not stored or any(common_type([kind]) != TEXT for kind in stored)

    def type_of(self, column: str) -> pa.DataType:
        """The one type in which a column is read from every part."""
        return common_type(self._stored(column))

    def _stored_types(self, column: str) -> list[pa.DataType]:
        """Where the parts differ, only the types in which some cell is filled."""
        holders = defaultdict(list)
        for part in self._parts:
            if column in part.header:
                holders[part.types[part.header.index(column)]].append(part)
        if len(holders) < 2:
            return list(holders)
        return [kind for kind, parts in holders.items() if any(_is_filled(part, column) for part in parts)]

    def batches(
        self, columns: Sequence[str], width: int = 0, keep_gaps: bool = False, rows: range = EVERY_ROW
    ) -> Iterator[Batch]:
        """At least one batch of these columns, named as they were asked for.

        `width` is how many numbers the caller makes of a row. `keep_gaps` keeps empty rows inside a text file.
        """
        columns = list(dict.fromkeys(columns))
        self.header.require(columns)
        schema = pa.schema({column: self.type_of(column) for column in columns})
        size = batch_rows(max(len(columns), width))
        none = np.empty(0, np.int64)
        batch = Batch(_nothing(schema), none, none, self._first, self._styles)
        for batch in self._batches(schema, size, keep_gaps, rows):
            yield batch
        if not len(batch):
            yield batch
        pa.default_memory_pool().release_unused()

    def _batches(self, schema: pa.Schema, size: int, keep_gaps: bool, rows: range) -> Iterator[Batch]:
        before = 0
        for part, partition in self._parts.items():
            folders = {fold(key): value for key, value in partition.items() if key not in part.header}
            stored = [name for name in schema.names if fold(name) not in folders]
            wanted, count = range(max(rows.start - before, 0), rows.stop - before), part.rows or 0
            for piece in part.read(part.header.require(stored) or [0], size, wanted, keep_gaps):
                if piece.first >= wanted.stop:
                    return
                data = _conform(piece.data, stored, folders, schema, part)
                positions = before + piece.first + np.arange(len(data))
                batch = Batch(data, positions, piece.lines, part, self._styles, piece.totals_line)
                count = max(count, piece.first + len(data))
                if piece.first < wanted.start or piece.first + len(data) > wanted.stop:
                    batch = batch[max(wanted.start - piece.first, 0) : wanted.stop - piece.first]
                if len(batch):
                    yield batch
            before += count


def batch_rows(width: int) -> int:
    return min(BATCH_CELLS // max(width, 1) + 1, BATCH_ROWS)


def _all_names(headers: list[list[str]]) -> list[str]:
    """Those of the first header, and then any that only later ones have."""
    names, known = list(headers[0]), set(map(fold, headers[0]))
    for name in dict.fromkeys(name for header in headers[1:] for name in header):
        if fold(name) not in known:
            names.append(name)
            known.add(fold(name))
    return names


def _is_filled(part: Part, column: str) -> bool:
    pieces = part.read([part.header.index(column)], BATCH_ROWS, EVERY_ROW, False)
    return not all(is_empty(piece.data.column(0)) for piece in pieces)


def _nothing(schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([pa.nulls(0, kind) for kind in schema.types], schema=schema)


def _conform(
    data: pa.RecordBatch, stored: list[str], folders: dict[str, str], schema: pa.Schema, part: Part
) -> pa.RecordBatch:
    """A part's columns under the table's names and types, with those that its folders give."""
    if len(stored) == len(schema) > 0 and data.schema.types == schema.types:
        return data if data.schema.names == stored else data.rename_columns(stored)
    arrays, columns = [], dict(zip(stored, data.columns, strict=False))
    for field in schema:
        array = (
            columns[field.name] if field.name in columns else pa.repeat(folders[fold(field.name)] or None, len(data))
        )
        try:
            arrays.append(convert(array, field.type))
        except pa.ArrowException as error:
            raise InputError(
                f"{part.header.source}: column {field.name!r} is {array.type} here, and {field.type} in other parts. "
                "Export all parts with the same types."
            ) from error
    return pa.RecordBatch.from_arrays(arrays, schema=schema) if arrays else data.select([])
