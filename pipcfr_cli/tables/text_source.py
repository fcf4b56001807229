"""Where the text of a table comes from: a file, perhaps compressed, or memory."""

import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self, cast

from pipcfr_cli.core import InputError
from pipcfr_cli.core.text import as_text
from pipcfr_cli.tables.part import Pinned


@dataclass
class TextSource:
    name: str
    size: int  # in bytes
    unit: str  # what its lines are called
    open_bytes: Callable[[], AbstractContextManager[IO[bytes]]]
    encoding: str | None  # once it is known

    @classmethod
    def at(cls, path: Path, encoding: str | None) -> Self:
        file = Pinned(path)
        return cls(str(path), path.stat().st_size, "line", lambda: _unpacked(file), encoding)

    @classmethod
    def of(cls, name: str, text: str) -> Self:
        content = text.encode()
        return cls(name, len(content), "row", lambda: io.BytesIO(content), "utf-8")

    @contextmanager
    def open(self) -> Iterator[IO[str]]:
        with self.open_bytes() as file:
            try:
                text = as_text(file, self.encoding)
                self.encoding = text.encoding
                yield text
            except UnicodeError as error:
                raise InputError(
                    f"{self.name} is not all {self.encoding or 'UTF-8, UTF-16 or Windows-1252'} text. "
                    "If it is text, name its encoding, as in --encoding cp1250."
                ) from error


@contextmanager
def _unpacked(pinned: Pinned) -> Iterator[IO[bytes]]:
    with pinned.unchanged():
        try:
            with pinned.path.open("rb") as file:
                yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if file.peek(2).startswith(b"\x1f\x8b") else file
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"Cannot read {pinned.path}: {error}. Check that it is whole and readable.") from error
