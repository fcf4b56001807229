"""The ONNX file gives the product's own results in plain onnxruntime."""

import json
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from built import model_of

from pipcfr_cli import explain, export, load, predict, train
from pipcfr_cli.core import CATALOGUE

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RELEASED = Path(__file__).parent / "released"


def run(path, table):
    onnx.checker.check_model(path, full_check=True)
    session, feed = onnxruntime.InferenceSession(path), {}
    for wanted in session.get_inputs():
        column = table[wanted.name]
        if wanted.type == "tensor(string)":
            feed[wanted.name] = column.cast(pl.String).fill_null("").to_numpy()
        else:
            column = column.dt.epoch("ms") / 1000 if column.dtype.is_temporal() else column
            feed[wanted.name] = column.cast(pl.Float64).to_numpy()
    return pl.DataFrame(dict(zip([each.name for each in session.get_outputs()], session.run(None, feed), strict=True)))


@pytest.fixture
def agree(tmp_path):
    def check(model, table, **options):
        export(model, tmp_path / "model.onnx", **options)
        found, expected = (
            run(tmp_path / "model.onnx", table),
            predict(table, model, **options).select(pl.selectors.float()),
        )
        assert found.columns == expected.columns
        margin = 1e-4 * load(model).card.study.outcome.scale
        assert table.filter((abs(found.to_numpy() - expected.to_numpy()) > margin).any(1)).rows() == []
        assert np.isfinite(found.to_numpy()).all()

    return check


@pytest.mark.parametrize("model", sorted(RELEASED.glob("*/*.pipcfr")), ids=lambda path: path.stem)
def test_released_models(agree, model):
    agree(model, pl.read_csv(model.with_name("table.csv")))


@pytest.mark.parametrize("rows", [1000, 1, 0])
def test_the_default_model(agree, sample_data, sample_model, rows):
    agree(sample_model, pl.read_csv(sample_data / "new.csv", try_parse_dates=True).head(rows))


@pytest.mark.parametrize("method", [name for name, entry in CATALOGUE.items() if entry.saves])
def test_every_method(agree, method):
    table = pl.read_csv(RELEASED / "format-1/table.csv", n_rows=300).with_columns(pl.col("y") > 0)
    agree(train(table, RELEASED / "format-1/roles.yaml", method=method, epochs=1, members=1), table)


def test_chosen_doses_and_uptake(agree):
    random = np.random.default_rng(0)
    x, dose, offered = random.normal(size=600), random.uniform(size=600), random.integers(2, size=600)
    took = offered * (random.random(600) < 0.7)
    table = pl.DataFrame(
        {"x": x, "dose": dose, "offered": offered, "took": took, "y": (dose + took) * x + np.sin(9 * x)}
    )
    dosed = train(table, {"X": "x", "T": "dose", "Y": "y", "dose": True})
    agree(dosed, table, doses=[0.3, "0.70"])
    parts = explain(table, dosed, doses=[0.3])
    assert (parts["base_0.3"] + parts["x_0.3"]).to_numpy() == pytest.approx(
        predict(table, dosed, doses=[0.3])["ite_0.3"]
    )
    agree(train(table, {"X": "x", "T": "offered", "Y": "y", "uptake": "took"}), table)


def test_odd_labels_in_any_spelling(agree):
    labels = [
        "O'Hara",
        'say "a"',
        "Zürich",
        "Straße",
        "東京",
        "a.b*(c)",
        "x\\y",
        "two words",
        "1",
        "2.5",
        "Inc.",
        "Ωμέγα",
    ]
    others = [
        " o'HARA\t",
        "ZÜRICH",
        "Zu\u0308rich",
        "STRASSE",
        "TWO \u00a0 Words",
        "ｔｗｏ words",
        "1.0",
        "Yes",
        "2,50",
        "inc",
    ]
    others += [
        "ΩΜΈΓΑ",
        "twowords",
        "aXb*(c)",
        "1,000",
        "2,500",
        "10",
        "new",
        "",
        " ",
        "N/A",
        "NULL",
        ".",
        None,
        "2024-03-01 00:00:00",
    ]
    labels += ["two\nlines", "é" * 500]
    for known in ([*labels, "2024-03-01"], [*labels, None]):
        for scarce in ([], ["once"]):
            agree(model_of(pl.DataFrame({"a b/é": known * 6 + scarce})), pl.DataFrame({"a b/é": labels + others}))
    agree(model_of(pl.DataFrame({"f": list("YNN") * 9})), pl.DataFrame({"f": ["y", "true", "No", "F", "1", "maybe"]}))


def test_rare_labels_are_told_from_unseen_ones_by_their_checksums(agree):
    rare = [*(f"Shop {k}" for k in range(30)), "Ünï", "z" * 40, "zz  top", "zed.", "7.50"]
    model = model_of(pl.DataFrame({"shop": [f"a{k}" for k in range(100)] * 6 + rare * 5}))
    assert len(model.card.study.x.columns[0].rare) == len(rare)
    agree(model, pl.DataFrame({"shop": [*rare, "A7", " SHOP 3 ", "Shop 30", "Shop3", "never~seen", "q" * 32, None]}))


def test_numbers_flags_dates_and_what_is_derived_from_them(agree):
    random, rows = np.random.default_rng(0), 1500
    price = random.normal(1000, 300, rows)
    table = pl.DataFrame(
        {
            "price": price,
            "paid": price - random.exponential(size=rows),
            "when": [datetime(1968, 1, 1) + timedelta(seconds=int(s)) for s in random.integers(2e8, size=rows)],
            "flag": random.random(rows) < 0.3,
            "holes": [1.5, None, 2.5, 9.0, None] * 300,
            "one": [7, None] * 750,
            "same": 1,
        }
    )
    model = model_of(table)
    derived = {part.kind for column in model.card.study.x.columns for part in column.derived}
    assert derived == {"weekday", "month", "clock", "gap"}
    far = table.head(20).with_columns(pl.col("price") * 1e30, paid=-np.inf, when=pl.col("when").dt.offset_by("432y"))
    agree(model, pl.concat([table, far, table.clear(2)]))


def test_a_model_with_no_x_has_no_input_and_one_row(tmp_path, agree):
    table = pl.read_csv(RELEASED / "format-1/table.csv", n_rows=200).with_columns(same=1)
    model = train(table, {"X": [], "T": "t", "Y": "y"})
    assert export(model, tmp_path / "none.onnx").inputs == {}
    assert run(tmp_path / "none.onnx", table)["ite"].to_list() == pytest.approx([predict(table, model)["ite"][0]])
    agree(train(table, {"X": ["same"], "T": "t", "Y": "y"}), table)


def test_the_command_lists_the_inputs_and_renames_an_output_that_one_of_them_hides(pipcfr):
    table = pl.DataFrame({"y0": np.arange(50.0), "_0": list("ab") * 25})
    model_of(table).save("model.pipcfr")
    written = json.loads(pipcfr("export", "--out", "m.onnx", "--json").stdout)
    assert written["inputs"]["_0"].startswith("string") and "'y0_'" in written["warnings"][0]
    assert run("m.onnx", table).columns == written["outputs"] == ["ite", "y0_", "y1"]
    assert ".onnx" in pipcfr("export", "--out", "model.pipcfr", status=2).stderr
