"""Where a text table starts and how it is written, worked out from its first lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import filter as fitting
from itertools import islice

from pipcfr_cli.core import InputError
from pipcfr_cli.core.names import fold, is_pattern
from pipcfr_cli.tables.cells import marks_shown
from pipcfr_cli.tables.part import CsvOptions
from pipcfr_cli.tables.text_source import TextSource

SEPARATORS = ",;\t| "
MAX_LINE = 1_000_000  # characters
HEAD = 2 * MAX_LINE
HEADER_WITHIN = 100  # rows
MARK_ROWS = 2000  # that settle the decimal marks

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))

Row = tuple[int, list[str]]  # the last line of a row, and its cells


@dataclass
class Layout:
    separator: str
    header_end: int  # the header's last line
    names: list[str]
    found: int  # how many of the expected names it has
    spaced: bool  # whether spaces after a separator are padding
    marks: list[str | None]  # each column's decimal mark


def find_layout(source: TextSource, expect: Sequence[str], options: CsvOptions) -> Layout:
    """The header is the first line that holds the most of the expected names, under any separator."""
    with source.open() as file:
        head = file.read(HEAD)
    if not head.strip():
        raise InputError(f"{source.name} is empty. Export the table again.")
    check_length(max(head.split("\n"), key=len), source)
    if len(head) == HEAD:
        head = head[: head.rfind("\n") + 1]
    choices = [
        (*_best_header(list(islice(_rows(head, separator), HEADER_WITHIN)), expect), separator)
        for separator in options.separator or SEPARATORS
    ]
    # Any sentence splits at its spaces, so they are the separator only where that finds more names.
    score, (header_end, names), separator = max(choices, key=lambda one: (one[0][0], one[2] != " ", one[0]))
    if not names:
        raise InputError(f"{source.name} has no header in its first {HEADER_WITHIN} lines. Put the column names first.")
    if "\0" in "".join(names):
        raise InputError(f"{source.name} is not {source.encoding} text. Name its encoding, as in --encoding utf-16-le.")
    body = [cells for line, cells in islice(_rows(head, separator), MARK_ROWS) if line > header_end and any(cells)]
    names = [name.strip() for name in names]
    if _has_row_names(names, body, head):
        names = ["", *names]
    lines = head.split("\n", header_end + MARK_ROWS)[header_end - 1 : header_end + MARK_ROWS]
    spaced = f"{separator} " in lines[0] or (separator == " " and _lined_up(lines, len(names)))
    return Layout(separator, header_end, names, score[0], spaced, _marks(body, len(names), separator))


def check_length(line: str, source: TextSource) -> str:
    if len(line) > MAX_LINE:
        raise InputError(
            f"{source.name} has a line of over {MAX_LINE:,} characters, which is the limit. Save it as Parquet."
        )
    return line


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


def _lined_up(lines: list[str], width: int) -> bool:
    """Whether rows that spaces part would be too long if each second space were an empty cell."""
    return any(len(re.sub(r'"[^"]*"', "cell", line).split(" ")) > width for line in lines)


def _has_row_names(names: list[str], body: list[list[str]], head: str) -> bool:
    """R's write.table gives its column of row names no heading."""
    if not body or any(len(cells) != len(names) + 1 for cells in body[:-1] or body):
        return False
    return any(cells[-1] for cells in body) and (head.startswith('"') or [c[0] for c in body[:3]] == ["1", "2", "3"])


def _marks(body: list[list[str]], width: int, separator: str) -> list[str | None]:
    """A column's own numbers settle its decimal mark; failing that, those of most other columns do."""
    columns = ["\n".join(cells) for cells in zip(*(row[:width] for row in body if len(row) >= width), strict=True)]
    shown = [marks_shown(cells) for cells in columns] or [set()] * width
    points, commas = shown.count({"."}), shown.count({","})
    usual = "." if points > commas else "," if commas > points else None
    if not usual and separator != ";" and not any(re.search(r"\d,\d{3}$", cells, re.M) for cells in columns):
        usual = "."
    return [min(marks) if len(marks) == 1 else usual for marks in shown]
