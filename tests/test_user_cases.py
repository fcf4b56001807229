"""Studies that other tools stumble on, from the table to the predictions."""

import numpy as np
import polars as pl
import pytest

from pipcfr_cli import predict, train
from pipcfr_cli.core.roles import load_roles

ROLES = {"X": ["a", "b"], "T": "t", "Y": "y"}


def test_one_row_in_500_converts():
    rng, rows = np.random.default_rng(0), 60_000
    a, b, t = rng.integers(2, size=(3, rows))
    table = pl.DataFrame({"a": a, "b": b, "t": t, "y": rng.random(rows) < 0.001 + 0.004 * a * t})
    found = predict(pl.DataFrame({"a": [0, 1], "b": 0}), train(table, ROLES))
    assert found["ite"].to_list() == pytest.approx([0, 0.004], abs=0.0015)
    assert found["y0"].min() >= 0


def test_a_rare_treatment_gets_wider_intervals_that_hold_the_truth():
    rng, rows = np.random.default_rng(0), 3000
    (a, b, noise), widths = rng.normal(size=(3, rows)), []
    for share in (0.5, 0.03):
        t = rng.random(rows) < share
        table = pl.DataFrame({"a": a, "b": b, "t": t, "y": b + t * (1 + a) + noise})
        found = predict(table, train(table, ROLES))
        assert pl.Series(1 + a).is_between(found["ite_low"], found["ite_high"]).mean() > 0.85
        widths.append((found["ite_high"] - found["ite_low"]).mean())
    assert widths[1] > 2 * widths[0]


def test_the_womens_email_works_mostly_on_past_buyers_of_womens_goods(shared):
    path = shared / "data/hillstrom/hillstrom.parquet"
    roles = load_roles(path.with_name("roles.yaml")).model_copy(update={"Y": "visit", "S": []})
    found = predict(path, train(path, roles), keep=["womens"])
    means = found.group_by("womens").agg(pl.mean("ite_Womens E-Mail")).sort("womens")
    assert means["ite_Womens E-Mail"].to_list() == pytest.approx([0.01, 0.07], abs=0.01)
