"""How one column becomes numbers, fitted from what a survey saw of it."""

import math
import re
import zlib
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from pipcfr_cli.core import InputError, listing, natural
from pipcfr_cli.encoding.derived import Derived, Season
from pipcfr_cli.encoding.kinds import COMMON_LABELS
from pipcfr_cli.tables import label_key
from pipcfr_cli.tables.cells import FLAGS, brief, flag_synonyms
from pipcfr_cli.tables.dates import YEAR, Years

HUGE = 1e150  # sums and differences of anything smaller stay finite
FIRST_DAY, LAST_DAY = -4e5, 4e6  # since 1970: a little beyond the years of four digits
FEWEST_ROWS = 5  # a model keeps nothing of a label, or of a column, that fewer rows have


@dataclass(frozen=True)
class Feature:
    """One encoded column. An indicator is 1 where its name is true of the row."""

    source: str
    name: str
    kind: Literal["number", "date", "indicator"]


class NumberColumn(BaseModel):
    """Encoded as (value - centre) / scale within [low, high]; then any indicator of empty cells; then `derived`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: str
    kind: Literal["number", "flag", "date"]
    values: Literal["none", "one", "two", "many"]  # how many different ones
    centre: float = 0.0
    scale: float = 1.0
    low: float = -1e-6  # a constant may differ by rounding
    high: float = 1e-6
    fill: float = 0.0  # what an empty cell becomes
    gaps: bool
    derived: list[Derived] = []
    # How the training rows lay, for drift and explanations. Format 1 has none of these.
    empty: float | None = None  # the share of rows
    upper: float | None = None  # of two values, the greater one's share of the filled cells
    tenths: list[float] = []  # of many values, the encoded mean of each tenth of them, rounded

    @classmethod
    def fit(
        cls, name: str, is_date: bool, sample: np.ndarray, least: float, most: float, filled: int, empty: int
    ) -> Self:
        """`least` and `most` are the finite extremes of all rows, of which `filled` are not `empty`."""
        gaps = bool(empty)
        unused = cls(name=name, kind="date" if is_date else "number", values="none", gaps=False)
        if filled < FEWEST_ROWS or least > most or (least == most and not gaps):
            return unused
        least, most = np.clip([least, most], -HUGE, HUGE).tolist()
        kind = "date" if is_date else "flag" if {least, most} <= {0, 1} else "number"
        common: dict = {"name": name, "kind": kind, "gaps": gaps, "empty": empty / (filled + empty)}
        if least == most:
            return cls(**common, values="one", centre=least, scale=abs(least) or 1)
        sample = sample[np.isfinite(sample)].clip(least, most)
        sample = np.sort(np.append(sample, [extreme for extreme in (least, most) if extreme not in sample]))
        if ((sample == least) | (sample == most)).all():
            rarer = min(np.count_nonzero(sample == value) for value in (least, most)) * filled / len(sample)
            if rarer < FEWEST_ROWS and kind != "flag":
                return unused
            upper = np.mean(sample == most)
            common |= {"upper": upper, "fill": 0 if gaps else upper}
            return cls(**common, values="two", centre=least, scale=most - least, low=-0.5, high=1.5)
        low, high = _usual_range(sample)
        units = ((sample.clip(low - (high - low) / 2, high + (high - low) / 2)) - low) / (high - low)
        mean, spread = units.mean(), units.std()
        centre, scale = low + mean * (high - low), max(spread * (high - low), math.ulp(0))
        # Rounded outwards, or the least and the greatest cell could be worked out from them.
        limits = {
            "low": math.floor(10 * (-0.5 - mean) / spread) / 10,
            "high": math.ceil(10 * (1.5 - mean) / spread) / 10,
        }
        parts = np.array_split(units, np.clip(len(units) // FEWEST_ROWS, 1, 10))
        tenths = [round((part.mean() - mean) / spread, 2) for part in parts]
        return cls(**common, **limits, values="many", centre=centre, scale=scale, tenths=tenths)

    @property
    def features(self) -> list[Feature]:
        return self.own_features + [
            Feature(self.name, name, "indicator" if isinstance(part, Season) else "number")
            for part in self.derived
            for name in part.names(self.name)
        ]

    @property
    def own_features(self) -> list[Feature]:
        features = []
        if self.values == "two":
            features.append(Feature(self.name, f"{self.name} = {self.describe(1)}", "indicator"))
        elif self.values == "many":
            features.append(Feature(self.name, self.name, "date" if self.kind == "date" else "number"))
        return features + [Feature(self.name, f"{self.name} is empty", "indicator")] * self.gaps

    @property
    def upper_share(self) -> float | None:
        """Format 1 kept it only as the fill of a column with no empty cells."""
        return self.fill if self.upper is None and not self.gaps else self.upper

    @property
    def years(self) -> Years:
        """Of a column of dates, the ends of its usual range, which is the middle half of what is not clipped."""
        quarter = (self.high - self.low) / 4
        first, last = (self.centre + self.scale * end for end in (self.low + quarter, self.high - quarter))
        return 1970 + math.floor(max(first, FIRST_DAY) / YEAR), 1970 + math.floor(min(last, LAST_DAY) / YEAR)

    def describe(self, encoded: float) -> str:
        value = self.centre + self.scale * encoded
        if self.kind == "date":
            return str(np.datetime64(math.floor(np.clip(value + 1e-3, -1e9, 1e9)), "D"))
        if self.values == "many":  # the digits beyond a hundredth of the spread are rounding noise
            value = round(value, 2 - math.ceil(math.log10(self.scale)))
        return f"{value + 0.0:,.7g}" if abs(value) < 1e4 or abs(value) > 1e15 else f"{value:,.0f}"


def _usual_range(ordered: np.ndarray) -> tuple[float, float]:
    """The range less gross outliers. Ties at the median are set aside, since mostly-zero columns are common."""
    median = ordered[len(ordered) // 2]
    others = ordered[ordered != median]
    trim = math.ceil(len(others) / 100) if len(others) >= 10 else 0
    low, high = min(others[trim], median), max(others[-1 - trim], median)
    return max(ordered[0], low - 2 * (high - low)), min(ordered[-1], high + 2 * (high - low))


class LabelColumn(BaseModel):
    """An indicator for each slot: the common labels, then all the rare ones, then empty. Two slots need only one."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: str
    kind: Literal["label"] = "label"
    labels: list[str]
    rare: list[int]  # checksums of the labels that have no indicator of their own, but enough rows to be kept
    scarce: bool = False  # whether some had too few rows; the rare slot then takes every label that is not known
    gaps: bool
    shares: list[float]  # of rows, by slot; a cell that has no slot is encoded as these

    @classmethod
    def fit(cls, name: str, spellings: Counter[str]) -> Self:
        counts, texts = by_label(spellings, name)
        empty = counts.pop("", 0)
        kept = sorted((key for key in counts if counts[key] >= FEWEST_ROWS), key=lambda key: (-counts[key], key))
        common = sorted(kept[:COMMON_LABELS], key=natural)
        sizes = [*(counts[key] for key in common), counts.total() - sum(counts[key] for key in common), empty]
        if np.count_nonzero(sizes) < 2:
            return cls(name=name, labels=[], rare=[], gaps=False, shares=[])
        return cls(
            name=name,
            labels=[texts[key] for key in common],
            rare=sorted(map(checksum, kept[COMMON_LABELS:])),
            scarce=len(kept) < len(counts),
            gaps=empty > 0,
            shares=[size / sum(sizes) for size in sizes if size],
        )

    @property
    def features(self) -> list[Feature]:
        pooled = ["is a rare label"] * bool(self.rare or self.scarce)
        slots = [f"= {label}" for label in self.labels] + pooled + ["is empty"] * self.gaps
        return [Feature(self.name, f"{self.name} {slot}", "indicator") for slot in slots[self._skipped :]]

    @property
    def novelty(self) -> str:
        """What can be said of a label that the model does not know."""
        return "a label that was rare or not seen in training" if self.scarce else "a label not seen in training"

    @property
    def _skipped(self) -> int:
        return int(len(self.shares) - self.gaps <= 2)

    @cached_property
    def patterns(self) -> np.ndarray:
        """[features, slots + 2]: the encoding of each slot, then of an unseen label and of an unexpected gap."""
        slots = np.eye(len(self.shares))
        unseen = slots[len(self.labels)] if self.scarce else self.shares
        return np.column_stack([slots, unseen, self.shares])[self._skipped :].astype(np.float32)

    @cached_property
    def _slots(self) -> dict[str | int, int]:
        common = {label_key(brief(label)): slot for slot, label in enumerate(self.labels)}
        synonyms = {other: common[key] for other, key in flag_synonyms(common).items()}
        empty = len(self.shares) - 1 if self.gaps else len(self.shares) + 1
        return dict([*synonyms.items(), *common.items(), *((code, len(common)) for code in self.rare), ("", empty)])

    def slot(self, key: str) -> int:
        slots = self._slots
        return slots[key] if key in slots else slots.get(checksum(key), len(self.shares))

    def unseen(self, spellings: Counter[str]) -> int:
        novel = (count for text, count in spellings.items() if self.slot(label_key(text)) == len(self.shares))
        return sum(novel) if self.shares else 0


def by_label(spellings: Counter[str], column: str) -> tuple[Counter[str], dict[str, str]]:
    """For each label's key, its number of rows and its most usual spelling."""
    counts: Counter[str] = Counter()
    texts: dict[str, str] = {}
    for text, count in sorted(spellings.items(), key=lambda item: (-item[1], item[0])):
        key = label_key(text)
        counts[key] += count
        if key in texts and re.fullmatch(r"-?\d+\.\d+", key) and len(text.strip()) != len(texts[key]):
            raise InputError(
                f"Column {column!r} holds {listing([texts[key], text])}, which may be one label or two. "
                "If one, spell it one way. If two, put a letter before each, as in v1.1 and v1.10."
            )
        texts.setdefault(
            key, key if key.lstrip("-").isdecimal() and text.strip().lower() not in FLAGS else text.strip()
        )
    return counts, texts


def checksum(text: str) -> int:
    return zlib.crc32(text.encode())
