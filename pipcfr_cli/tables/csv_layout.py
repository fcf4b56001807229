"""Where a text table starts and how it is written, worked out from its first lines."""

import csv
import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import filter as fitting
from itertools import islice
from pathlib import Path
from typing import IO

from pipcfr_cli.errors import InputError
from pipcfr_cli.files import text_encoding
from pipcfr_cli.names import fold, is_pattern
from pipcfr_cli.tables.cells import marks_shown
from pipcfr_cli.tables.part import CsvOptions

SEPARATORS = ",;\t|"
MAX_LINE = 1_000_000  # characters
HEAD = 2 * MAX_LINE
HEADER_WITHIN = 100  # rows
MARK_ROWS = 2000

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))

Row = tuple[int, list[str]]  # the last line of a row, and its cells


@dataclass
class Layout:
    encoding: str
    separator: str
    header_end: int  # the header's last line
    names: list[str]
    spaced: bool  # whether the header has a space after a separator, as the rows then may
    marks: list[str | None]  # each column's decimal mark


def find_layout(path: Path, expect: Sequence[str], options: CsvOptions) -> Layout:
    """The header is the first line that holds the most of the expected names, under any separator."""
    encoding = options.encoding or _encoding(path)
    with open_text(path, encoding) as file:
        head = file.read(HEAD)
    if not head.strip():
        raise InputError(f"{path} is empty. Export the table again.")
    if max(map(len, head.split("\n"))) > MAX_LINE:
        raise line_too_long(path)
    if len(head) == HEAD:
        head = head[: head.rfind("\n") + 1]
    choices = [
        (*_best_header(list(islice(_rows(head, separator), HEADER_WITHIN)), expect), separator)
        for separator in options.separator or SEPARATORS
    ]
    _, (header_end, names), separator = max(choices, key=lambda choice: choice[0])
    if not names:
        raise InputError(f"{path} has no header in its first {HEADER_WITHIN} lines. Put the column names first.")
    if "\0" in "".join(names):
        raise InputError(f"{path} is not {encoding} text. Name its encoding, as in --encoding utf-16-le.")
    body = [cells for line, cells in islice(_rows(head, separator), MARK_ROWS) if line > header_end and any(cells)]
    names = [name.strip() for name in names]
    if _has_row_names(names, body, head):
        names = ["", *names]
    spaced = f"{separator} " in head.split("\n", header_end)[header_end - 1]
    marks = _marks(body, len(names), separator, options.decimal)
    return Layout(encoding, separator, header_end, names, spaced, marks)


def line_too_long(path: Path) -> InputError:
    return InputError(f"{path} has a line of over {MAX_LINE:,} characters, which is the limit. Save it as Parquet.")


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    """The file as text, with every line end as a line feed and no byte order mark."""
    with _open_bytes(path) as raw, io.TextIOWrapper(raw, encoding) as file:
        try:
            if file.read(1) != "\ufeff":
                file.seek(0)
            yield file
        except UnicodeError as error:
            raise InputError(
                f"{path} is not all {encoding} text. Name its encoding, as in --encoding cp1252."
            ) from error


@contextmanager
def _open_bytes(path: Path) -> Iterator[io.BufferedReader | gzip.GzipFile]:
    try:
        with path.open("rb") as file:
            yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {error}. Check that it is whole and readable.") from error


def _encoding(path: Path) -> str:
    with _open_bytes(path) as file:
        head = file.read(HEAD)
    if len(head) == HEAD and b"\0" not in head:
        head = head[: max(head.rfind(b"\n"), head.rfind(b"\r"), 0)]  # so as not to end inside a character
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path} is a workbook or an archive. Save the table as CSV or Parquet.")
    if not (encoding := text_encoding(head)):
        raise InputError(f"{path} is neither Parquet nor text in a usual encoding. If it is text, give --encoding.")
    return encoding


def _rows(head: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(head), delimiter=separator, skipinitialspace=True)
    with suppress(csv.Error):  # reading the whole file reports it, with its line
        for cells in reader:
            yield reader.line_num, cells


def _best_header(rows: list[Row], expect: Sequence[str]) -> tuple[tuple[int, ...], Row]:
    """The likeliest header among these rows, and a score to compare it by."""
    widths = Counter(len(cells) for _, cells in reversed(rows) if any(cells))
    usual = widths.most_common(1)[0][0] if widths else 0
    wanted = {fold(name) for name in expect}
    patterns = [name for name in wanted if is_pattern(name)]
    best: tuple[tuple[int, ...], Row] = ((-1,), (0, []))
    for line, cells in rows:
        filled = [fold(cell) for cell in cells if cell.strip()]
        found = len(wanted.intersection(filled) | {pattern for pattern in patterns if fitting(filled, pattern)})
        score = (found, usual > 1 and usual < 2 * len(filled), -line, len(cells) == usual, len(filled))
        if filled and score > best[0]:
            best = score, (line, cells)
        if found == len(wanted) and score[1]:
            break
    return best


def _has_row_names(names: list[str], body: list[list[str]], head: str) -> bool:
    """R's write.table gives its column of row names no heading."""
    if not body or any(len(cells) != len(names) + 1 for cells in body[:-1] or body):
        return False
    return any(cells[-1] for cells in body) and (head.startswith('"') or [c[0] for c in body[:3]] == ["1", "2", "3"])


def _marks(body: list[list[str]], width: int, separator: str, given: str | None) -> list[str | None]:
    """A column's own numbers settle its decimal mark; failing that, those of most other columns do."""
    if given:
        return [given] * width
    columns = ["\n".join(cells) for cells in zip(*(row[:width] for row in body if len(row) >= width), strict=True)]
    shown = [marks_shown(cells) for cells in columns] or [set()] * width
    points, commas = shown.count({"."}), shown.count({","})
    usual = "." if points > commas else "," if commas > points else None
    if not usual and separator != ";" and not any(re.search(r"\d,\d{3}$", cells, re.M) for cells in columns):
        usual = "."
    return [min(marks) if len(marks) == 1 else usual for marks in shown]
