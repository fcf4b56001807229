"""Contributions of the columns of X to each row's effect."""

import json
from itertools import permutations
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from built import model_of

from pipcfr_cli import InputError, explain, explain_row, predict
from pipcfr_cli.model.population import stand_in_rows
from pipcfr_cli.model.shapley import coalitions
from pipcfr_cli.tables import open_table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RELEASED = Path(__file__).parent / "released"


def normals(columns, rows=400):
    return pl.DataFrame(np.random.default_rng(0).normal(size=(rows, columns)), [f"x{k}" for k in range(columns)])


def by_brute_force(model, table):
    """[rows, columns]: every order of the columns, from the typical row, less the mean over the stand-in rows."""
    study = model.card.study
    population, slices = stand_in_rows(study.x), list(study.x.slices.values())

    def effect(x):
        return np.diff(study.outcome.predicted(model.program(x)["outcomes"]), axis=0)[0]

    def shapley(x):
        orders, found = list(permutations(range(len(slices)))), np.zeros((x.shape[1], len(slices)))
        for order in orders:
            mixed = population.mean(1, keepdims=True).repeat(x.shape[1], 1)
            for column in order:
                found[:, column] -= effect(mixed)
                mixed[slices[column]] = x[slices[column]]
                found[:, column] += effect(mixed)
        return found / len(orders)

    (batch,) = open_table(table).batches(table.columns)
    return shapley(study.x.encode(batch).values.T) - shapley(population).mean(0)


def test_few_columns_get_exact_shapley_values_and_a_label_moves_as_one():
    table = normals(3).with_columns(z=pl.Series(list("abcd") * 100))
    model = model_of(table, lambda x: (x[:1] * x[1:2] + x[4:5]).tanh() * x[2:3].abs() + x[5:6] * x[:1])
    assert explain(table, model).drop("base").to_numpy() == pytest.approx(by_brute_force(model, table), abs=1e-4)


def test_paired_orders_are_exact_where_columns_act_in_pairs():
    table = normals(6, 100)
    model = model_of(table, lambda x: (x[:3] * x[3:].abs()).sum(0)[None] + x[:1] * x[1:2])
    assert len(coalitions(6)[0]) < 2**6
    assert explain(table, model).drop("base").to_numpy() == pytest.approx(by_brute_force(model, table), abs=1e-4)


def test_a_column_that_matters_only_in_rare_rows_gets_its_due_there():
    table = normals(3)
    model = model_of(table, lambda x: x[:1] + (x[1:2] - 3).relu() * (x[2:3] - 3).relu())
    rare = pl.DataFrame({"x0": [0.0], "x1": [5.0], "x2": [5.0]})
    found = explain(rare, model).drop("base").to_numpy()
    assert found == pytest.approx(by_brute_force(model, rare), abs=1e-4) and found[0, 1] > 1


def test_slight_columns_are_nearly_exact_and_unused_ones_get_nothing():
    table = normals(4).with_columns(same=1)
    model = model_of(table, lambda x: x[:1] + 0.004 * x[1:2] + 0 * x[2:3])
    found = explain(table, model)
    assert found.select("same", "x2", "x3").to_numpy().tolist() == [[0, 0, 0]] * len(table)
    assert found["x1"].to_numpy() == pytest.approx(by_brute_force(model, table)[:, 2], abs=1e-4)
    assert found["x1"].abs().max() > 0.005


def test_the_base_is_the_average_effect_even_where_the_typical_row_is_unusual():
    table = pl.DataFrame({"spent": np.random.default_rng(0).exponential(size=3000), "new": [True, False, None] * 1000})
    model = model_of(table, lambda x: x[2:].abs() + x[:1] * 2 + x[1:2])
    found = explain(table, model)
    assert found["base"].to_numpy() == pytest.approx(predict(table, model)["ite"].mean(), abs=0.02)


def test_each_arm_adds_up_after_outcomes_are_held_to_their_range():
    table = normals(7).rename({"x6": "base"})
    model = model_of(table, lambda x: 2 * x.sum(0)[None], lambda x: x[1:2] * x[2:3] * x[3:4], y=np.arange(400) % 2)
    found, predicted = explain(table, model), predict(table, model)
    assert predicted["y_1"].max() == 1 and found.columns[:3] == ["base_1", "base_1_", "x0_1"]
    for arm, columns in (("1", found.columns[:8]), ("2", found.columns[8:])):
        assert found[columns].sum_horizontal().to_numpy() == pytest.approx(predicted[f"ite_{arm}"], abs=1e-12)


@pytest.mark.parametrize("model", sorted(RELEASED.glob("*/*.pipcfr")), ids=lambda path: path.stem)
def test_released_models_are_explained(model):
    table = pl.read_csv(model.with_name("table.csv"), n_rows=50)
    effects = predict(table, model).select(pl.col(r"^ite(_[\d.]+)?$")).sum_horizontal()
    assert explain(table, model).sum_horizontal().to_numpy() == pytest.approx(effects, abs=1e-9)


def test_a_row_does_not_depend_on_the_others(sample_data, sample_model):
    table = pl.read_csv(sample_data / "new.csv")
    whole = explain(table, sample_model).drop("customer").to_numpy()
    for rows in (slice(None, None, -7), slice(5, 6), slice(0)):
        assert explain(table[rows], sample_model).drop("customer").to_numpy() == pytest.approx(whole[rows], abs=1e-3)


def test_with_no_x_the_base_is_all():
    table = normals(1)
    model = model_of(table, lambda x: 2.0, X=[])
    assert explain(table, model).to_dict(as_series=False) == {"base": predict(table, model)["ite"].to_list()}


def test_the_command_writes_a_table_or_tells_a_story(pipcfr, sample_data, sample_model):
    words = ("explain", sample_data / "new.csv", "--model", sample_model)
    assert json.loads(pipcfr(*words, "--keep", "age", "--json").stdout)["rows"] == 1000
    written = pl.read_csv("explanations.csv")
    assert written.columns[:4] == ["customer", "age_", "base", "age"]
    story = pipcfr(*words, "--id", "C000010").stdout
    assert "For customer C000010, 'coupon' in place of 'no offer'" in story and "orders_last_year is 3, which" in story
    (arm,) = json.loads(pipcfr(*words, "--id", "C000010", "--json").stdout)["arms"].values()
    assert all(each["contribution"] == pytest.approx(written[1, each["column"]], abs=1e-3) for each in arm["reasons"])
    assert "No row" in pipcfr(*words, "--id", "nobody", status=2).stderr
    assert "writes no file" in pipcfr(*words, "--id", "C000010", "--out", "a.csv", status=2).stderr


def test_without_an_id_a_row_is_known_by_its_number():
    table = pl.DataFrame({"town": ["Oslo", None, "Rome", "Oslo"] * 20})
    model = model_of(table)
    assert "town is empty" in str(explain_row(table, model, 2)) and "town is Rome" in str(explain_row(table, model, 3))
    with pytest.raises(InputError, match="counted from 1"):
        explain_row(table, model, 0)
