"""What a survey keeps of the X or the S columns: exact extremes and counts, and a sample for quantiles."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pipcfr_cli.core import InputError, fold
from pipcfr_cli.encoding.columns import LabelColumn, NumberColumn, checksum
from pipcfr_cli.encoding.derived import Gap, calendar_of, close_pairs
from pipcfr_cli.encoding.encoder import Encoder
from pipcfr_cli.encoding.kinds import Kind, number_blocks
from pipcfr_cli.encoding.levels import Grouping, find_groupings
from pipcfr_cli.encoding.rows import scramble
from pipcfr_cli.tables import Batch, label_key

MAX_LABELS = 100_000
SAMPLE_CELLS = 4_000_000
SAMPLE_ROWS = (2_000, 200_000)  # the least and the most


@dataclass
class Measures:
    """Of one batch. Arrays are by number column, except where it says otherwise."""

    least: np.ndarray
    most: np.ndarray
    empty: np.ndarray
    sample: np.ndarray  # [columns, sampled rows]
    positions: np.ndarray  # [sampled rows]
    tickets: np.ndarray  # [sampled rows]
    spellings: dict[str, Counter[str]]
    hashes: np.ndarray  # [rows] uint32, of each row's content


class Profile:
    """Batches are measured in any thread, and added in order."""

    def __init__(self, kinds: Mapping[str, Kind]) -> None:
        self.kinds = kinds
        self._numbers = {name: kind for name, kind in kinds.items() if kind != "label"}
        self.spellings: dict[str, Counter[str]] = {name: Counter() for name in kinds if name not in self._numbers}
        self._factors = np.array([_factor(name) for name in self._numbers], np.uint32)
        count = len(self._numbers)
        self._least, self._most, self._empty = np.full(count, np.inf), np.full(count, -np.inf), np.zeros(count, int)
        self._rows = 0
        self._room = int(np.clip(SAMPLE_CELLS // max(count, 1), *SAMPLE_ROWS))
        self._sample, self._tickets, self._bar = np.empty((count, self._room)), np.empty(0, np.int64), 2**63 - 1
        self._positions = np.empty(0, np.int64)  # of the sampled rows

    def measure(self, batch: Batch) -> Measures:
        tickets = scramble(batch.positions, seed=2**32)
        sampled, count = np.flatnonzero(tickets <= self._bar), len(self._numbers)
        least, most, empty = np.empty(count), np.empty(count), np.zeros(count, int)
        sample, hashes = np.empty((count, len(sampled))), np.zeros(len(batch), np.uint32)
        for chosen, block in number_blocks(batch, self._numbers):
            sample[chosen] = block.take(sampled, axis=1)
            least[chosen], most[chosen] = block.min(axis=1), block.max(axis=1)
            for row in np.flatnonzero(~(np.isfinite(least[chosen]) & np.isfinite(most[chosen]))):
                finite, index = block[row][np.isfinite(block[row])], chosen[row]
                least[index], most[index] = finite.min(initial=np.inf), finite.max(initial=-np.inf)
                empty[index] = np.count_nonzero(np.isnan(block[row]))
            hashes += np.einsum("c,cr->r", self._factors[chosen], bits(block))
        spellings = {}
        for name in self.spellings:
            labels = batch.labels(name)
            spellings[name] = labels.counts()
            hashes += labels.lookup(checksum).astype(np.uint32) * _factor(name)
        return Measures(least, most, empty, sample, batch.positions[sampled], tickets[sampled], spellings, hashes)

    def add(self, measures: Measures) -> None:
        self._count(len(measures.hashes), measures.least, measures.most, measures.empty, measures.spellings)
        self._keep(measures.sample, measures.positions, measures.tickets)

    def merge(self, other: Profile) -> None:
        """The sample becomes that of one pass over the rows of both, in the table's order."""
        self._count(other._rows, other._least, other._most, other._empty, other.spellings)
        self._bar = min(self._bar, other._bar)
        self._keep(other._sample[:, : len(other._tickets)], other._positions, other._tickets)
        order = self._positions.argsort()
        self._positions, self._tickets = self._positions[order], self._tickets[order]
        self._sample[:, : len(order)] = self._sample[:, order]

    def _count(
        self, rows: int, least: np.ndarray, most: np.ndarray, empty: np.ndarray, labels: dict[str, Counter[str]]
    ) -> None:
        self._least, self._most = np.minimum(self._least, least), np.maximum(self._most, most)
        self._rows += rows
        self._empty += empty
        for name, spellings in labels.items():
            self.spellings[name].update(spellings)
            if len(self.spellings[name]) > MAX_LABELS:
                raise InputError(
                    f"Column {name!r} has over {MAX_LABELS:,} different labels, which is the limit. "
                    "If it is an id or free text, take it out of X and S."
                )

    def _keep(self, sample: np.ndarray, positions: np.ndarray, tickets: np.ndarray) -> None:
        """A row is sampled if its ticket, a hash of its position, is under a bar that halves whenever too many are."""
        while np.count_nonzero(self._tickets <= self._bar) + np.count_nonzero(tickets <= self._bar) > self._room:
            self._bar //= 2
        old, new = self._tickets <= self._bar, tickets <= self._bar
        self._tickets = np.concatenate([self._tickets[old], tickets[new]])
        self._positions = np.concatenate([self._positions[old], positions[new]])
        if not old.all():
            self._sample[:, : old.sum()] = self._sample[:, np.flatnonzero(old)]
        self._sample[:, old.sum() : len(self._tickets)] = sample[:, new]

    def empty_cells(self) -> dict[str, int]:
        counts = dict(zip(self._numbers, self._empty.tolist(), strict=True))
        for name, spellings in self.spellings.items():
            counts[name] = sum(count for text, count in spellings.items() if not label_key(text))
        return {name: counts[name] for name in self.kinds}

    def groupings(self) -> list[Grouping]:
        labels = {name: len(spellings) for name, spellings in self.spellings.items()}
        samples = dict(zip(self._numbers, self._sample[:, : len(self._tickets)], strict=True))
        return find_groupings(labels, self._rows, samples, self.kinds)

    def encoder(self, with_calendar: bool = False) -> Encoder:
        fitted: dict[str, NumberColumn | LabelColumn] = {c.name: c for c in self._number_columns(with_calendar)}
        for name, spellings in self.spellings.items():
            fitted[name] = LabelColumn.fit(name, spellings)
        return Encoder(columns=[fitted[name] for name in self.kinds])

    def _number_columns(self, with_calendar: bool) -> list[NumberColumn]:
        sample, columns = self._sample[:, : len(self._tickets)], []
        for at, (name, kind) in enumerate(self._numbers.items()):
            extent = (self._least[at], self._most[at], self._rows - self._empty[at], int(self._empty[at]))
            columns.append(NumberColumn.fit(name, kind == "date", sample[at], *extent))
        varied = [at for at, column in enumerate(columns) if column.values == "many"]
        for at in varied:
            if with_calendar and columns[at].kind == "date":
                columns[at].derived.extend(calendar_of(sample[at]))
        with np.errstate(all="ignore"):  # infinities and overflows count as empty
            for at, other in close_pairs(sample, sorted(varied, key=lambda at: (columns[at].kind, columns[at].centre))):
                if gap := Gap.fit(columns[other].name, sample[at] - sample[other]):
                    columns[at].derived.append(gap)
        return columns


def bits(values: np.ndarray) -> np.ndarray:
    """Values as uint32, for hashing: the same whether a file held them in single or double precision."""
    with np.errstate(over="ignore"):
        return values.astype(np.float32, copy=False).view(np.uint32)


def _factor(name: str) -> np.uint32:
    return np.uint32(checksum(fold(name)) | 1)
