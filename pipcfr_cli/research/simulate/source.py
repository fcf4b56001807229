"""The user's copy of a public data set."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from pipcfr_cli.core import InputError
from pipcfr_cli.research.simulate.study import Scenario
from pipcfr_cli.tables import open_table

MOST_ROWS = 10_000_000  # it is held in memory


def read_source(path: Path, columns: Sequence[str], optional: Sequence[str] = ()) -> pl.DataFrame:
    """These columns, in which every cell must be a number."""
    table = open_table(path, columns)
    if absent := [name for name in columns if name not in table.header]:
        raise InputError(f"{path} has no column {absent[0]!r}. --source needs a header with: {','.join(columns)}")
    names, parts = [*columns, *(name for name in optional if name in table.header)], []
    for batch in table.batches(names):
        parts.append(batch.finite(names, "is not a number. Fill the cell, or delete the row."))
        if not len(batch) or batch.positions[-1] >= MOST_ROWS:
            raise InputError(f"{path} must have from 1 to {MOST_ROWS:,} rows. Check --source.")
    return pl.DataFrame(dict(zip(names, np.hstack(parts), strict=True)))


def choose(design: Scenario, rows: int, rng: np.random.Generator) -> np.ndarray:
    """Which of the source's rows the study uses, in random order."""
    if design.rows and design.rows > rows:
        raise InputError(f"--rows is {design.rows}, but {design.source} has {rows}. Ask for fewer, or drop --source.")
    return rng.permutation(rows)[: design.rows]
