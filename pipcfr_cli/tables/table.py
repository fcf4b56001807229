"""A table: a file, a folder or glob of files, or a data frame, read as a stream of batches."""

import glob
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from pipcfr_cli.errors import InputError
from pipcfr_cli.files import TABLE_ENDINGS
from pipcfr_cli.names import Header, fold
from pipcfr_cli.tables.batch import Batch
from pipcfr_cli.tables.csv_file import CsvFile
from pipcfr_cli.tables.dates import parse_dates
from pipcfr_cli.tables.parquet_file import Frame, ParquetFile
from pipcfr_cli.tables.part import CsvOptions, Part
from pipcfr_cli.tables.types import common_type, convert

MAX_COLUMNS = 20_000
BATCH_CELLS = 4_000_000
BATCH_ROWS = 1 << 17
EVERY_ROW = range(sys.maxsize)

Source: TypeAlias = str | os.PathLike[str] | Any  # or a polars, pandas or Arrow table


class Table:
    def __init__(
        self, name: str, parts: Sequence[Part], partitions: list[dict[str, str]], paths: list[Path], options: CsvOptions
    ) -> None:
        """`partitions` has, for each part, the columns that its folders name, as in region=north/part-0.parquet."""
        self.name, self.paths = name, paths
        self._parts, self._partitions, self._options = parts, partitions, options
        self.is_csv = isinstance(parts[0], CsvFile)
        self.rows = None if any(part.rows is None for part in parts) else sum(part.rows or 0 for part in parts)
        self.header = Header(
            [*parts[0].header.names, *(key for key in partitions[0] if key not in parts[0].header)], name
        )
        if len(self.header.names) > MAX_COLUMNS:
            raise InputError(f"{name} has over {MAX_COLUMNS:,} columns, which is the limit. Leave some out.")
        self._day_first: dict[str, bool | None] = {}
        self._lock = threading.Lock()

    @property
    def notes(self) -> list[str]:
        """What reading has left out."""
        return [note for part in self._parts for note in part.notes]

    def is_untyped(self, column: str) -> bool:
        """Whether a column is text only because its file, or its folder's name, has no other type."""
        return self.is_csv or column not in self._parts[0].header

    def type_of(self, column: str) -> pa.DataType:
        """The one type in which a column is read from every part."""
        return common_type(part.types[part.header.index(column)] for part in self._parts if column in part.header)

    def batches(
        self, columns: Sequence[str], width: int = 0, keep_gaps: bool = False, rows: range = EVERY_ROW
    ) -> Iterator[Batch]:
        """At least one batch of these columns, named as they were asked for.

        `width` is how many numbers the caller makes of a row. `keep_gaps` keeps empty rows inside a text file.
        """
        columns = list(dict.fromkeys(columns))
        self.header.require(columns)
        schema = pa.schema({column: self.type_of(column) for column in columns})
        size = min(BATCH_CELLS // max(len(columns), width, 1) + 1, BATCH_ROWS)
        none = np.empty(0, np.int64)
        batch = Batch(_nothing(schema), none, none, self._parts[0], self.day_first)
        for batch in self._batches(schema, size, keep_gaps, rows):
            yield batch
        if not len(batch):
            yield batch
        pa.default_memory_pool().release_unused()

    def _batches(self, schema: pa.Schema, size: int, keep_gaps: bool, rows: range) -> Iterator[Batch]:
        before = 0
        for part, partition in zip(self._parts, self._partitions, strict=True):
            folders = {fold(key): value for key, value in partition.items() if key not in part.header}
            stored = [name for name in schema.names if fold(name) not in folders]
            wanted, count = range(max(rows.start - before, 0), rows.stop - before), part.rows or 0
            for piece in part.read(part.header.require(stored) or [0], size, wanted, keep_gaps):
                if piece.first >= wanted.stop:
                    return
                data = _conform(piece.data, stored, folders, schema, part)
                positions = before + piece.first + np.arange(len(data))
                batch = Batch(data, positions, piece.lines, part, self.day_first, piece.totals_line)
                count = max(count, piece.first + len(data))
                if piece.first < wanted.start or piece.first + len(data) > wanted.stop:
                    batch = batch[max(wanted.start - piece.first, 0) : wanted.stop - piece.first]
                if len(batch):
                    yield batch
            before += count

    def day_first(self, column: str) -> bool | None:
        """How this column writes 03/04/2024: as the user says, or as its first date with a day over 12 shows."""
        if self._options.dates:
            return self._options.dates == "dmy"
        with self._lock:
            if column not in self._day_first:
                self._day_first[column] = None
                for batch in self.batches([column]):
                    no_dmy, no_mdy = map(np.isnan, parse_dates(batch.text(column).unique(maintain_order=True)))
                    if (no_dmy != no_mdy).any():
                        self._day_first[column] = bool(no_mdy[(no_dmy != no_mdy).argmax()])
                        break
            return self._day_first[column]


def open_table(source: Source, expect: Sequence[str] = (), options: CsvOptions | None = None) -> Table:
    """`expect` has names or patterns of columns, by which the header of a text file is found."""
    options = options or CsvOptions()
    if not isinstance(source, str | os.PathLike):
        return Table("the data frame", [Frame(source)], [{}], [], options)
    if source == "":
        raise InputError("The path of the table is empty. Give a file, a folder or a glob.")
    path = Path(source)
    try:
        root, files = _find_files(path)
        parts = [ParquetFile(file) if _is_parquet(file) else CsvFile(file, expect, options) for file in files]
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror}. Check the path.") from error
    partitions = [_partition(file.relative_to(root)) for file in files]
    return Table(str(path), parts, partitions, [path, *files] if path.is_dir() else files, options)


def _find_files(path: Path) -> tuple[Path, list[Path]]:
    """The folder below which partitions are named, and the data files in order."""
    if path.is_file():
        return path.parent, [path]
    if path.is_dir():
        files = _files_in(path)
        if not files:
            raise InputError(f"The folder {path} holds no Parquet or CSV files. Give the path of the table.")
        if len({_is_parquet(file) for file in files}) > 1:
            raise InputError(f"The folder {path} holds both Parquet and CSV files. Choose, as in '{path}/*.parquet'.")
        return path, files
    if path.exists():
        raise InputError(f"{path} is not an ordinary file, and a table is read more than once. Save it to a file.")
    matches = [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    files = [file for match in matches for file in (_files_in(match) if match.is_dir() else [match])]
    if not (files := [file for file in files if file.is_file() and file.name != "_SUCCESS"]):
        raise InputError(f"{path} does not exist. Check the path of the table.")
    return next(parent for parent in path.parents if not glob.has_magic(str(parent))), sorted(set(files))


def _files_in(folder: Path) -> list[Path]:
    """Hidden files, and those that Spark starts with an underscore, are not data."""
    return sorted(
        file
        for file in folder.rglob("*")
        if not any(name.startswith((".", "_")) and "=" not in name for name in file.relative_to(folder).parts)
        and file.is_file()
        and (file.suffix.lower() in TABLE_ENDINGS or _is_parquet(file))
    )


def _is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1" or path.suffix.lower() == ".parquet"


def _partition(relative: Path) -> dict[str, str]:
    pairs = (name.split("=", 1) for name in relative.parent.parts if "=" in name)
    return {unquote(key): "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs}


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
