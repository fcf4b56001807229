"""What the text of a cell means: nothing, a number or a label."""

import re
import zlib
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
import polars as pl

from pipcfr_cli.core import fold

MISSING = ["", ".", "na", "n/a", "n.a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "(null)", "\\n"]
LONGEST_LABEL = 500  # characters
FLAGS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
FLAG_LETTERS = {"t": "1", "y": "1", "f": "0", "n": "0"}  # only where a column is known to hold flags


def _number_pattern(mark: str) -> str:
    """An unsigned number with this decimal mark, perhaps in groups of thousands (or of lakhs)."""
    point, between = re.escape(mark), "[. '’]" if mark == "," else "[, '’]"
    whole = (
        rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{between}[0-9]{{3}})+|[1-9][0-9]?(?:{between}[0-9]{{2}})+{between}[0-9]{{3}})"
    )
    return rf"(?:{whole}(?:{point}[0-9]*)?|{point}[0-9]+)(?:e[+-]?[0-9]+)?"


NUMBER = {mark: _number_pattern(mark) for mark in ".,"}
_DRESSED = {mark: rf"[-+−($€£¥ ]*{NUMBER[mark]}[%)$€£¥ ]*$" for mark in ".,"}
_ONLY = {mark: re.compile(rf"^(?!{_DRESSED[other]}){_DRESSED[mark]}", re.I | re.M) for mark, other in (".,", ",.")}


def marks_shown(cells: str) -> set[str]:
    """The decimal marks that some of these cells, one to a line, cannot be read without."""
    return {mark for mark, only in _ONLY.items() if only.search(cells)} if "." in cells or "," in cells else set()


def is_missing(text: pl.Series) -> pl.Series:
    return text.str.strip_chars().str.to_lowercase().is_in(MISSING).fill_null(True)


def parse_numbers(text: pl.Series, mark: str | None, flags: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Float64 values, NaN where missing or unreadable, and the indices of the unreadable cells.

    With no `mark`, a cell that the two marks read differently is unreadable. `flags` reads yes and no as 1 and 0.
    """
    if mark is None:
        (point, no_point), (comma, no_comma) = parse_numbers(text, ".", flags), parse_numbers(text, ",", flags)
        either = np.flatnonzero(np.fmin(point, comma) < np.fmax(point, comma))
        values = np.fmin(point, comma)
        values[either] = np.nan
        return values, np.union1d(either, np.intersect1d(no_point, no_comma))
    plain = text if mark == "." else text.str.replace_many([".", ","], ["?", "."])
    quick = plain.cast(pl.Float64, strict=False)
    values = quick.to_numpy(writable=True)
    if quick.null_count() == text.null_count():
        return values, np.empty(0, int)
    rest = (quick.is_null() & text.is_not_null()).arg_true().to_numpy()
    distinct = text.gather(rest).unique()
    distinct = distinct.filter(~is_missing(distinct) & (distinct != "None"))
    read = distinct.to_frame("cell").select(_dressed_number(pl.col("cell"), mark, flags)).to_series()
    if distinct.len():
        values[rest] = text.gather(rest).replace_strict(distinct, read, default=None).to_numpy()
    return values, rest[text.gather(rest).is_in(distinct.filter(read.is_null()).implode()).to_numpy()]


def _dressed_number(cell: pl.Expr, mark: str, flags: bool) -> pl.Expr:
    """Numbers as spreadsheets show them: 1,234.50, $12, 12% or (12)."""
    cell = cell.str.normalize("NFKC").str.to_lowercase().str.replace("−", "-").str.strip_chars()
    cell = cell.str.replace(r"^\((.*)\)$", "-$1").str.replace(r"^([+-]?)[$€£¥₹] ?| ?[$€£¥₹]$", "$1")
    if flags:
        cell = cell.replace(FLAGS | FLAG_LETTERS)
    digits = cell.str.replace_all(rf"[^0-9e+\-{mark}]", "").str.replace(",", ".")
    return (
        pl.when(cell.str.contains(rf"^[+-]?{NUMBER[mark]} ?%?$"))
        .then(digits.cast(pl.Float64, strict=False) / pl.when(cell.str.ends_with("%")).then(100).otherwise(1))
        .when(cell.str.contains(r"^[+-]?inf(inity)?$"))
        .then(cell.cast(pl.Float64, strict=False))
    )


def flag_synonyms(keys: Iterable[str]) -> dict[str, str]:
    """If the keys are just a no and a yes, which of the two each key of a no or a yes means."""
    pairs = [("0", "1"), ("n", "y"), ("f", "t")]
    own = tuple(sorted(keys))
    return {key: own[side] for pair in pairs for side, key in enumerate(pair)} if own in pairs else {}


def brief(label: str) -> str:
    """Free text is told apart by its start and a checksum, so that a column's labels take little memory."""
    return label if len(label) <= LONGEST_LABEL else f"{label[:60]}... ({zlib.crc32(fold(label).encode()):08x})"


@lru_cache(maxsize=1 << 17)
def label_key(text: str) -> str:
    """Equal for spellings of one label, such as ' Mail A' and 'mail a', or 1, 1.0 and true. Empty if missing."""
    key = fold(text.rstrip("\0")).removesuffix(".")
    if key in MISSING:
        return ""
    if number := re.fullmatch(r"(-?\d+)(?:\.|,(?!\d{3}$))(\d+)", key):
        key = f"{number[1]}.{number[2]}".rstrip("0").rstrip(".")
    elif re.fullmatch(r"-?[0-9](\.[0-9]+)?e[+-][0-9]{1,2}", key):
        key = np.format_float_positional(float(key), trim="-")
    elif midnight := re.fullmatch(r"(\d{4}-\d\d-\d\d)[ t]00:00:00(\.0+)?", key):
        key = midnight[1]
    return FLAGS.get(key, key)
