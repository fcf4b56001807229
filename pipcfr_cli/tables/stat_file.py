"""Reading Stata, SPSS and SAS files, with their value labels. Their own missing codes are read as empty."""

import math
import re
from pathlib import Path
from typing import Any

import polars as pl

from pipcfr_cli.core import InputError, fold, require_extra
from pipcfr_cli.tables.cells import MISSING, parse_numbers
from pipcfr_cli.tables.frame import Frame

READERS = {".dta": "dta", ".sav": "sav", ".zsav": "sav", ".por": "por", ".sas7bdat": "sas7bdat", ".xpt": "xport"}
CHUNK_CELLS = 10_000_000  # the library makes a Python object of each
NO_ANSWER = re.compile(r"\b(missing|refus\w+|unknown|no answer|(do not|don.?t) know|not (applicable|asked|stated))\b")

ValueLabels = dict[Any, str]


class StatFile(Frame):
    """A column whose every value has a label is read as those labels, and `codes` gives their numbers."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        require_extra("stats", f"Reading {path}")
        frame, labels = _read(path, encoding)
        self._codes: dict[str, dict[str, float]] = {}
        super().__init__(
            pl.DataFrame([self._labelled(cells, labels.get(cells.name, {})) for cells in frame]), str(path)
        )

    def codes(self, column: str) -> dict[str, float]:
        return self._codes.get(fold(column), {})

    def _labelled(self, cells: pl.Series, labels: ValueLabels) -> pl.Series:
        if cells.dtype == pl.String:
            return cells.replace(labels)
        if not cells.dtype.is_numeric():
            return cells
        if cells.dtype.is_float() and ((cells == cells.round()) & (cells.abs() < 2**53)).all():
            cells = cells.cast(pl.Int64)  # SPSS and SAS have no type for whole numbers, such as ids
        values = cells.drop_nulls().unique().to_list() if labels else []
        present = {value: labels[value] for value in values if value in labels}
        unanswered = [value for value, label in present.items() if _is_no_answer(label)]
        if len(set(present.values())) < len(values) or len(present) == len(unanswered):
            return cells.replace(unanswered, None) if unanswered else cells
        answers = {label: float(value) for value, label in present.items() if value not in unanswered}
        numbers, words = parse_numbers(pl.Series(list(answers)), ".", flags=True)
        if not len(words):  # 1 for Yes and 2 for No means what its labels say
            answers = dict(zip(answers, numbers.tolist(), strict=True))
        self._codes[fold(cells.name)] = dict.fromkeys(present.values(), math.nan) | answers
        return cells.replace_strict(present, return_dtype=pl.String)


def _is_no_answer(label: str) -> bool:
    return fold(label) in MISSING or bool(NO_ANSWER.search(fold(label)))


def _read(path: Path, encoding: str | None) -> tuple[pl.DataFrame, dict[str, ValueLabels]]:
    import pyreadstat

    read = getattr(pyreadstat, f"read_{READERS[path.suffix.lower()]}")
    options: dict[str, Any] = {"output_format": "polars"} | ({"encoding": encoding} if encoding else {})
    reading = path
    try:
        empty, about = read(path, metadataonly=True, **options)
        rows = CHUNK_CELLS // max(len(about.column_names), 1) + 1
        chunks = [chunk for chunk, _ in pyreadstat.read_file_in_chunks(read, path, rows, **options)]
        labels = about.variable_value_labels
        if read is pyreadstat.read_sas7bdat and (catalogue := _catalogue_of(path)):
            formats = pyreadstat.read_sas7bcat(reading := catalogue, **options)[1].value_labels
            labels = {column: formats.get(name, {}) for column, name in about.variable_to_label.items()}
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError, OverflowError) as error:
        raise InputError(
            f"Cannot read {reading} ({error}). Check that it is whole; if its text is at fault, give --encoding."
        ) from error
    return pl.concat(chunks or [empty], how="vertical_relaxed"), labels


def _catalogue_of(path: Path) -> Path | None:
    """SAS keeps value labels in a file of their own."""
    return next(filter(Path.is_file, (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat"))), None)
