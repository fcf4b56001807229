"""Workbooks, the files of Stata, SPSS and SAS, and Delta tables."""

import datetime as dt
from pathlib import Path

import numpy as np
import polars as pl
import pyreadstat
import pytest
import xlsxwriter
from deltalake import DeltaTable, write_deltalake
from polars.testing import assert_frame_equal

from pipcfr_cli import CsvOptions, InputError, predict, train
from pipcfr_cli.core.roles import load_roles
from pipcfr_cli.encoding import survey
from pipcfr_cli.tables import open_table

ROWS = 300
ROLES = {"X": ["age", "region", "joined", "member"], "T": "offer", "S": ["visits"], "Y": "spend", "id": "id"}
LABELS = {"region": {1: "North", 2: "Süd", 3: "East"}, "offer": {0: "control", 1: "coupon"}}


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    age, offer, visits = rng.normal(40, 10, ROWS).round(3), rng.integers(2, size=ROWS), rng.poisson(3, ROWS)
    columns = {
        "id": range(1000, 1000 + ROWS),
        "age": pl.Series(age).scatter([3, 7], None),
        "region": rng.choice(list(LABELS["region"].values()), ROWS),
        "joined": np.datetime64("2022-01-01") + rng.integers(700, size=ROWS),
        "member": rng.integers(2, size=ROWS),
        "offer": np.where(offer, "coupon", "control"),
        "visits": visits,
        "spend": (visits + offer * age / 10 + rng.normal(size=ROWS)).round(2),
    }
    return pl.DataFrame(columns)


def write_book(path, sheets, hidden=()):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yy", "nan_inf_to_errors": True}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
            if name in hidden:
                sheet.hide()
    return path


def write_titled_book(frame, path):
    rows = [["Campaign, spring"], [], frame.columns, *frame.rows(), [], ["Source: the till"]]
    below_a_margin = [[None, *row] for row in rows]
    write_book(path, {"Read me": [["column", "meaning"], ["age", "in years"]], "Data": below_a_margin})


def coded(frame):
    codes = {name: {label: code for code, label in labels.items()} for name, labels in LABELS.items()}
    return frame.with_columns(pl.col(name).replace_strict(codes[name]) for name in codes)


def write_delta(frame, path):
    write_deltalake(path, frame.reverse()[:100])
    write_deltalake(path, frame, mode="overwrite")


WRITERS = {
    "data.csv": pl.DataFrame.write_csv,
    "data.xlsx": write_titled_book,
    "data.dta": lambda frame, path: pyreadstat.write_dta(coded(frame), path, variable_value_labels=LABELS),
    "data.sav": lambda frame, path: pyreadstat.write_sav(
        coded(frame).fill_null(-9), path, variable_value_labels=LABELS, missing_ranges={"age": [-9]}
    ),
    "data.xpt": pyreadstat.write_xport,
    "delta": write_delta,
}


@pytest.fixture(scope="module")
def from_parquet(frame, tmp_path_factory):
    path = tmp_path_factory.mktemp("parquet") / "data.parquet"
    frame.write_parquet(path)
    return predict(path, train(path, ROLES))


@pytest.mark.filterwarnings("ignore:Left out the notes")
@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_predictions(frame, from_parquet, tmp_path, monkeypatch, name):
    monkeypatch.setattr("pipcfr_cli.tables.stat_file.CHUNK_CELLS", 1000)
    WRITERS[name](frame, tmp_path / name)
    found = predict(tmp_path / name, train(tmp_path / name, ROLES))
    assert_frame_equal(found.cast({"id": pl.Int64}), from_parquet, abs_tol=1e-6)
    assert found["ite"].std() > 0.3 and str(found["id"][0]) == "1000"


@pytest.mark.parametrize(("name", "extra"), [("data.xlsx", "excel"), ("data.dta", "stats"), ("delta", "delta")])
def test_a_missing_library_is_named_by_its_extra(frame, tmp_path, monkeypatch, name, extra):
    WRITERS[name](frame, tmp_path / name)
    monkeypatch.setattr("pipcfr_cli.core.extras.find_spec", lambda package: None)
    with pytest.raises(InputError, match=rf'pip install "\.\[{extra}\]"'):
        open_table(tmp_path / name)


@pytest.mark.parametrize("name", ["data.xlsx", "data.dta", "data.sav", "delta"])
def test_a_file_that_was_cut_short_is_refused(frame, tmp_path, name):
    WRITERS[name](frame, tmp_path / name)
    for path in tmp_path.glob("delta/*.parquet") if name == "delta" else [tmp_path / name]:
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match="Cannot read"):
        list(open_table(tmp_path / name).batches(["age"]))


def numbers(path, name, **options):
    (batch,) = open_table(path, [name], CsvOptions(**options)).batches([name])
    return batch.numbers([name])[0]


def test_a_sheet_is_chosen_by_its_columns_or_by_name(pipcfr, frame):
    halves = {"May": [frame.columns, *frame[:100].rows()], "June": [frame.columns, *frame[100:].rows()]}
    Path("roles.yaml").write_text("X: [age]\nT: offer\nY: spend")
    command = ["validate", write_book("book.xlsx", halves | {"Empty": []}), "--schema", "roles.yaml", "--threads", 1]
    assert "'May', 'June'. Name one with --sheet" in pipcfr(*command, status=2).stderr
    assert "200 rows" in pipcfr(*command, "--sheet", "june").stdout
    assert "Did you mean 'June'" in pipcfr(*command, "--sheet", "Jun", status=2).stderr
    write_book("book.xlsx", halves, hidden=["June"])
    assert "100 rows" in pipcfr(*command).stdout


def test_cells_of_a_sheet(tmp_path):
    rows = [["a", "b", "at", "bad"], [1.234, "1,5", dt.datetime(1970, 1, 2, 12), "two\nlines"], [2, "2,25", None, 1]]
    path = write_book(tmp_path / "a.xlsx", {"Data": rows})
    for options in ({}, {"decimal": ","}):
        assert [numbers(path, name, **options).tolist() for name in "ab"] == [[1.234, 2], [1.5, 2.25]]
    np.testing.assert_array_equal(next(open_table(path).batches(["at"])).dates("at"), [1.5, np.nan])
    write_book(path, {"Data": [*rows, [np.inf, 1, None, 1]]})
    with pytest.raises(InputError, match=r"sheet 'Data', row 4: column 'a' holds '#DIV/0!'"):
        numbers(path, "a")


@pytest.mark.parametrize(
    ("values", "labels", "kind", "expected"),
    [
        ([1, 2, 9], {1: "Yes", 2: "No", 9: "Refused"}, "label", [1, 0, np.nan]),
        ([1, 2, 3], {1: "Poor", 2: "Fair", 3: "Good"}, "label", [1, 2, 3]),
        ([1, 2, 3], {1: "Poor", 3: "Good"}, "number", [1, 2, 3]),
        ([30, 90, 99], {90: "90 or older", 99: "Don't know"}, "number", [30, 90, np.nan]),
        ([1, 2, 3], {1: "10", 2: "20", 3: "50"}, "label", [10, 20, 50]),
        ([1, 2, "a"], {"a": "Moved away"}, "number", [1, 2, np.nan]),
    ],
)
def test_value_labels_and_missing_codes(frame, tmp_path, values, labels, kind, expected):
    source, path = frame.select("offer", "spend").to_pandas(), tmp_path / "a.dta"
    source["a"] = values * (ROWS // 3)
    codes = {"a": ["a"]} if "a" in values else None
    pyreadstat.write_dta(source, path, variable_value_labels={"a": labels}, missing_user_values=codes)
    np.testing.assert_array_equal(numbers(path, "a")[:3], expected)
    assert survey(open_table(path), load_roles({"X": "a", "T": "offer", "Y": "spend"})).x.columns[0].kind == kind
    outcome = survey(open_table(path), load_roles({"X": [], "T": "offer", "Y": "a"})).outcome
    assert outcome.mean == pytest.approx(np.nanmean(expected))


def test_a_delta_table_gives_its_current_rows(tmp_path):
    folder = tmp_path / "my table"
    write_deltalake(folder, pl.DataFrame({"n": [1, 2, 3], "side": ["a/b", "a/b", "c"]}), partition_by=["side"])
    write_deltalake(folder, pl.DataFrame({"n": [4], "side": ["c"], "z": [0.5]}), mode="append", schema_mode="merge")
    DeltaTable(folder).delete("n = 2")
    source = open_table(folder)
    DeltaTable(folder).delete("n = 1")  # too late for a table that is open
    found = pl.concat(batch.frame(["n", "side", "z"]) for batch in source.batches(["z", "n", "side"]))
    assert found.sort("n").rows() == [(1, "a/b", None), (3, "c", None), (4, "c", 0.5)]
    for around_it in (folder / "*/*.parquet", folder / "side=c", tmp_path):
        with pytest.raises(InputError, match="is a Delta table"):
            open_table(around_it)
