"""Reading Parquet files and data frames, which know their types and their length."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from pipcfr_cli.errors import InputError
from pipcfr_cli.names import Header
from pipcfr_cli.tables.part import Part, Piece

READ_BUFFER = 1 << 16  # for each column; without it a whole row group is read at once


class ParquetFile(Part):
    def __init__(self, path: Path) -> None:
        self._path = path
        with self._open() as file:
            schema, self.rows = file.schema_arrow, file.metadata.num_rows
            self.header, self.types = Header(schema.names, str(path)), schema.types

    def read(self, places: Sequence[int], size: int, wanted: range, keep_gaps: bool) -> Iterator[Piece]:
        names = [self.header.names[place] for place in places]
        with self._open() as file:
            starts = np.cumsum([0] + [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)])
            groups = np.flatnonzero((starts[1:] > wanted.start) & (starts[:-1] < wanted.stop)).tolist()
            first = int(starts[groups[0]]) if groups else 0
            for data in file.iter_batches(size, groups, list(dict.fromkeys(names))):
                data.validate(full=True)  # polars trusts text to be UTF-8
                yield Piece(data if data.schema.names == names else data.select(names), first, _numbers(first, data))
                first += len(data)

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
        chosen = self._table.select(places)
        for first in range(wanted.start, min(wanted.stop, len(chosen)), size):
            for data in chosen.slice(first, size).combine_chunks().to_batches():
                yield Piece(data, first, _numbers(first, data))


def _numbers(first: int, data: pa.RecordBatch) -> np.ndarray:
    return np.arange(first + 1, first + 1 + len(data))
