"""Whether a column holds numbers, dates or labels, and reading it as such."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import numpy as np
import polars as pl
import pyarrow as pa

from pipcfr_cli.tables import Batch, Table
from pipcfr_cli.tables.cells import is_missing, parse_numbers
from pipcfr_cli.tables.dates import WrittenDates, Years
from pipcfr_cli.tables.types import is_moment, is_text

Kind = Literal["number", "flag", "date", "label"]  # a flag is a number that may be written as yes or no

COMMON_LABELS = 100  # the most labels of one column that get an indicator each
DECIDING_CELLS = 500  # of text, that settle a column's kind
BLOCK_CELLS = 1 << 19  # numbers are worked on in blocks that stay in the processor's cache


def with_treatment(batch: Batch, treatment: str) -> Batch:
    return batch[has_treatment(batch, treatment)]


def has_treatment(batch: Batch, treatment: str) -> np.ndarray:
    return batch.labels(treatment).lookup(bool).astype(bool)


def find_kinds(table: Table, columns: Sequence[str], treatment: str | None) -> dict[str, Kind]:
    """A column's type decides. Text is decided by its first filled cells, among the rows with a treatment."""
    types = {name: table.type_of(name) for name in columns}
    cells = {name: pl.Series(dtype=pl.String) for name in columns if is_text(types[name])}
    undecided = list(cells)
    for batch in table.batches([*cells, *filter(None, [treatment])]) if cells else ():
        batch = with_treatment(batch, treatment) if treatment else batch
        for name in undecided:
            cells[name] = _more_cells(cells[name], batch.series(name))
        if not (undecided := [name for name in undecided if len(cells[name]) < DECIDING_CELLS]):
            break
    kinds: dict[str, Kind] = {name: "date" if is_moment(kind) else "number" for name, kind in types.items()}
    return kinds | {name: _kind_of_text(text, table.is_untyped(name)) for name, text in cells.items()}


def _more_cells(cells: pl.Series, text: pl.Series) -> pl.Series:
    cells = pl.concat([cells, text.filter(~is_missing(text))], rechunk=True)
    first = cells[:DECIDING_CELLS]
    if len(first) == DECIDING_CELLS and first.n_unique() == 1 and not any(map(str.isdecimal, first[0])):
        # A sorted column may open with a long run of a word such as "unknown", which says nothing of the rest.
        return first[:1].append(cells.filter(cells != first[0]))[:DECIDING_CELLS]
    return first


def _kind_of_text(cells: pl.Series, untyped: bool) -> Kind:
    """Mostly numbers is numbers, so that a stray word is reported and does not turn a column into labels."""
    if not len(cells):
        return "label"
    if cells.str.contains(r"^\s*[0-9]+\s*$").all():
        is_code = cells.str.contains(r"^\s*0[0-9]").any() or (not untyped and cells.n_unique() <= COMMON_LABELS)
        return "label" if is_code else "number"
    if not cells.cast(pl.Float64, strict=False).has_nulls():
        return "number"
    distinct, counts = cells.rename("cell").value_counts().get_columns()

    def mostly(fits: np.ndarray) -> bool:
        return bool(max(fits.mean(), np.average(fits, weights=counts.to_numpy())) > 0.5)

    if not mostly(distinct.str.contains(r"\d").to_numpy()):
        return "label"
    if mostly(~np.isnan(np.fmin(*(parse_numbers(distinct, mark)[0] for mark in ".,")))):
        return "number"
    return "date" if mostly(~np.isnan(np.fmin(*WrittenDates(distinct).days()))) else "label"


def number_blocks(
    batch: Batch, kinds: Mapping[str, Kind], years: Mapping[str, Years] = {}
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Indices into `kinds`, and those columns as a writable [columns, rows] block. Only float32 stays float32.

    `years` has those that training saw in each column of dates.
    """
    names, groups = list(kinds), defaultdict(list)
    types, single = dict(zip(batch.data.schema.names, batch.data.schema.types, strict=True)), pa.float32()
    for index, (name, kind) in enumerate(kinds.items()):
        groups[kind, types[name] == single].append(index)
    size = BLOCK_CELLS // max(len(batch), 1) + 1
    for (kind, is_single), indices in groups.items():
        for start in range(0, len(indices), size):
            chosen = indices[start : start + size]
            if kind == "date":
                block = np.stack([batch.dates(names[index], years.get(names[index])) for index in chosen])
            else:
                block = batch.numbers([names[index] for index in chosen], flags=kind == "flag")
            yield np.array(chosen), block if is_single else block.astype(np.float64, copy=False)
