"""Writing a table batch by batch, as Parquet or CSV."""

import gzip
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO, cast

import polars as pl
import pyarrow.parquet as pq

from pipcfr_cli.core import InputError
from pipcfr_cli.core.files import Opener, write_whole
from pipcfr_cli.tables.types import spellable

FORMULA = r"^(?:[\t\r]|\s*[=+\-@])"
SIGNED_NUMBER = r"^\s*[+-][0-9.,]*[0-9](?:[eE][+-]?[0-9]+)?\s*$"

Write = Callable[[pl.DataFrame], None]


def check_format(path: Path | str) -> str:
    """The format that a name asks for: parquet, csv or tsv."""
    name = Path(path).name.lower()
    if str(path) == "-" or Path(path).is_char_device() or name.endswith((".csv", ".csv.gz")):
        return "csv"
    if name.endswith((".tsv", ".tsv.gz")):
        return "tsv"
    if name.endswith((".parquet", ".pq")):
        return "parquet"
    raise InputError(f"Cannot tell what format {path} should have. End its name with .csv, .tsv or .parquet.")


@contextmanager
def write_table(path: Path | str, opener: Opener = write_whole) -> Iterator[Write]:
    """A function that appends rows, to be called at least once. The path '-' is CSV on standard output."""
    kind = check_format(path)
    with _standard_output() if str(path) == "-" else opener(Path(path)) as file, ExitStack() as stack:
        if str(path).lower().endswith(".gz"):
            file = cast(BinaryIO, stack.enter_context(gzip.GzipFile("", "wb", 1, file, mtime=0)))
        yield _parquet(file, stack) if kind == "parquet" else _csv(file, "\t" if kind == "tsv" else ",")


@contextmanager
def _standard_output() -> Iterator[BinaryIO]:
    try:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"Cannot write to standard output: {error.strerror}. Write to a file with --out.") from error


def _parquet(file: BinaryIO, stack: ExitStack) -> Write:
    writer = None

    def write(frame: pl.DataFrame) -> None:
        nonlocal writer
        table = frame.to_arrow()
        if writer is None:
            # Dictionaries and compression gain little on measured numbers, and would take most of the time.
            repeats = [name for name, kind in frame.schema.items() if kind in (pl.Categorical, pl.Enum, pl.String)]
            packing = {name: "none" if kind.is_float() else "snappy" for name, kind in frame.schema.items()}
            writer = stack.enter_context(
                pq.ParquetWriter(file, table.schema, use_dictionary=repeats, compression=packing)
            )
        writer.write_table(table)

    return write


def _csv(file: BinaryIO, separator: str) -> Write:
    started = False

    def write(frame: pl.DataFrame) -> None:
        nonlocal started
        if not started:
            header = pl.DataFrame([_as_cells(pl.Series(name, [name])) for name in frame.columns])
            file.write(header.write_csv(include_header=False, separator=separator).encode())
            started = True
        cells = pl.DataFrame([_as_cells(column) for column in frame])
        file.write(cells.write_csv(include_header=False, separator=separator).encode())

    return write


def _as_cells(column: pl.Series) -> pl.Series:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if column.dtype.is_nested() or column.dtype == pl.Binary:
        raise InputError(f"Column {column.name!r} is of type {column.dtype}, which CSV cannot hold. Write Parquet.")
    if column.dtype == pl.Duration:
        return column.dt.to_string("iso")
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return spellable(column, column.name)
    cell = pl.first().cast(pl.String)
    formula = cell.str.contains(FORMULA) & ~cell.str.contains(SIGNED_NUMBER)
    safe = pl.when(formula).then("'" + cell).when(cell != "").then(cell)
    return column.to_frame().select(safe.alias(column.name)).to_series()
