"""Column names as people write them: stray spaces and letter case do not matter."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase

from pipcfr_cli.core.errors import InputError, refuse

FEW_ABSENT = 3  # columns get a line and a suggestion each; more, and it is likelier the wrong table


def fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def natural(name: str) -> tuple[list[str], str]:
    """A sort key that puts week2 before week10."""
    return [part.zfill(30) if part.isdecimal() else part for part in re.split(r"(\d+)", fold(name))], name


def distinct(names: Iterable[str], key: Callable[[str], str] = str) -> list[str]:
    """The names, with underscores after any that would repeat an earlier one."""
    found: dict[str, str] = {}
    for name in names:
        while key(name) in found:
            name += "_"
        found[key(name)] = name
    return list(found.values())


def listing(names: Iterable[str], most: int = 8) -> str:
    """Quoted names for a message."""
    shown = [repr(name if len(name) <= 80 else name[:77] + "...") for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")


def nearest(name: str, known: Sequence[str]) -> str:
    """A sentence that suggests what was meant."""
    folded = {fold(other): other for other in known}
    close = difflib.get_close_matches(fold(name), folded, n=1, cutoff=0.5)
    return f"Did you mean {folded[close[0]]!r}?" if close else f"Choose from {listing(known)}."


class Header:
    """The column names of a table or of one of its files."""

    def __init__(self, names: Sequence[str], source: str) -> None:
        self.names, self.source = list(names), source
        self._places: dict[str, list[int]] = defaultdict(list)
        for place, name in enumerate(names):
            self._places[fold(name)].append(place)

    def __contains__(self, name: str) -> bool:
        return fold(name) in self._places

    def index(self, name: str) -> int:
        places = self._places.get(fold(name), [])
        if not places:
            raise InputError(self._lacking(name))
        if len(places) > 1:
            places = [place for place in places if self.names[place] == name]
        if len(places) != 1:
            raise InputError(f"{self.source} has more than one column named {name!r}. Rename all but one.")
        return places[0]

    def require(self, names: Iterable[str]) -> list[int]:
        """Where each name is. Those that are absent are reported together."""
        names = list(names)
        if len(absent := [name for name in names if name not in self]) > FEW_ABSENT:
            raise InputError(f"{self.source} has no column {listing(absent)}. Its columns are {listing(self.names)}.")
        refuse([self._lacking(name) for name in absent])
        return [self.index(name) for name in names]

    def _lacking(self, name: str) -> str:
        return f"{self.source} has no column {name!r}. {nearest(name, self.names)}"

    def match(self, pattern: str) -> list[str]:
        """The column of this name, or else the columns that fit it as a pattern."""
        if pattern not in self and is_pattern(pattern):
            wanted = fold(pattern)
            if found := [name for name in self.names if name and fnmatchcase(fold(name), wanted)]:
                return found
        return [self.names[self.index(pattern)]]


def is_pattern(name: str) -> bool:
    return any(sign in name for sign in "*?[")
