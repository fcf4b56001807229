"""From a path or a data frame to a table: which reader each file needs."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pipcfr_cli.core import InputError
from pipcfr_cli.tables import delta_table, stat_file, workbook
from pipcfr_cli.tables.csv_file import CsvFile
from pipcfr_cli.tables.folders import find_files, is_parquet, signature
from pipcfr_cli.tables.frame import Frame
from pipcfr_cli.tables.parquet_file import open_parquet
from pipcfr_cli.tables.part import CsvOptions, Part
from pipcfr_cli.tables.table import Table
from pipcfr_cli.tables.text_source import TextSource

type Source = str | os.PathLike[str] | Any  # or a polars, pandas or Arrow table


def open_table(source: Source, expect: Sequence[str] = (), options: CsvOptions | None = None) -> Table:
    """`expect` has names or patterns of columns, by which the header of a text file or a sheet is found."""
    options = options or CsvOptions()
    if not isinstance(source, str | os.PathLike):
        return Table("the data frame", {Frame(source): {}}, [], options)
    if source == "":
        raise InputError("The path of the table is empty. Give a file, a folder or a glob.")
    path = Path(source)
    try:
        if (path / delta_table.LOG).is_dir():
            return Table(str(path), {delta_table.open_delta(path): {}}, [path, *path.rglob("*.*")], options)
        files = find_files(path)
        # A part with nothing in it has nothing to say of the table's columns or their types.
        written = [file for file in files if file.stat().st_size] or list(files)
        parts = {_open_file(file, expect, options): files[file] for file in written}
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror}. Check the path.") from error
    parts = {part: folders for part, folders in parts.items() if part.rows != 0 and part.header.names} or parts
    return Table(str(path), parts, [path, *files] if path.is_dir() else list(files), options)


def _open_file(path: Path, expect: Sequence[str], options: CsvOptions) -> Part:
    if is_parquet(path):
        return open_parquet(path)
    if signature(path) in workbook.SIGNATURES:
        return workbook.open_sheet(path, expect, options)
    if path.suffix.lower() in stat_file.READERS:
        return stat_file.StatFile(path, options.encoding)
    return CsvFile(TextSource.at(path, options.encoding), expect, options)
