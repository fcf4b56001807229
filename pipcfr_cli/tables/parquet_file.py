"""Reading Parquet files, which know their types and their length."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count, takewhile
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from pipcfr_cli.core import Header, InputError
from pipcfr_cli.tables.dates import DAY
from pipcfr_cli.tables.frame import PIECE_BYTES, Stream, for_arrow, pieces, reading
from pipcfr_cli.tables.part import Part, Piece, Pinned

READ_BUFFER = 1 << 16  # for each column; without it a whole row group is read at once
WHOLE_GROUP_BYTES = 100_000_000  # a row group up to this size is read in one go, which is twice as fast
PROBED_ROWS = 256
INTERVAL_MS = (30 * 1000 * DAY, 1000 * DAY, 1)  # in a month, a day and a millisecond


def open_parquet(path: Path) -> Part:
    try:
        return ParquetFile(path)
    except InputError as error:
        if isinstance(error.__cause__, pa.ArrowNotImplementedError):  # such as polars' Int128, in any column
            return _through_polars(path)
        raise


class ParquetFile(Part):
    def __init__(self, path: Path) -> None:
        self._file = Pinned(path)
        with self._open() as file:
            schema, self.rows = file.schema_arrow, file.metadata.num_rows
            self._intervals = {
                field.name
                for field in schema
                if field.type == pa.binary(12)
                and any(leaf.path == field.name and leaf.converted_type == "INTERVAL" for leaf in file.schema)
            }
        self.header = Header(schema.names, str(path))
        self.types = [pa.duration("ms") if field.name in self._intervals else field.type for field in schema]

    def read(self, places: Sequence[int], size: int, wanted: range, keep_gaps: bool) -> Iterator[Piece]:
        names = [self.header.names[place] for place in places]
        kinds = {name: self.types[place] for name, place in zip(names, places, strict=True)}
        texts = [name for name, kind in kinds.items() if not pa.types.is_primitive(kind)]
        with self._open() as file:
            text_bytes = _text_bytes(file, texts)
            row_bytes = text_bytes + sum(kind.bit_width / 8 for kind in kinds.values() if pa.types.is_primitive(kind))
            size = min(size, int(PIECE_BYTES / (text_bytes + 1)) + 1)
            for first, stretch in _stretches(file, list(kinds), row_bytes, size, wanted):
                stretch.validate(full=True)  # polars trusts text to be UTF-8
                for name in self._intervals.intersection(kinds):
                    stretch = stretch.set_column(stretch.schema.get_field_index(name), name, _durations(stretch[name]))
                yield from pieces(stretch.select(names), first, size)

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        with _reading(self._file), pa.OSFile(bytes(self._file.path)) as file:
            yield pq.ParquetFile(
                file,
                pre_buffer=False,
                buffer_size=READ_BUFFER,
                page_checksum_verification=True,
                coerce_int96_timestamp_unit="us",  # nanoseconds wrap around outside the years 1677 to 2262
            )


def _through_polars(path: Path) -> Stream:
    file, lazy = Pinned(path), for_arrow(pl.scan_parquet(path, glob=False, hive_partitioning=False))

    def scan(names: list[str], size: int) -> Iterator[pa.Table]:
        with _reading(file):
            yield from takewhile(
                len, (lazy.select(names).slice(at, size).collect().to_arrow() for at in count(0, size))
            )

    with _reading(file):
        return Stream(str(path), lazy.clear().collect().to_arrow().schema, scan)


@contextmanager
def _reading(file: Pinned) -> Iterator[None]:
    errors = UnicodeError, pl.exceptions.PolarsError
    with file.unchanged(), reading(file.path, "Parquet", "Copy or export it again.", *errors):
        yield


def _text_bytes(file: pq.ParquetFile, names: list[str]) -> float:
    """About the most that a row takes in these columns. Stated sizes miss repeated cells, so the first are read too."""
    if not names or not file.metadata.num_rows:
        return 0
    first = next(file.iter_batches(PROBED_ROWS, columns=names))
    leaves = [place for place, leaf in enumerate(file.schema) if leaf.path in names]
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    stated = (
        sum(group.column(leaf).total_uncompressed_size for leaf in leaves) / max(group.num_rows, 1) for group in groups
    )
    return max(first.get_total_buffer_size() / len(first), *stated)


def _durations(intervals: pa.ChunkedArray) -> pa.Array:
    """Parquet's INTERVAL is three unsigned numbers: months, days and milliseconds."""
    cells = intervals.fill_null(bytes(12)).combine_chunks()
    numbers = np.frombuffer(cells.buffers()[1], "<u4", 3 * len(cells), 12 * cells.offset).reshape(-1, 3)
    return pa.array(numbers @ np.array(INTERVAL_MS), pa.duration("ms"), mask=intervals.is_null().to_numpy())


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
