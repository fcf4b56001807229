"""How one column becomes numbers, fitted from what a survey saw of it."""

import math
import zlib
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from pipcfr_cli.encoding.kinds import COMMON_LABELS
from pipcfr_cli.names import natural
from pipcfr_cli.tables import label_key
from pipcfr_cli.tables.cells import FLAG_LETTERS, FLAGS

HUGE = 1e150  # sums and differences of anything smaller stay finite
FEW_LABELS = 20  # up to here every label gets an indicator
RARE_BELOW = 5  # rows, where there are more


@dataclass(frozen=True)
class Feature:
    """One encoded column. An indicator is 1 where its name is true of the row."""

    source: str
    name: str
    kind: Literal["number", "date", "indicator"]


class NumberColumn(BaseModel):
    """Encoded as (value - centre) / scale within [low, high], and an indicator if training had empty cells."""

    model_config = ConfigDict(frozen=True)

    name: str
    kind: Literal["number", "flag", "date"]
    values: Literal["none", "one", "two", "many"]  # how many different ones
    centre: float = 0.0
    scale: float = 1.0
    low: float = -1e-6  # a constant may differ by rounding
    high: float = 1e-6
    fill: float = 0.0  # what an empty cell becomes
    gaps: bool

    @classmethod
    def fit(cls, name: str, is_date: bool, sample: np.ndarray, least: float, most: float, gaps: bool) -> Self:
        """`least` and `most` are the finite extremes of all rows."""
        if least > most:
            return cls(name=name, kind="date" if is_date else "number", values="none", gaps=False)
        least, most = np.clip([least, most], -HUGE, HUGE).tolist()
        kind = "date" if is_date else "flag" if {least, most} <= {0, 1} else "number"
        common: dict = {"name": name, "kind": kind, "gaps": gaps}
        if least == most:
            return cls(**common, values="one", centre=least, scale=abs(least) or 1)
        sample = sample[np.isfinite(sample)].clip(least, most)
        sample = np.sort(np.append(sample, [extreme for extreme in (least, most) if extreme not in sample]))
        if ((sample == least) | (sample == most)).all():
            fill = 0 if gaps else np.mean(sample == most)
            return cls(**common, values="two", centre=least, scale=most - least, low=-0.5, high=1.5, fill=fill)
        low, high = _usual_range(sample)
        units = ((sample.clip(low - (high - low) / 2, high + (high - low) / 2)) - low) / (high - low)
        mean, spread = units.mean(), units.std()
        centre, scale = low + mean * (high - low), max(spread * (high - low), math.ulp(0))
        limits = {"low": (-0.5 - mean) / spread, "high": (1.5 - mean) / spread}
        return cls(**common, **limits, values="many", centre=centre, scale=scale)

    @property
    def features(self) -> list[Feature]:
        features = []
        if self.values == "two":
            features.append(Feature(self.name, f"{self.name} = {self.describe(1)}", "indicator"))
        elif self.values == "many":
            features.append(Feature(self.name, self.name, "date" if self.kind == "date" else "number"))
        return features + [Feature(self.name, f"{self.name} is empty", "indicator")] * self.gaps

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

    model_config = ConfigDict(frozen=True)

    name: str
    kind: Literal["label"] = "label"
    labels: list[str]
    rare: list[int]  # checksums, which tell a rare label from an unseen one without keeping its text
    gaps: bool
    shares: list[float]  # of rows, by slot; a cell that has no slot is encoded as these

    @classmethod
    def fit(cls, name: str, spellings: Counter[str]) -> Self:
        counts, texts = by_label(spellings)
        empty = counts.pop("", 0)
        ranked = sorted(counts, key=lambda key: (-counts[key], key))[:COMMON_LABELS]
        common = sorted((key for key in ranked if len(counts) <= FEW_LABELS or counts[key] >= RARE_BELOW), key=natural)
        rare = counts.keys() - common
        sizes = [*(counts[key] for key in common), sum(counts[key] for key in rare), empty]
        return cls(
            name=name,
            labels=[texts[key] for key in common],
            rare=sorted(map(checksum, rare)),
            gaps=empty > 0,
            shares=[size / sum(sizes) for size in sizes if size],
        )

    @property
    def features(self) -> list[Feature]:
        slots = (
            [f"= {label}" for label in self.labels] + ["is a rare label"] * bool(self.rare) + ["is empty"] * self.gaps
        )
        return [Feature(self.name, f"{self.name} {slot}", "indicator") for slot in slots[self._skipped :]]

    @property
    def _skipped(self) -> int:
        return int(len(self.shares) - self.gaps <= 2)

    @cached_property
    def patterns(self) -> np.ndarray:
        """[features, slots + 2]: the encoding of each slot, then of an unseen label and of an unexpected gap."""
        return np.column_stack([np.eye(len(self.shares)), self.shares, self.shares])[self._skipped :].astype(np.float32)

    @cached_property
    def _slots(self) -> dict[str | int, int]:
        common = {label_key(label): slot for slot, label in enumerate(self.labels)}
        letters = {letter: common[flag] for letter, flag in FLAG_LETTERS.items() if common.keys() == {"0", "1"}}
        empty = len(self.shares) - 1 if self.gaps else len(self.shares) + 1
        return dict([*letters.items(), *common.items(), *((code, len(common)) for code in self.rare), ("", empty)])

    def slot(self, key: str) -> int:
        slots = self._slots
        return slots[key] if key in slots else slots.get(checksum(key), len(self.shares))

    def unseen(self, spellings: Counter[str]) -> int:
        return sum(count for text, count in spellings.items() if self.slot(label_key(text)) == len(self.shares))


def by_label(spellings: Counter[str]) -> tuple[Counter[str], dict[str, str]]:
    """For each label's key, its number of rows and its most usual spelling."""
    counts: Counter[str] = Counter()
    texts: dict[str, str] = {}
    for text, count in sorted(spellings.items(), key=lambda item: (-item[1], item[0])):
        key = label_key(text)
        counts[key] += count
        texts.setdefault(
            key, key if key.lstrip("-").isdecimal() and text.strip().lower() not in FLAGS else text.strip()
        )
    return counts, texts


def checksum(text: str) -> int:
    return zlib.crc32(text.encode())
