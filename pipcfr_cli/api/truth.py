"""Pair a model's predictions with true effects, in memory that does not grow with the rows."""

import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from pipcfr_cli.core import InputError, files, nearest
from pipcfr_cli.evaluation.truth import TruthErrors
from pipcfr_cli.tables import Batch, CsvOptions, Source, Table, open_table
from pipcfr_cli.tables.spill import Spill

FORMS = (["tau"], ["mu0", "mu1"], ["y0", "y1"])  # the effect, or two outcomes whose difference it is
JOIN_ROWS = 300_000
ROW_BYTES = 150


class Truth:
    """A column of `table`, or another table: joined on `identity` if there is one, and otherwise by row order."""

    def __init__(self, source: Source, table: Table, identity: str | None, csv: CsvOptions | None) -> None:
        self.scored = table
        if isinstance(source, str) and source in table.header:
            self.table, self.columns, self.identity = table, [source], None
            return
        if isinstance(source, str) and not os.path.lexists(source) and "*" not in source:
            hint = nearest(source, table.header.names)
            raise InputError(f"--truth {source!r} is neither a file nor a column of {table.name}. {hint}")
        self.identity = identity
        self.table = open_table(source, [name for form in FORMS for name in form], csv and replace(csv, sheet=None))
        self.columns = next((form for form in FORMS if all(name in self.table.header for name in form)), [])
        if not self.columns:
            raise InputError(f"{self.table.name} has no true effects. Give it tau, or mu0 and mu1, or y0 and y1.")
        for side in (self.table, table):
            if identity and identity not in side.header:
                raise InputError(f"{side.name} has no column {identity!r}, the id on which --truth is joined. Add it.")

    @property
    def keys(self) -> list[str]:
        return [self.identity] if self.identity else []

    def errors(self, predictions: Iterable[pl.DataFrame], scratch: Path | None) -> TruthErrors:
        """`predictions` are those of the scored table, in order, with the `keys` columns."""
        errors = TruthErrors()
        with files.scratch(scratch, ROW_BYTES * (self.scored.rows or 0)) as folder:
            found, true = Spill(folder, "found"), Spill(folder, "true")
            for batch in self.table.batches([*self.columns, *self.keys]):
                key = self._key(batch.frame(self.keys), true, len(batch))
                true.add(pl.DataFrame({"key": key, "tau": self._tau(batch)}))
            for frame in predictions:
                found.add(frame.select("^ite(_low|_high)?$", key=self._key(frame, found, len(frame))))
            if not found.rows:
                raise InputError(f"{self.scored.name} has no rows. Check that it is the right table.")
            for paired in self._pairs(found, true):
                errors.add(*paired.select("tau", "^ite$", "^ite_low$", "^ite_high$").to_numpy().T)
        return errors

    def _key(self, frame: pl.DataFrame, before: Spill, rows: int) -> pl.Series:
        if not self.identity:
            return pl.Series(np.arange(before.rows, before.rows + rows))
        # One file may hold as 7.0, or as text, the id that the other holds as 7.
        return frame[self.identity].cast(pl.String).str.strip_chars().str.replace(r"^(-?\d+)\.0+$", "$1")

    def _tau(self, batch: Batch) -> np.ndarray:
        values = batch.finite(self.columns, "is no true effect. Fill the cell, or leave the row out.")
        return values[0] if len(values) == 1 else values[1] - values[0]

    def _pairs(self, found: Spill, true: Spill) -> Iterator[pl.DataFrame]:
        fix = "--truth needs one row for each row that is scored, and no others."
        if not self.identity and found.rows != true.rows:
            raise InputError(f"{self.scored.name} has {found.rows:,} rows and {self.table.name} {true.rows:,}. {fix}")
        count = math.ceil(max(found.rows, true.rows) / JOIN_ROWS)
        for shares in zip(found.split("key", count), true.split("key", count), strict=True):
            predicted, known = (pl.concat(share.frames()) for share in shares)
            sides = [(self.scored.name, predicted), (self.table.name, known)]
            for (name, side), (other_name, other) in (sides, sides[::-1]):
                if side["key"].has_nulls():
                    raise InputError(f"{name} has a row with no {self.identity!r}, the id. {fix}")
                for key in side["key"].filter(side["key"].is_duplicated())[:1]:
                    raise InputError(f"{name} has {self.identity!r} {key!r} more than once. {fix}")
                for key in side.join(other, "key", "anti")["key"].sort()[:1]:
                    raise InputError(f"{name} has {self.identity!r} {key!r}, and {other_name} does not. {fix}")
            yield predicted.join(known, "key", maintain_order="left")
