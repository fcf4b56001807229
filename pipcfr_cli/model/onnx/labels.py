"""Labels in ONNX. It cannot change a string's case or spacing everywhere, so `label_key` is undone as patterns."""

import re
import unicodedata
import zlib
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np

from pipcfr_cli.encoding.columns import LabelColumn
from pipcfr_cli.model.onnx.graph import Array, stack
from pipcfr_cli.tables.cells import FLAGS, MISSING, flag_synonyms, label_key

SPACE = r"[\t-\r\x1c-\x20\x85\pZ]"  # what Python splits at
CASED_CHARACTERS = 0x20000  # Unicode has no letter case beyond these
LONGEST_CHECKED = 32  # characters of a label whose checksum is worked out
WORD = "[!-~]"
PLAIN = rf" *{WORD}(?: ?{WORD})* *"  # the key of such a label is its lower case, unless it is REWRITTEN
REWRITTEN = rf"(?i) *(?:.*\.|-?\d+[.,]\d+|-?[\d.]+e[+-]\d+|.*00:00:00.*|{'|'.join(FLAGS)}) *"


def slots(column: LabelColumn, cells: Array) -> Any:
    """[rows] as `LabelColumn.slot` gives them."""
    keys = [label_key(label) for label in column.labels]
    rare, unseen = len(keys), len(column.shares)
    found = cells.graph.node("Expand", np.int64, np.array(unseen), cells.graph.node("Shape", np.int64, cells))
    if column.rare and not column.scarce:  # with scarce labels, an unseen one is encoded as a rare one is
        found = found.unless(np.logical_not(_surely_unseen(column, cells)), rare)
    for slot, (key, label) in enumerate(zip(keys, column.labels, strict=True)):
        synonyms = [other for other, meant in flag_synonyms(keys).items() if meant == key]
        patterns = [*map(_spellings, dict.fromkeys([key, *synonyms])), _any_case(label)]
        found = found.unless(cells.matches(_padded(patterns)), slot)
    return found.unless(cells.matches(_padded(_any_case(word) + r"\.?" for word in MISSING)), column.slot(""))


def _padded(patterns: Iterable[str]) -> str:
    return rf"{SPACE}*(?:{'|'.join(dict.fromkeys(patterns))}){SPACE}*\x00*"


def _spellings(key: str) -> str:
    """A pattern for the texts that have this key."""
    forms = [_any_case(key), *(_any_case(word) for word, flag in FLAGS.items() if flag == key)]
    if number := re.fullmatch(r"(-?\d+)(?:\.(\d+))?", key):
        whole, decimals = number[1], number[2] or "0"
        # A comma before just three digits parts thousands.
        zeros = "|".join([*("0" * count for count in range(4) if len(decimals) + count != 3), "0{4,}"])
        forms.append(rf"{whole}(?:\.{decimals}0*|,{decimals}(?:{zeros}))")
    elif re.fullmatch(r"\d{4}-\d\d-\d\d", key):
        forms.append(rf"{key}[ tT]00:00:00(?:\.0+)?")
    return rf"(?:{'|'.join(forms)})\." + "?" * (not key.endswith("."))


def _any_case(text: str) -> str:
    """A pattern for this text in any letter case, width or spacing, with its accents joined or apart."""
    return "".join(f"{SPACE}+" if part.isspace() else _variants(part) for part in re.findall(r"\s+|ss|.", text))


def _variants(part: str) -> str:
    folded = unicodedata.normalize("NFKC", part).casefold()
    forms = [f"[{''.join(map(_escaped, _unfoldings()[folded]))}]"] if folded in _unfoldings() else [_escaped(part)]
    if len(pieces := unicodedata.normalize("NFD", part)) > 1:
        forms.append("".join(map(_variants, pieces)))
    return f"(?:{'|'.join(forms)})"


def _escaped(text: str) -> str:
    return "".join(each if each.isalnum() else rf"\x{{{ord(each):x}}}" for each in text)


@cache
def _unfoldings() -> dict[str, str]:
    """For a folded text, the single characters that fold to it."""
    found: dict[str, str] = defaultdict(str)
    for character in map(chr, range(CASED_CHARACTERS)):
        found[unicodedata.normalize("NFKC", character).casefold()] += character
    return dict(found)


def _surely_unseen(column: LabelColumn, cells: Array) -> Any:
    """Whether a label's checksum can be worked out here, and is not that of a rare label."""
    short = cells.matches(rf" *.{{0,{LONGEST_CHECKED}}} *")
    plain = np.logical_and(np.logical_and(cells.matches(PLAIN), short), np.logical_not(cells.matches(REWRITTEN)))
    rare = cells.graph.node(
        "LabelEncoder",
        np.int64,
        _checksums(cells),
        domain="ai.onnx.ml",
        keys_int64s=sorted(set(column.rare)),
        values_int64s=[1] * len(set(column.rare)),
        default_int64=0,
    )
    return np.logical_and(plain, rare == 0)


def _checksums(cells: Array) -> Any:
    """CRC-32, of plain labels in lower case. ONNX cannot index a string, so a pattern reads each bit."""
    ones = 2**32 - 1
    table = np.array([zlib.crc32(bytes([byte]), ones) ^ ones for byte in range(256)])
    state: Any = cells.graph.constant(np.array(ones))
    for place in range(LONGEST_CHECKED):
        start = f" *{WORD}.{{{place - 1}}}" if place else " *"
        bits = stack([cells.matches(f"{start}(?:{_with_bit(bit, place > 0)}).*") for bit in range(7)])
        byte = (bits.astype(np.int64) * 2 ** np.arange(7)[:, None]).then("ReduceSum", [0], keepdims=0)
        state = (((state ^ byte) % 256).look_up(table) ^ (state // 256)).unless(byte == 0, state)
    return state ^ ones


def _with_bit(bit: int, inside: bool) -> str:
    """The characters whose lower case has this bit. A space counts only between words."""
    characters = "".join(each for each in map(chr, range(33, 127)) if ord(each.lower()) >> bit & 1)
    return f"[{_escaped(characters)}]" + f"| {WORD}" * (inside and ord(" ") >> bit & 1)
