"""What people write below a table: notes, and rows of totals and other statistics."""

import csv
import re
from collections.abc import Iterator

FOOTER = 1 << 16  # how far from the end they are looked for
NOTE = re.compile(r"^(?:# |\*|```)|\w:(?: |$)|(?:\w\S* +){3}\w")  # a mark, a heading, or a sentence


def _opening_with(words: str) -> re.Pattern[str]:
    """Lines whose first filled cell is one of these words."""
    return re.compile(rf"^[^\w\n]*(?:{words})[.:\" ]*[,;\t|]", re.I | re.M)


TOTALS = _opening_with("(?:grand |sub)?(?:totals?|sum)|mean|average")
BESIDE_TOTALS = _opening_with("median|s[de]|st ?d(?:ev)?|min(?:imum)?|max(?:imum)?|count|n|source|notes?")


class Footer:
    """The end of a text whose rows have `width` cells, the first `margin` with no name. Places are offsets in the text.

    `start` is where the lines to leave out begin. `totals` is a row of totals before that, which looks like data.
    """

    def __init__(self, text: str, separator: str, width: int, margin: int) -> None:
        self._text, self._separator, self._width, self._margin = text, separator, width, margin
        self._blank = f' \t"{separator}'
        self.start = self._start_of_notes()
        first = self._start_of_statistics()
        totals = TOTALS.search(text, first, self.start)
        if not first or TOTALS.search(text, 0, first):  # then the word is one of the data's labels
            totals = None
        if totals and text[first:].lstrip(self._blank).startswith("\n"):  # an empty row parts them from the data
            self.start, totals = first, None
        self.totals = totals.start() if totals else None

    @property
    def notes(self) -> list[str]:
        return [note for line in self._text[self.start :].split("\n") if (note := line.strip(self._blank))]

    def _lines_above(self, end: int) -> Iterator[tuple[int, str]]:
        while end > 0:
            start = self._text.rfind("\n", 0, end) + 1
            yield start, self._text[start:end]
            end = start - 1

    def _start_of_notes(self) -> int:
        """Among the last lines with no data, the first that is empty or is plainly a note."""
        found = len(self._text)
        for start, line in self._lines_above(found):
            words = self._words_alone(line) if line.strip(self._blank) else ""
            if words is None:
                break
            if not words or NOTE.search(words) or (" " in words and line.count(self._separator) + 1 < self._width):
                found = start
        return found

    def _start_of_statistics(self) -> int:
        """Where the last run of empty rows, and of rows such as Mean and SD, starts."""
        found = self.start
        for start, line in self._lines_above(found):
            if line.strip(self._blank) and not TOTALS.match(line) and not BESIDE_TOTALS.match(line):
                break
            found = start
        return found

    def _words_alone(self, line: str) -> str | None:
        """The first cell, if it is no number, and the line has nothing else or far too few cells for a row."""
        if self._width == 1 or line.count('"') % 2 or len(line) > FOOTER:
            return None
        line = re.sub(f"^{re.escape(self._separator)}{{0,{self._margin}}}", "", line)
        first, *rest = next(csv.reader([line], delimiter=self._separator))
        alone = not "".join(rest).strip() or 2 * (1 + len(rest)) <= self._width
        return first.strip()[:200] if alone and re.search(r"[^\W\d]|`", first) else None
