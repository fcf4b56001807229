"""Bytes as text."""

import io
from itertools import takewhile
from typing import IO

SAMPLE_BYTES = 2_000_000


def as_text(file: IO[bytes], encoding: str | None = None) -> io.TextIOWrapper:
    """The file with every line end as a line feed, and no byte order mark. Reading it may raise a UnicodeError."""
    text = io.TextIOWrapper(file, encoding or text_encoding(file))
    text.seek(0)
    if text.read(1) != "\ufeff":
        text.seek(0)
    return text


def text_encoding(file: IO[bytes]) -> str:
    from charset_normalizer import from_bytes

    rest_of_word = takewhile(lambda pair: not pair.isascii(), iter(lambda: file.read(2), b""))
    sample = file.read(SAMPLE_BYTES) + b"".join(rest_of_word)
    best = from_bytes(
        sample, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1, preemptive_behaviour=False
    ).best()
    if best is None:
        raise UnicodeError("not text in a usual encoding")
    return best.encoding
