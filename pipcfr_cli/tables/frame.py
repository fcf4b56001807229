"""Tables that are in memory, or that a library hands over a stretch at a time."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

from pipcfr_cli.core import Header, InputError
from pipcfr_cli.tables.part import Part, Piece

PIECE_BYTES = 40_000_000  # so that long cells make shorter pieces


class Frame(Part):
    """A polars, pandas or Arrow table."""

    def __init__(self, frame: object, name: str = "the data frame") -> None:
        try:
            self._table = for_arrow(frame).to_arrow() if isinstance(frame, pl.DataFrame) else pa.table(frame)
        except (TypeError, ValueError, pa.ArrowException) as error:
            raise InputError(f"Give a path, or a data frame with one type in each column ({error}).") from error
        self.header = Header(self._table.schema.names, name)
        self.types, self.rows = self._table.schema.types, self._table.num_rows

    def read(self, places: Sequence[int], size: int, wanted: range, keep_gaps: bool) -> Iterator[Piece]:
        return pieces(self._table.select(places).slice(wanted.start), wanted.start, size)


class Stream(Part):
    """`scan` gives the named columns from the first row on, in stretches of about the given length."""

    def __init__(self, name: str, schema: pa.Schema, scan: Callable[[list[str], int], Iterable[pa.Table]]) -> None:
        self.header, self.types, self._scan = Header(schema.names, name), schema.types, scan

    def read(self, places: Sequence[int], size: int, wanted: range, keep_gaps: bool) -> Iterator[Piece]:
        names, first = [self.header.names[place] for place in places], 0
        for stretch in self._scan(list(dict.fromkeys(names)), size):
            yield from pieces(stretch.select(names), first, size)
            first += len(stretch)


@contextmanager
def reading(path: Path, kind: str, fix: str, *errors: type[Exception]) -> Iterator[None]:
    """Explains these errors, and those of Arrow and of the system, as faults of the file."""
    try:
        yield
    except MemoryError:
        raise
    except (OSError, pa.ArrowException, *errors) as error:
        raise InputError(f"Cannot read {path} as {kind} ({error}). {fix}") from error


def for_arrow[Polars: (pl.DataFrame, pl.LazyFrame)](frame: Polars) -> Polars:
    """Arrow has no integers of 128 bits, so they go as text."""
    return frame.cast({pl.Int128: pl.String, pl.UInt128: pl.String})


def pieces(table: pa.Table, first: int, size: int) -> Iterator[Piece]:
    """Pieces of nearly equal length."""
    text_bytes = sum(
        column.get_total_buffer_size() for column in table.columns if not pa.types.is_primitive(column.type)
    )
    count = min(math.ceil(max(len(table) / size, text_bytes / PIECE_BYTES)), len(table))
    for start, end in pairwise(len(table) * piece // max(count, 1) for piece in range(count + 1)):
        (data,) = table.slice(start, end - start).combine_chunks().to_batches()
        yield Piece(data, first + start, np.arange(first + start, first + end) + 1)
