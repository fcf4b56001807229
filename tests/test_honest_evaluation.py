"""`evaluate` does not flatter a model, nor claim a correction that the table cannot support."""

import numpy as np
import polars as pl
import pytest

from pipcfr_cli import InputError, evaluate, train

ROLES = {"X": ["a"], "T": "t", "S": ["early", "noise"], "Y": "y"}


def trial(seed, lost=None, rows=3000):
    rng = np.random.default_rng(seed)
    (a, mood, noise), t = rng.normal(size=(3, rows)), rng.integers(2, size=rows)
    table = pl.DataFrame({"a": a, "t": t, "early": a + mood, "noise": noise, "y": a + 2 * t + 1.5 * mood})
    chance = {None: 0, "by S": 0.1 + 0.6 * t * (mood > 0), "by X": 0.1 + 0.6 * (a > 0)}[lost]
    return table.with_columns(y=pl.when(pl.Series(rng.random(rows) >= chance)).then("y"))


def test_missing_outcomes_need_the_columns_that_showed_who_is_missing():
    model, new = train(trial(0, "by S"), ROLES), trial(1, "by S")
    with pytest.raises(InputError, match="lacks 'early', which training used"):
        evaluate(new.drop("early", "noise"), model)
    for table in (new.drop("noise"), trial(1).drop("early", "noise")):
        assert evaluate(table, model).arms["1"].ate.estimate == pytest.approx(2, abs=0.2)


def test_missing_outcomes_need_no_s_where_x_explained_them():
    result = evaluate(trial(1, "by X").drop("early", "noise"), train(trial(0, "by X"), ROLES))
    assert result.arms["1"].ate.estimate == pytest.approx(2, abs=0.25) and "lacks 'early'" in result.warnings[0]


@pytest.mark.parametrize("coarse", [False, True])
def test_rows_shared_with_training_are_noticed_and_like_ones_are_not(tmp_path, coarse):
    old, new = (trial(seed).with_columns(pl.col("a", "y").round(0 if coarse else 6)) for seed in (0, 1))
    train(old, ROLES | {"S": []}, tmp_path / "model")

    def remarks(table):
        table.write_csv(tmp_path / "table.csv")
        return [text for text in evaluate(tmp_path / "table.csv", tmp_path / "model").warnings if "trained on" in text]

    assert not remarks(new) and remarks(old.reverse())[0].startswith("These are the rows")
    assert coarse or remarks(pl.concat([old[:900], new[900:]]))[0].startswith("About 30% of these rows")
