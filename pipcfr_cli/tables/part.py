"""What each kind of file offers to a table."""

import codecs
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from pipcfr_cli.core import Header, InputError

SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}


@dataclass(frozen=True)
class CsvOptions:
    """What the user says about a table's file. Whatever is None is worked out from the file."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    dates: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.separator is not None:
            separator = SEPARATOR_NAMES.get(self.separator.lower(), self.separator)
            if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
                raise InputError(f"--separator must be one character, such as ';', or 'tab', not {self.separator!r}.")
            object.__setattr__(self, "separator", separator)
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal must be '.' or ',', not {self.decimal!r}.")
        if self.dates not in (None, "dmy", "mdy"):
            raise InputError(f"--dates must be dmy (day first) or mdy (month first), not {self.dates!r}.")
        if self.encoding is not None:
            try:
                "".encode(codecs.lookup(self.encoding).name)
            except (LookupError, ValueError) as error:
                raise InputError(f"Unknown --encoding {self.encoding!r}. Try utf-8, utf-16 or cp1252.") from error


@dataclass
class Piece:
    """Consecutive rows of one part."""

    data: pa.RecordBatch
    first: int  # how many of the part's rows come before these
    lines: np.ndarray  # each row's line in a text file, else its row number, from 1
    totals_line: int | None = None


class Part(ABC):
    """One file of a table, or a data frame."""

    header: Header
    types: list[pa.DataType]
    rows: int | None = None
    unit = "row"  # what `Piece.lines` counts
    notes: Sequence[str] = ()

    @abstractmethod
    def read(self, places: Sequence[int], size: int, wanted: range, keep_gaps: bool) -> Iterator[Piece]:
        """These columns, in pieces of at most `size` rows. Rows outside `wanted` may be skipped if `rows` is known."""

    def decimal_mark(self, column: str) -> str | None:
        """The decimal mark of numbers written as text, or None if nothing shows it."""
        return "."

    def codes(self, column: str) -> dict[str, float]:
        """The number behind each label, if the file keeps this column as both."""
        return {}


class Pinned:
    """A table's file is read several times, and must be the same file each time."""

    def __init__(self, path: Path) -> None:
        self.path, self._first = path, _stamp(path)

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Refuses what is read inside it, and explains any failure there, if the file has changed."""
        self._check()
        try:
            yield
        except Exception:
            self._check()
            raise
        self._check()

    def _check(self) -> None:
        if not self.path.exists() or _stamp(self.path) != self._first:
            raise InputError(f"{self.path} changed while it was being read. Run the command again once it is whole.")


def _stamp(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns
