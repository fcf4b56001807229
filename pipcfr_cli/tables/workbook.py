"""Reading a sheet of a workbook. Its cells are spelt as a text table, so titles, notes and totals are found alike."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from pipcfr_cli.core import InputError, fold, listing, nearest, require_extra
from pipcfr_cli.tables.csv_file import CsvFile
from pipcfr_cli.tables.csv_layout import HEADER_WITHIN, find_layout
from pipcfr_cli.tables.part import CsvOptions
from pipcfr_cli.tables.text_source import TextSource

SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # of xlsx, xlsb and ods, and of xls


def open_sheet(path: Path, expect: Sequence[str], options: CsvOptions) -> CsvFile:
    """The sheet that the options name, or else the visible one whose header has the most of the expected names."""
    require_extra("excel", f"Reading the workbook {path}")
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    as_written = replace(options, separator=",")

    def spelt(sheet: str, rows: int | None = None) -> TextSource:
        found = book.get_sheet_by_name(sheet, load_merged_cells=False)
        cells = found.to_python(skip_empty_area=False, nrows=rows, preserve_errors=True)
        return TextSource.of(f"{path}, sheet {sheet!r}", _as_csv(cells, options.decimal or "."))

    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
            if options.sheet is not None:
                return CsvFile(spelt(_named(options.sheet, [s.name for s in sheets], path)), expect, as_written)
            heads = {s.name: spelt(s.name, HEADER_WITHIN) for s in sheets if s.visible == SheetVisibleEnum.Visible}
            found = {name: find_layout(head, expect, as_written).found for name, head in heads.items() if head.size}
            return CsvFile(spelt(_likeliest(found, path)), expect, as_written)
    except CalamineError as error:
        raise InputError(
            f"Cannot read {path} as a workbook ({error}). If it is an archive, unpack it; if it has a password, "
            "save it without one."
        ) from error


def _named(wanted: str, sheets: list[str], path: Path) -> str:
    for sheet in sheets:
        if fold(sheet) == fold(wanted):
            return sheet
    raise InputError(f"--sheet: {path} has no sheet {wanted!r}. {nearest(wanted, sheets)}")


def _likeliest(found: dict[str, int], path: Path) -> str:
    if not found:
        raise InputError(f"{path} has no visible sheet with anything in its first rows. Name one with --sheet.")
    best = [sheet for sheet, count in found.items() if count == max(found.values())]
    if len(best) > 1:
        raise InputError(f"{path} has several sheets that could be the table: {listing(best)}. Name one with --sheet.")
    return best[0]


def _as_csv(rows: list[list], mark: str) -> str:
    text = io.StringIO()
    if any(cell != "" for row in rows for cell in row):
        csv.writer(text, lineterminator="\n").writerows(_spell(row, mark) for row in rows)
    return text.getvalue()


def _spell(row: list, mark: str) -> Iterable[str]:
    for cell in row:
        cell = cell.total_seconds() if isinstance(cell, timedelta) else cell
        if isinstance(cell, float):  # 1.234 could be taken for thousands, and 1.2340 cannot
            yield re.sub(r"\.\d{3}$", r"\g<0>0", repr(cell).removesuffix(".0")).replace(".", mark)
        else:  # a row stays on one line, so that lines are numbered as the sheet's rows are
            yield " ".join(str(getattr(cell, "value", cell)).splitlines())
