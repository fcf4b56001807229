"""The subgroups of `evaluate --by`: each column's labels, or the fifths of its numbers or dates."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from pipcfr_cli.core import InputError, natural
from pipcfr_cli.encoding.columns import FEWEST_ROWS, by_label
from pipcfr_cli.encoding.kinds import find_kinds, with_treatment
from pipcfr_cli.encoding.profile import MAX_LABELS
from pipcfr_cli.encoding.rows import HashSample, scramble
from pipcfr_cli.tables import Batch, Table, label_key
from pipcfr_cli.tables.dates import DAY

MOST_LABELS = 30  # the rarer ones are put together
FEW_NUMBERS = 12  # a column with no more values than this is not cut into ranges
SAMPLE_ROWS = 50_000
OTHER, EMPTY = "(other)", "(empty)"


@dataclass(frozen=True)
class Subgroups:
    columns: list[str]
    labels: list[str]
    codes: Callable[[Batch], np.ndarray]  # [rows, columns] indices into `labels`

    @property
    def column(self) -> str:
        return ", ".join(self.columns)


def group_rows(table: Table, columns: Sequence[str], treatment: str) -> Subgroups:
    """The groups of one column after those of another. With several columns, each label names its own."""
    each = [_group_by(table, column, treatment) for column in columns]
    if len(each) == 1:
        return each[0]
    starts = list(accumulate((len(one.labels) for one in each[:-1]), initial=0))
    return Subgroups(
        [one.column for one in each],
        [f"{one.column}: {label}" for one in each for label in one.labels],
        lambda batch: np.hstack([one.codes(batch) for one in each]) + starts,
    )


def _group_by(table: Table, column: str, treatment: str) -> Subgroups:
    def batches() -> Iterable[Batch]:
        return (with_treatment(batch, treatment) for batch in table.batches([column, treatment]))

    kind = find_kinds(table, [column], treatment)[column]
    spellings: Counter[str] = Counter()
    for batch in batches():
        spellings.update(batch.labels(column).counts())
        if kind != "label" and len(set(map(label_key, spellings)) - {""}) > FEW_NUMBERS:
            return _by_range(column, kind == "date", batches())
        if len(spellings) > MAX_LABELS:
            raise InputError(f"{table.name}: --by {column!r} has over {MAX_LABELS:,} labels. Name a column with a few.")
    return _by_label(column, spellings)


def _by_label(column: str, spellings: Counter[str]) -> Subgroups:
    counts, texts = by_label(spellings, column)
    counts.pop("", None)
    keys = sorted((key for key, rows in counts.most_common(MOST_LABELS) if rows >= FEWEST_ROWS), key=natural)
    code = {key: index for index, key in enumerate(keys)} | {"": len(keys) + 1}
    return Subgroups(
        [column],
        [*(texts[key] for key in keys), OTHER, EMPTY],
        lambda batch: batch.labels(column).lookup(lambda key: code.get(key, len(keys)))[:, None],
    )


def _by_range(column: str, is_date: bool, batches: Iterable[Batch]) -> Subgroups:
    def read(batch: Batch) -> np.ndarray:
        return batch.dates(column) if is_date else batch.number(column)

    def spell(value: float) -> str:
        return str(np.datetime64(round(value * DAY), "s")).removesuffix("T00:00:00") if is_date else f"{value:,.7g}"

    def codes(batch: Batch) -> np.ndarray:
        values = read(batch)
        return np.where(np.isnan(values), len(edges) + 1, edges.searchsorted(values))[:, None]

    sample = HashSample(SAMPLE_ROWS)
    for batch in batches:
        finite = np.isfinite(values := read(batch))
        sample.add(scramble(batch.positions[finite], 0), values[finite])
    edges = np.unique(np.quantile(sample.values, [0.2, 0.4, 0.6, 0.8], method="lower"))
    ends = [spell(edge) for edge in edges]
    middle = [f"over {low}, to {high}" for low, high in pairwise(ends)]
    return Subgroups([column], [f"up to {ends[0]}", *middle, f"over {ends[-1]}", EMPTY], codes)
