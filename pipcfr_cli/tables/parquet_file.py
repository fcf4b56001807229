"""Reading Parquet files and data frames, which know their types and their length."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from pipcfr_cli.errors import InputError
from pipcfr_cli.names import Header
from pipcfr_cli.tables.part import Part, Piece

READ_BUFFER = 1 << 16  # for each column; without it a whole row group is read at once
WHOLE_GROUP_BYTES = 100_000_000  # a row group up to this size is read in one go, which is twice as fast
TEXT_BYTES = 40  # an allowance for a cell whose type has no fixed width


class ParquetFile(Part):
    def __init__(self, path: Path) -> None:
        self._path = path
        with self._open() as file:
            schema, self.rows = file.schema_arrow, file.metadata.num_rows
            self.header, self.types = Header(schema.names, str(path)), schema.types

    def read(self, places: Sequence[int], size: int, wanted: range, keep_gaps: bool) -> Iterator[Piece]:
        names = [self.header.names[place] for place in places]
        kinds = [self.types[place] for place in places]
        row_bytes = sum(kind.bit_width / 8 if pa.types.is_primitive(kind) else TEXT_BYTES for kind in kinds)
        with self._open() as file:
            for first, stretch in _stretches(file, list(dict.fromkeys(names)), row_bytes, size, wanted):
                stretch.validate(full=True)  # polars trusts text to be UTF-8
                yield from _pieces(stretch.select(names), first, size)

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        try:
            with pa.OSFile(bytes(self._path)) as file:
                yield pq.ParquetFile(file, pre_buffer=False, buffer_size=READ_BUFFER, page_checksum_verification=True)
        except (OSError, UnicodeError, pa.ArrowException) as error:
            raise InputError(f"Cannot read {self._path} as Parquet ({error}). Copy or export it again.") from error


class Frame(Part):
    """A polars, pandas or Arrow table in memory."""

    def __init__(self, frame: object) -> None:
        try:
            self._table = frame.to_arrow() if isinstance(frame, pl.DataFrame) else pa.table(frame)
        except (TypeError, ValueError, pa.ArrowException) as error:
            raise InputError(f"Give a path, or a data frame with one type in each column ({error}).") from error
        self.header = Header(self._table.schema.names, "the data frame")
        self.types, self.rows = self._table.schema.types, self._table.num_rows

    def read(self, places: Sequence[int], size: int, wanted: range, keep_gaps: bool) -> Iterator[Piece]:
        return _pieces(self._table.select(places).slice(wanted.start), wanted.start, size)


def _stretches(
    file: pq.ParquetFile, names: list[str], row_bytes: float, size: int, wanted: range
) -> Iterator[tuple[int, pa.Table]]:
    """The row groups that hold wanted rows, each with its first row: small ones joined, and large ones in parts."""
    first = end = 0
    groups: list[int] = []
    for group in range(file.num_row_groups):
        end += file.metadata.row_group(group).num_rows
        if end <= wanted.start or first >= wanted.stop:
            first = end
            continue
        groups.append(group)
        if end - first >= size or end >= wanted.stop or group == file.num_row_groups - 1:
            if (end - first) * row_bytes <= WHOLE_GROUP_BYTES:
                yield first, file.read_row_groups(groups, names)
            else:
                for data in file.iter_batches(2 * size, groups, names):
                    yield first, pa.Table.from_batches([data])
                    first += len(data)
            first, groups = end, []


def _pieces(table: pa.Table, first: int, size: int) -> Iterator[Piece]:
    """Pieces of nearly equal length."""
    count = math.ceil(len(table) / size)
    for start, end in pairwise(len(table) * piece // max(count, 1) for piece in range(count + 1)):
        (data,) = table.slice(start, end - start).combine_chunks().to_batches()
        yield Piece(data, first + start, np.arange(first + start, first + end) + 1)
