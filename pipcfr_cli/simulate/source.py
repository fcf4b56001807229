"""The user's copy of a public data set."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from pipcfr_cli.errors import InputError
from pipcfr_cli.simulate.study import Design


def read_source(path: Path, columns: Sequence[str], optional: Sequence[str] = (), binary: str = "") -> pl.DataFrame:
    table = pl.read_parquet(path)
    return table.select(*columns, *(name for name in optional if name in table.columns)).cast(pl.Float64)


def choose(design: Design, rows: int, rng: np.random.Generator) -> np.ndarray:
    """Which of the source's rows the study uses, in random order."""
    if design.rows and design.rows > rows:
        raise InputError(f"--rows is {design.rows}, but {design.source} has {rows}. Ask for fewer, or drop --source.")
    return rng.permutation(rows)[: design.rows]
