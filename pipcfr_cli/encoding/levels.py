"""The groups of rows that may each need a level of their own: labels, codes, periods and clusters.

A group is known by a hash. Only training sees the hashes; no model keeps them.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pipcfr_cli.encoding.columns import checksum
from pipcfr_cli.encoding.kinds import Kind
from pipcfr_cli.encoding.rows import scramble
from pipcfr_cli.tables import Batch

FEWEST_GROUPS = 8  # fewer are told apart well enough by indicators and steps
MOST_GROUPINGS = 12
PERIODS = (1 / 24, 1, 7, 30)  # in days
ROWS_A_GROUP = 1.2  # with fewer, hardly any two rows share a group
MONDAY = 4  # days after the start of 1970


class Grouping(NamedTuple):
    """Rows are grouped by a column's label, by its number, or by the `period` that its date is in."""

    column: str
    kind: Kind
    period: float = 0.0

    def hashes(self, batch: Batch) -> np.ndarray:
        if self.kind == "label":
            return batch.labels(self.column).lookup(checksum)
        values = batch.dates(self.column) if self.period else batch.numbers([self.column])[0]
        return self.of(np.nan_to_num(values.astype(np.float64), nan=0.5)).view(np.uint64)

    def of(self, values: np.ndarray) -> np.ndarray:
        return np.floor((values - MONDAY) / self.period + 1e-6) if self.period else values + 0.0  # -0.0 is 0.0


def find_groupings(
    labels: Mapping[str, int], rows: int, samples: Mapping[str, np.ndarray], kinds: Mapping[str, Kind]
) -> list[Grouping]:
    """The likeliest first, from each label column's number of labels in all `rows` and a sample of each other."""
    found = {Grouping(name, "label"): count for name, count in labels.items() if count * ROWS_A_GROUP <= rows}
    for name, sample in samples.items():
        sample = sample[np.isfinite(sample)]
        if kinds[name] == "date":
            candidates = [Grouping(name, "date", period) for period in PERIODS]
        else:  # any whole number may be a code
            candidates = [Grouping(name, "number")] * bool((sample == sample.round()).all())
        counts = {len(np.unique(grouping.of(sample))): grouping for grouping in candidates}
        found |= {grouping: count for count, grouping in counts.items() if count * ROWS_A_GROUP <= len(sample)}
    many = [grouping for grouping, count in found.items() if count >= FEWEST_GROUPS]
    return sorted(many, key=lambda grouping: (grouping.kind == "number", -found[grouping]))[:MOST_GROUPINGS]


def group_hashes(batch: Batch, groupings: Sequence[Grouping]) -> np.ndarray:
    """[rows, groupings] int32, none below 0."""
    hashes = np.empty((len(batch), len(groupings)), np.int32)
    for place, grouping in enumerate(groupings):
        hashes[:, place] = scramble(grouping.hashes(batch), seed=0) >> 32
    return hashes


def hash_clusters(batch: Batch, column: str) -> np.ndarray:
    """Rows with no cluster share one."""
    return batch.text(column).str.strip_chars().str.to_lowercase().fill_null("").hash().to_numpy()
