"""Any table is either refused with a message, or gives finite predictions and a summary."""

import json

import numpy as np
import polars as pl
import pytest

from pipcfr_cli import InputError, Policy, evaluate, predict, train

pytestmark = pytest.mark.filterwarnings("ignore:Caution", "ignore:There are", "ignore:Training's verdict")

SEEDS = range(24)


def column(rng, rows):
    normal = rng.normal(size=rows)
    kinds = [
        normal,
        normal * 10.0 ** rng.integers(-12, 13),
        normal + 1e12,
        np.exp(8 * normal),
        np.where(rng.random(rows) < 0.1, np.inf, normal),
        np.zeros(rows),
        (np.arange(rows) == 3).astype(int),
        normal > 1,
        rng.poisson(0.3, rows) * 19.99,
        rng.choice(["a", "b", "=1+1", "[red]"], rows),
        np.char.add("label", np.arange(rows).astype(str)),
        np.datetime64("2024-01-01") + rng.integers(0, 900, rows),
    ]
    series = pl.Series(kinds[rng.integers(len(kinds))])
    return series.scatter(np.flatnonzero(rng.random(rows) < rng.choice([0, 0, 0.3, 0.95])), None)


def study(rng):
    rows, arms = rng.choice([24, 60, 400]), rng.integers(2, 4)
    x, s = ([f"{role}{index}" for index in range(rng.integers(5))] for role in "xs")
    t = rng.choice(arms, rows, p=rng.dirichlet(np.full(arms, 2)))
    outcomes = [
        rng.normal(size=rows),
        rng.random(rows) < 0.1,
        t,
        rng.poisson(0.2, rows) * 1e7,
        np.exp(5 * rng.normal(size=rows)),
    ]
    y = pl.Series(outcomes[rng.integers(len(outcomes))])
    table = pl.DataFrame({name: column(rng, rows) for name in x + s} | {"t": t, "y": y})
    table = table.with_columns(
        y=pl.when(pl.Series(rng.random(rows) >= rng.choice([0, 0, 0.4]))).then("y"),
        w=rng.exponential(size=rows) ** 3,
        store=rng.integers(8, size=rows),
    )
    extras = [{}, {}, {"weight": "w"}, {"cluster": "store"}][rng.integers(4)]
    return table, {"X": x, "S": s, "T": "t", "Y": "y", "control": 0, **extras}


def check(seed):
    """Whether the table was accepted."""
    rng = np.random.default_rng(seed)
    table, roles = study(rng)
    try:
        model = train(table, roles, **({"method": "pipcfr-paper", "epochs": 2} if seed % 3 == 2 else {}))
    except InputError:
        return False
    shuffled = table.with_columns(pl.col(roles["X"]).shuffle(seed).shift())
    found = predict(shuffled, model, policy=Policy(budget=0.3))
    assert len(found) == len(table) and np.isfinite(found.drop("caution", "recommended").to_numpy()).all(), seed
    for summary in (model.summary, evaluate(table, model, policy=Policy(), matched="knn")):
        json.dumps(summary.to_json(), allow_nan=False)
    return True


def test_accepted_tables_give_finite_predictions():
    assert sum(map(check, SEEDS)) > len(SEEDS) / 2
