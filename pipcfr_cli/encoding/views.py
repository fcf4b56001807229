"""A table as its roles ask to read it. After that, T is always a few arms, Y is a column, and a row is one row."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from pipcfr_cli.core import Header
from pipcfr_cli.core.roles import Roles
from pipcfr_cli.encoding.doses import Bands, read_doses
from pipcfr_cli.encoding.kinds import has_treatment
from pipcfr_cli.tables import Batch, Table
from pipcfr_cli.tables.cells import is_missing
from pipcfr_cli.tables.table import EVERY_ROW, batch_rows
from pipcfr_cli.tables.types import TEXT

AUXILIARY = "(auxiliary)"  # the column that a view adds: the dose, the uptake or the event
MOST_COUNT = 1e12

Change = Callable[[Batch], dict[str, Any]]


class View(Table):
    """Another table, with some columns replaced or added. `change` makes them from the columns that it `needs`."""

    def __init__(self, table: Table, needs: list[str], change: Change, types: Mapping[str, pa.DataType] = {}) -> None:
        """`types` are those of the changed columns that have a role."""
        vars(self).update(vars(table))
        self._table, self._needs, self._change, self._types = table, needs, change, types
        self.header = Header([*table.header.names, *(name for name in types if name not in table.header)], table.name)

    def type_of(self, column: str) -> pa.DataType:
        return self._types.get(column) or self._table.type_of(column)

    def batches(
        self, columns: Sequence[str], width: int = 0, keep_gaps: bool = False, rows: range = EVERY_ROW
    ) -> Iterator[Batch]:
        stored = [column for column in columns if column not in self._types]
        for batch in self._table.batches([*stored, *self._needs], width, keep_gaps, rows):
            arrays = dict(zip(batch.data.schema.names, batch.data.columns, strict=True))
            changed = {name: pl.Series(values).to_arrow() for name, values in self._change(batch).items()}
            yield replace(batch, data=pa.RecordBatch.from_pydict(arrays | changed))


class Counted(Table):
    """Each row as many times as its count says. With `once`, only once, at the position of its first copy."""

    def __init__(self, table: Table, roles: Roles, once: bool) -> None:
        vars(self).update(vars(table) | {"rows": None})
        self._table, self._roles, self._once = table, roles, once

    def type_of(self, column: str) -> pa.DataType:
        return self._table.type_of(column)

    def batches(
        self, columns: Sequence[str], width: int = 0, keep_gaps: bool = False, rows: range = EVERY_ROW
    ) -> Iterator[Batch]:
        column, before = self._roles.count or "", 0
        size = batch_rows(max(len(columns), width))
        for batch in self._table.batches([*columns, column, self._roles.T], width, keep_gaps):
            given = ~is_missing(batch.text(self._roles.T)).to_numpy()
            counts = _where(batch, given, partial(read_counts, column=column), 1)
            ends = before + counts.astype(np.int64).cumsum()
            if self._once:
                yield replace(batch, positions=ends - counts.astype(np.int64))
            last = min(ends[-1] if len(ends) else before, rows.stop)
            for start in () if self._once else range(max(before, rows.start), last, size):
                positions = np.arange(start, min(start + size, last))
                copied = ends.searchsorted(positions, "right")
                yield replace(batch, data=batch.data.take(copied), positions=positions, lines=batch.lines[copied])
            before = int(ends[-1]) if len(ends) else before
        if not self._once:
            yield batch[:0]  # so that there is always a batch


def read_counts(batch: Batch, column: str) -> np.ndarray:
    counts = batch.number(column)
    whole = (counts >= 0) & (counts < MOST_COUNT) & (counts == counts.round())
    batch.check(column, whole, "is no count. Give every row a whole number; for other weights, use `weight`.")
    return counts


def viewed(table: Table, roles: Roles, bands: Bands | None, once: bool = False) -> Table:
    """`once` leaves counted rows as they are, but numbers them as if they were written out."""
    if roles.count:
        table = Counted(table, roles, once)
    if roles.Y not in table.header:
        table = with_constant(table, roles.Y, np.nan)
    if bands:
        return View(table, [roles.T], partial(_banded, roles.T, bands))
    if roles.uptake:
        return View(table, [roles.T, roles.uptake], lambda batch: {AUXILIARY: _flags(batch, roles, "uptake")})
    if roles.event:
        return View(table, [roles.T, roles.Y, roles.event], partial(_within_horizon, roles), {roles.Y: pa.float64()})
    return table


def with_constant(table: Table, column: str, value: float | str) -> Table:
    kind = TEXT if isinstance(value, str) else pa.float64()
    return View(table, [], lambda batch: {column: pl.repeat(value, len(batch), eager=True)}, {column: kind})


def _banded(column: str, bands: Bands, batch: Batch) -> dict[str, Any]:
    doses = read_doses(batch, column)
    arms = np.where(np.isnan(doses), len(bands.doses), bands.arm_of(doses))
    return {column: pl.Series([*bands.labels, None]).gather(arms), AUXILIARY: bands.amounts(doses).clip(*bands.fences)}


def _within_horizon(roles: Roles, batch: Batch) -> dict[str, Any]:
    assert roles.horizon
    times = _where(batch, has_treatment(batch, roles.T), lambda rows: rows.number(roles.Y), np.nan)
    batch.check(roles.Y, ~(times < 0), "is no time. With `event`, Y is the time from treatment: 0 or more.")
    untimed = np.isnan(times) & has_treatment(batch, roles.T) & ~is_missing(batch.text(roles.event or "")).to_numpy()
    fix = f"is no time, though {roles.event!r} is filled. Give the time of the event or of the last contact."
    batch.check(roles.Y, ~untimed, fix)
    events = _flags(batch, roles, "event", ~np.isnan(times))
    return {roles.Y: times.clip(max=roles.horizon), AUXILIARY: events * (times <= roles.horizon)}


def _flags(batch: Batch, roles: Roles, key: str, needed: np.ndarray | bool = True) -> np.ndarray:
    column, needed = getattr(roles, key), needed & has_treatment(batch, roles.T)
    fix = f"is neither yes nor no. `{key}` must be 1 or 0 in every row: recode it, with 0 where an empty cell means no."
    lenient = replace(batch, problems={})  # any word gets this message
    flags = _where(lenient, needed, lambda rows: rows.number(column, flags=True), 0)
    batch.check(column, np.isin(flags, [0, 1]), fix)
    return flags


def _where(batch: Batch, chosen: np.ndarray, read: Callable[[Batch], np.ndarray], otherwise: float) -> np.ndarray:
    """The cells of other rows, such as notes below a table, are not looked at."""
    values = np.full(len(batch), float(otherwise))
    values[chosen] = read(batch[chosen])
    return values
