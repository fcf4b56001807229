"""`predict` says when a table as a whole has moved, and not when it is only another sample."""

import json
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from built import model_of

from pipcfr_cli import write_predictions


def customers(rows, seed):
    random = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "spent": random.lognormal(3, 1.5, rows),
            "score": random.normal(size=rows),
            "age": np.where(random.random(rows) < 0.1, np.nan, random.integers(18, 80, rows)),
            "new": np.where(random.random(rows) < 0.1, np.nan, random.random(rows) < 0.3),
            "plan": random.choice(["basic", "plus"], rows),
            "town": random.choice(["Oslo", "Rome", "Bern"], rows),
            "street": [f"s{k}" for k in random.integers(500, size=rows)],
            "joined": [date(2020, 1, 1) + timedelta(int(days)) for days in random.integers(700, size=rows)],
        }
    )


@pytest.fixture(scope="module")
def drift(tmp_path_factory):
    model, out = model_of(customers(2000, 0)), tmp_path_factory.mktemp("drift") / "out.parquet"
    return lambda table: write_predictions(table, model, out)


@pytest.mark.parametrize("rows", [1, 3, 10, 40, 200, 5000])
def test_fresh_samples_are_quiet(drift, rows):
    assert [drift(customers(rows, seed)).drift for seed in range(1, 9)] == [[]] * 8


@pytest.mark.parametrize(
    ("column", "changed", "change", "words"),
    [
        ("spent", pl.col("spent") * 3, "mean", "'spent' averages"),
        ("score", pl.col("score") * 2, "spread", "times the spread"),
        ("score", pl.col("score") / 3, "spread", "has 0.3"),
        ("score", pl.when(pl.col("plan") == "plus").then("score"), "share", "'score' is empty in"),
        ("age", pl.when(pl.col("plan") == "plus").then("age"), "share", "'age' is empty in"),
        ("new", pl.col("new") * 0 + 1, "share", "'new' is 1 in 100% of rows, against"),
        ("plan", pl.lit("basic"), "share", "'plan' is 'basic' in 100%"),
        ("town", pl.col("town").replace("Rome", "Roma"), "share", "'town' is"),
        ("joined", pl.col("joined").dt.offset_by("1y"), "later", "Time has moved on"),
    ],
)
def test_a_changed_column_is_named_alone(drift, column, changed, change, words):
    receipt = drift(customers(3000, 1).with_columns(changed.alias(column)))
    assert [(shift.column, shift.change) for shift in receipt.drift] == [(column, change)]
    assert words in receipt.warnings[-1]


def test_a_table_of_counts_is_not_taken_for_a_sample(tmp_path):
    table = pl.DataFrame({"plan": ["basic", "plus", "plus", "basic"] * 100, "people": [20, 1, 1, 20] * 100})
    model = model_of(table, count="people")
    assert write_predictions(table, model, tmp_path / "out.csv").drift == []
    assert write_predictions(table.drop("people"), model, tmp_path / "out.csv").drift[0].column == "plan"


def test_a_released_model_notices_drift_too(pipcfr):
    folder = Path(__file__).parent / "released/format-1"
    words = ("--model", folder / "pipcfr.pipcfr", "--json")
    assert json.loads(pipcfr("predict", folder / "table.csv", *words).stdout)["drift"] == []
    pl.read_csv(folder / "table.csv").with_columns(pl.col("x1") + 1, region=pl.lit("west")).write_csv("moved.csv")
    result = pipcfr("predict", "moved.csv", *words)
    assert {shift["column"] for shift in json.loads(result.stdout)["drift"]} == {"x1", "region"}
    assert "drifted" in result.stderr
