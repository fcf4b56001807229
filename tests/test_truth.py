"""`evaluate` with true effects, and on the training rows."""

import json

import numpy as np
import polars as pl
import pytest

from pipcfr_cli import InputError, evaluate, load, predict, train


@pytest.fixture(scope="module")
def study(sample_data, sample_model):
    new, truth = pl.read_csv(sample_data / "new.csv"), pl.read_csv(sample_data / "truth.csv")
    return new, truth, load(sample_model)


def test_errors_are_those_of_the_predictions(pipcfr, study, sample_data, sample_model):
    new, truth, model = study
    found, tau = predict(new, model), truth["tau"]
    expected = {
        "pehe": np.sqrt(((found["ite"] - tau) ** 2).mean()),
        "ate_error": abs((found["ite"] - tau).mean()),
        "coverage": ((found["ite_low"] <= tau) & (tau <= found["ite_high"])).mean(),
    }
    flags = ["--model", sample_model, "--truth", sample_data / "truth.csv", "--json"]
    alone = json.loads(pipcfr("evaluate", sample_data / "new.csv", *flags).stdout)
    whole = json.loads(pipcfr("evaluate", sample_data / "test.csv", *flags).stdout)
    assert alone["rows"] == whole["rows"] == len(new)
    assert alone["arms"]["coupon"] == pytest.approx(expected)
    assert {name: whole["arms"]["coupon"][name] for name in expected} == pytest.approx(expected)
    assert {"ate", "verdict", "autoc", "qini"} < set(whole["arms"]["coupon"])


def test_every_form_of_truth_agrees(study, monkeypatch):
    new, truth, model = study
    expected = evaluate(new.with_columns(effect=truth["tau"]), model, truth="effect").arms["coupon"].pehe
    monkeypatch.setattr("pipcfr_cli.api.truth.JOIN_ROWS", 150)
    monkeypatch.setattr("pipcfr_cli.tables.table.BATCH_ROWS", 300)
    shuffled = truth.sample(fraction=1, shuffle=True, seed=0)
    for form in (
        shuffled["customer", "tau"],
        shuffled["customer", "mu0", "mu1"],
        shuffled.select("customer", y0="mu0", y1="mu1"),
    ):
        assert evaluate(new, model, truth=form).arms["coupon"].pehe == pytest.approx(expected)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda truth: truth[1:], "'C000005', and the data frame does not"),
        (lambda truth: pl.concat([truth, truth[:1].with_columns(customer=pl.lit("new"))]), "'new', and"),
        (lambda truth: pl.concat([truth, truth[:1]]), "'C000005' more than once"),
        (lambda truth: truth.drop("customer"), "no column 'customer'"),
        (lambda truth: truth["customer", "mu0"], "has no true effects"),
        (lambda truth: truth.with_columns(pl.col("tau").shift()), "row 1: column 'tau' holds nothing"),
        (lambda truth: "regoin", "neither a file nor a column"),
    ],
)
def test_truth_that_does_not_pair_up_is_refused(study, spoil, message):
    new, truth, model = study
    with pytest.raises(InputError, match=message):
        evaluate(new, model, truth=spoil(truth))


def test_without_an_id_rows_pair_by_order(study, sample_data):
    new, truth, _ = study
    roles = {"X": ["has_app", "orders_last_year"], "T": "offer", "Y": "spend_60d", "control": "no offer"}
    model = train(sample_data / "train.csv", roles)
    in_order, reversed_ = (evaluate(new, model, truth=rows).arms["coupon"].pehe for rows in (truth, truth.reverse()))
    assert in_order < 0.8 * reversed_
    with pytest.raises(InputError, match="1,000 rows and the data frame 999"):
        evaluate(new, model, truth=truth[1:])


def test_true_effects_serve_where_t_and_y_cannot(study, sample_data):
    _, truth, model = study
    treated = pl.read_csv(sample_data / "test.csv").with_columns(truth["tau"]).filter(offer="coupon")
    result = evaluate(treated, model, truth="tau")
    assert result.arms["coupon"].pehe < 6 and result.arms["coupon"].ate is None
    assert "only one value" in result.warnings[0]


def test_x_alone_needs_a_truth(study):
    new, _, model = study
    with pytest.raises(InputError, match="needs T and Y, or --truth"):
        evaluate(new, model)


def test_the_training_rows_are_recognised_in_any_order(study, sample_data):
    model = study[2]
    assert "trained on" in evaluate(pl.read_csv(sample_data / "train.csv").reverse(), model).warnings[0]
    assert not any("trained on" in warning for warning in evaluate(sample_data / "test.csv", model).warnings)


def test_unseen_labels_are_reported(study, sample_data):
    moved = pl.read_csv(sample_data / "test.csv").with_columns(region=pl.lit("Mars"))
    assert any("1,000 of 1,000 rows: region has a label" in warning for warning in evaluate(moved, study[2]).warnings)
