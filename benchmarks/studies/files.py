"""Studies as files, for timing: train.parquet, test.parquet, truth.parquet and roles.yaml."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import yaml

from studies.questions import Question
from studies.simulated import players
from studies.study import ROLES, X_COLUMNS, Study, hold_out_first

SEED = 50
PRODUCTION_X, PRODUCTION_S = 621, 320  # the width of the paper's production table
WIDE_PART_ROWS, LONG_PART_ROWS, LONG_ROWS = 25_000, 500_000, 10_000_000


def tabulate(study: Study, first_id: int = 0) -> pl.DataFrame:
    table = study.table().drop("t").with_columns(tau=study.tau).cast(pl.Float32)
    return table.with_columns(t=pl.Series(study.t, dtype=pl.Int8)).with_row_index("id", first_id)


def write_test(table: pl.DataFrame, folder: Path) -> None:
    """All but the training table. The roles come last, as the sign that the folder is whole."""
    xs, ss = ([name for name in table.columns if name[0] == role] for role in "xs")
    table.select("id", X_COLUMNS).write_parquet(folder / "test.parquet")
    table.select("id", "tau").write_parquet(folder / "truth.parquet")
    (folder / "roles.yaml").write_text(yaml.safe_dump({"id": "id", "X": xs, "T": "t", "S": ss, "Y": "y"}))


def write_study(make: Callable[..., Study], folder: Path) -> None:
    table = tabulate(make(np.random.default_rng(SEED)))
    train, test = hold_out_first(len(table), SEED)
    table[train].drop("tau").write_parquet(folder / "train.parquet")
    write_test(table[test], folder)


def write_question(make: Callable[..., Question], rows: int, folder: Path) -> None:
    question = make(np.random.default_rng(SEED), rows)
    question.table().write_parquet(folder / "train.parquet")
    (folder / "roles.yaml").write_text(yaml.safe_dump(ROLES | question.roles))


def wide_part(number: int, rows: int = WIDE_PART_ROWS) -> pl.DataFrame:
    study = players(np.random.default_rng(0), rows, PRODUCTION_X, PRODUCTION_S, number)
    return tabulate(study, number * WIDE_PART_ROWS)


def write_wide(rows: int, folder: Path) -> None:
    """`players` at production width, part by part: about 2.7 GB a million rows."""
    test = wide_part(0)
    counts = [name for name in test.columns if name[0] == "s"]
    with pq.ParquetWriter(folder / "train.parquet", test.drop("tau").to_arrow().schema, use_dictionary=counts) as file:
        for number, start in enumerate(range(0, rows, WIDE_PART_ROWS), 1):
            file.write_table(wide_part(number, min(WIDE_PART_ROWS, rows - start)).drop("tau").to_arrow())
    write_test(test, folder)


def write_long(folder: Path) -> None:
    """Many rows to score, with the X of `shocks`."""
    rng = np.random.default_rng(0)
    for start in range(0, LONG_ROWS, LONG_PART_ROWS):
        x = pl.DataFrame({f"x{j}": rng.standard_normal(LONG_PART_ROWS, np.float32) for j in range(20)})
        x.with_row_index("id", start).write_parquet(folder / f"{start:08}.parquet")
