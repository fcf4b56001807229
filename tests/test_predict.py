"""Scoring, through the Python API and the command."""

import json

import numpy as np
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

import pipcfr_cli
from pipcfr_cli import InputError, Policy, load, predict, train

NUMBERS = ["ite", "ite_low", "ite_high", "y0", "y1"]
ROLES = {"X": ["a", "b"], "T": "t", "Y": "y"}


@pytest.fixture(scope="module")
def new(sample_data):
    return pl.read_csv(sample_data / "new.csv", try_parse_dates=True)


@pytest.fixture(scope="module")
def expected(new, sample_model):
    return predict(new, sample_model)


def trial(rows=1500, seed=0):
    rng = np.random.default_rng(seed)
    a, b, noise = rng.normal(size=(3, rows))
    t = rng.integers(2, size=rows)
    return pl.DataFrame({"a": a, "b": b, "t": t, "y": b + t * (1 + a) + noise})


def test_columns_agree_with_each_other_and_with_the_truth(expected, new, sample_data):
    assert expected.columns == ["customer", *NUMBERS, "caution"]
    assert expected["customer"].equals(new["customer"])
    assert (expected["y1"] - expected["y0"]).equals(expected["ite"])
    assert ((expected["ite_low"] < expected["ite"]) & (expected["ite"] < expected["ite_high"])).all()
    assert np.corrcoef(expected["ite"], pl.read_csv(sample_data / "truth.csv")["tau"])[0, 1] > 0.85


def test_column_order_extra_columns_and_format_change_nothing(expected, new, sample_model, sample_data):
    assert_frame_equal(predict(new[new.columns[::-1]].with_columns(other=1), sample_model), expected)
    assert_frame_equal(predict(sample_data / "test.csv", sample_model), expected)


def test_names_may_be_spelt_otherwise(pipcfr, expected, new, sample_model):
    new.rename(str.upper).write_csv("new.csv")
    pipcfr("predict", "new.csv", "--model", sample_model, "--keep", "region", "--keep", "cust*", "--out", "p.parquet")
    found = pl.read_parquet("p.parquet")
    assert found.columns[:3] == ["CUSTOMER", "REGION", "ite"] and found["ite"].equals(expected["ite"])


def test_a_pandas_frame_is_a_table_too(expected, new, sample_model):
    pytest.importorskip("pandas")
    assert_frame_equal(pl.from_pandas(predict(new.to_pandas(), sample_model)), expected)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_model_trained_on_a_gpu_scores_alike_on_a_cpu(new, sample_data, tmp_path):
    paths = {"out": tmp_path / "model", "scores": tmp_path / "scores.csv"}
    train(sample_data / "train.csv", sample_data / "roles.yaml", device="cuda", **paths)
    assert_frame_equal(*(predict(new, paths["out"], device=device) for device in ("cpu", "cuda")), abs_tol=0.05)


def test_batch_size_changes_nothing(expected, new, sample_model, monkeypatch):
    monkeypatch.setattr("pipcfr_cli.tables.table.BATCH_ROWS", 70)
    monkeypatch.setattr("pipcfr_cli.model.program.FEWEST_CHUNK_ROWS", 32)
    monkeypatch.setattr("pipcfr_cli.model.program.CHUNK_CELLS", {"cpu": 0})
    assert_frame_equal(predict(new, sample_model), expected, abs_tol=1e-3)


def test_a_real_study_is_scored_from_x_alone(shared):
    folder = shared / "data/jobcorps"
    model = train(folder / "jobcorps.parquet", folder / "roles.yaml")
    whole = pl.read_parquet(folder / "jobcorps.parquet")
    assert_frame_equal(predict(whole[model.card.study.roles.X], model), predict(whole, model))
    assert model.summary.rows == len(whole)


def test_a_missing_column_is_named_with_the_nearest(new, sample_model):
    with pytest.raises(InputError, match=r"no column 'region'\. Did you mean 'regoin'"):
        predict(new.rename({"region": "regoin"}), sample_model)


def test_the_wrong_table_gets_one_line(expected, sample_model):
    with pytest.raises(InputError, match=r"^[^\n]*no column 'age', 'days_since_order'.*Its columns are 'customer'"):
        predict(expected, sample_model)


def test_odd_cells_get_finite_predictions_and_a_caution(new, sample_model):
    odd = new.head(5).with_columns(
        region=pl.Series(["Mars", "Moon", "North", "North", "North"]),
        orders_last_year=pl.Series([1, 1, np.inf, np.nan, 2], dtype=pl.Float64),
    )
    with pytest.warns(UserWarning) as caught:
        found = predict(odd, sample_model)
    assert "2 of 5 rows: region has a label not seen" in str(caught[0].message)
    assert np.isfinite(found[NUMBERS].to_numpy()).all()
    assert [reason and reason.split()[0] for reason in found["caution"]] == [
        *["region"] * 2,
        *["orders_last_year"] * 2,
        None,
    ]


@pytest.mark.filterwarnings("ignore:Caution")
def test_poor_overlap_is_marked():
    table = trial(3000).with_columns(t=pl.col("t") * (pl.col("a") < 0.5))
    found = predict(pl.DataFrame({"a": [-1.0, 1.5], "b": [0.0, 0.0]}), train(table, ROLES))
    assert found["caution"].to_list() == [None, "poor overlap"]


@pytest.mark.parametrize("settings", [{}, {"method": "tarnet", "epochs": 15, "members": 1}])
def test_a_yes_or_no_outcome_stays_in_range(settings):
    table = trial().with_columns(y=pl.col("y") > 0.5)
    found = predict(table, train(table, ROLES, **settings))
    assert found["y0"].is_between(0, 1).all() and found["y1"].is_between(0, 1).all()
    assert np.abs(found.select("^ite.*$").to_numpy()).max() <= 1
    assert found["ite"].mean() > 0.1


@pytest.mark.parametrize("unit", [1e6, 1e-6])
def test_predictions_are_in_the_unit_of_y(unit):
    table = trial()
    plain, scaled = (predict(table, train(table.with_columns(pl.col("y") * k), ROLES))[NUMBERS] for k in (1, unit))
    assert_frame_equal(scaled / unit, plain, abs_tol=0.01)


@pytest.mark.filterwarnings("ignore:Training's verdict")
def test_several_arms_each_have_columns_and_the_best_is_recommended():
    rng = np.random.default_rng(0)
    table = trial(3000).with_columns(t=rng.choice(["control", "mail A", "mail B"], 3000), y=rng.normal(0, 0.3, 3000))
    table = table.with_columns(pl.col("y") + (pl.col("t") == "mail A") * pl.col("a") + (pl.col("t") == "mail B"))
    model, rows = train(table, ROLES), pl.DataFrame({"a": [-1.0, 2.0], "b": [0.0, 0.0]})
    found = predict(rows, model, policy=Policy())
    by_arm = [f"{stem}_mail {arm}" for arm in "AB" for stem in ("ite", "ite_low", "ite_high", "y")]
    assert found.columns == ["y0", *by_arm, "caution", "recommended"]
    assert found["recommended"].to_list() == ["mail B", "mail A"]
    costly = predict(rows, model, policy=Policy(cost={"mail A": 0, "mail B": 3}))
    assert costly["recommended"].to_list() == ["control", "mail A"]


def test_a_budget_treats_the_best_rows_across_batches(
    pipcfr, expected, sample_data, sample_model, monkeypatch, tmp_path
):
    monkeypatch.setattr("pipcfr_cli.tables.table.BATCH_ROWS", 130)
    (tmp_path / "scratch").mkdir()
    flags = ["--model", sample_model, "--budget", 0.1, "--keep", "region", "--scratch", "scratch", "--json"]
    receipt = json.loads(pipcfr("predict", sample_data / "new.csv", *flags).stdout)
    found = pl.read_csv("predictions.csv")
    assert receipt["recommended"] == {"no offer": 900, "coupon": 100}
    assert found.columns[:2] == ["customer", "region"] and found["customer"].equals(expected["customer"])
    assert found.filter(recommended="coupon")["ite"].min() >= found.filter(recommended="no offer")["ite"].max()
    assert not list((tmp_path / "scratch").iterdir())


def test_a_target_list_from_an_unproven_ranking_comes_with_a_warning(new, sample_model, recwarn):
    predict(new, sample_model, policy=Policy(budget=0.2))
    assert not recwarn
    table = trial().with_columns(y=pl.col("y") - pl.col("t") * pl.col("a"))
    with pytest.warns(UserWarning, match="was average-only"):
        predict(table, train(table, ROLES), policy=Policy(budget=0.2))


def test_output_follows_the_input_or_the_name(pipcfr, new, expected, sample_model):
    new.write_parquet("new.parquet")
    pipcfr("predict", "new.parquet", "--model", sample_model)
    assert_frame_equal(pl.read_parquet("predictions.parquet"), expected)
    piped = pipcfr("predict", "new.parquet", "--model", sample_model, "--out", "-").stdout
    assert_frame_equal(pl.read_csv(piped.encode()), expected)


def test_an_empty_table_gives_the_columns_and_no_rows(new, expected, sample_model):
    found = predict(new.clear(), sample_model, policy=Policy(budget=0.5))
    assert found.is_empty() and found.columns == [*expected.columns, "recommended"]


def test_a_kept_column_cannot_take_the_name_of_a_prediction(new, sample_model):
    with pytest.raises(InputError, match="two columns named 'y0'"):
        predict(new.with_columns(y0=1), sample_model, keep=["y0"])


def test_a_model_in_memory_and_its_file_agree(new, expected, sample_data, sample_model):
    again = train(sample_data / "train.csv", sample_data / "roles.yaml")
    assert_frame_equal(predict(new, again), expected, check_exact=True)
    assert load(sample_model).summary.to_json() == again.summary.to_json()


def test_every_public_name_can_be_imported():
    assert [getattr(pipcfr_cli, name).__name__ for name in pipcfr_cli.__all__] == pipcfr_cli.__all__


def test_scores_come_from_members_that_did_not_see_the_row(tmp_path):
    """A network that has learnt pure noise by heart shows it in its own predictions, and not in the scores."""
    rng = np.random.default_rng(0)
    table = pl.DataFrame(rng.normal(size=(200, 21)), [*(f"x{k}" for k in range(20)), "y"]).with_row_index("id")
    table = table.with_columns(t=pl.when(pl.col("id") != 7).then(pl.col("id") % 2))
    roles, settings = {"X": ["x*"], "T": "t", "Y": "y", "id": "id"}, {"epochs": 30, "patience": 0, "batch_size": 50}
    model = train(table, roles, scores=tmp_path / "scores.parquet", method="tarnet", **settings)
    scores = pl.read_parquet(tmp_path / "scores.parquet")

    def fit(found):
        return np.corrcoef(np.where(table["t"] == 1, found["y1"], found["y0"]), table["y"])[0, 1]

    assert scores["id"].equals(table["id"]) and scores["ite"].is_finite().all()
    assert fit(scores) < 0.25 < 0.6 < fit(predict(table, model))


def test_scores_cover_every_fold_for_a_method_of_one_member(pipcfr, sample_data):
    flags = ["--schema", sample_data / "roles.yaml", "--method", "pipcfr-paper", "--epochs", 1, "--scores", "s.csv"]
    pipcfr("train", sample_data / "test.csv", *flags)
    assert pl.read_csv("s.csv")["ite"].is_finite().all()
    assert "--members 5" in pipcfr("train", sample_data / "test.csv", *flags, "--members", 2, status=2).stderr
