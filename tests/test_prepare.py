import json
import subprocess
import sys
from pathlib import Path

import pytest

from pipcfr_cli.core.roles import load_roles

MESSY = {
    "anemone_decimal_comma": (20, 107.0338),
    "chimpanzees_semicolon_na": (504, 0.5675),
    "daphnia_dot_missing": (384, 1.0931),
    "electric_r_rownames": (192, 97.1495),
    "exercise_cr": (90, 99.7),
    "fish_tanks_quoted_numbers": (45, 1.2136),
    "mesocosm_units_above_header": (157, 5.289),
    "seedlings_decimal_comma": (24, 22.9667),
    "sleep_bom_trailing_rows": (20, 19.0),
    "wetland_title_and_footer": (24, 10364.625),
}


@pytest.mark.parametrize("name", MESSY)
def test_files_as_their_authors_saved_them(pipcfr, shared, name):
    path = shared / "data" / "messy" / name
    result = json.loads(pipcfr("validate", f"{path}.csv", "--schema", f"{path}.roles.yaml", "--json").stdout)
    assert (result["rows"], round(result["outcome_mean"], 4)) == MESSY[name]


@pytest.mark.parametrize(
    ("name", "counts"), [("star", (6325, 5273, 3303)), ("actg175", (2139, 0, 797)), ("hillstrom", (64000, 0, 0))]
)
def test_every_row_of_a_real_study_is_accounted_for(pipcfr, shared, name, counts):
    folder = shared / "data" / name
    result = json.loads(
        pipcfr("validate", folder / f"{name}.parquet", "--schema", folder / "roles.yaml", "--json").stdout
    )
    missing = sum(arm["without_outcome"] for arm in result["arms"].values())
    assert (result["rows"], result["rows_without_treatment"], missing) == counts


def test_init_gives_a_role_only_to_the_columns_it_is_told_of(pipcfr, sample_data):
    words = ["init", sample_data / "train.csv", "--treatment", "offer", "--outcome", "spend_60d"]
    result = pipcfr(*words, "--pre", "age", "--pre", "region", "--pre", "joined", "--post", "visits_*")
    roles = load_roles("roles.yaml")
    assert (roles.X, roles.S, roles.control) == (["age", "region", "joined"], ["visits_*"], None)
    for shown in ("numbers: 'age'", "labels: 'region'", "dates: 'joined'", "'searches'", "known before treatment"):
        assert shown in result.stdout
    text = Path("roles.yaml").read_text()
    assert "# - searches  # number" in text
    assert "control: LABEL" in pipcfr("validate", sample_data / "train.csv", "--schema", "roles.yaml", status=2).stderr
    Path("roles.yaml").write_text(text.replace("# control: LABEL", "control: no offer"))
    assert "No problems" in pipcfr("validate", sample_data / "train.csv", "--schema", "roles.yaml").stdout
    assert "may hold your edits" in pipcfr(*words, status=2).stderr


def test_init_can_write_roles_that_need_no_edit(pipcfr, sample_data):
    words = ["init", sample_data / "train.csv", "--treatment", "offer", "--outcome", "spend_60d", "--id", "customer"]
    assert "Did you mean 'no offer'" in pipcfr(*words, "--control", "no ofer", status=2).stderr
    assert not pipcfr(*words, "--control", "No Offer").stderr
    assert (load_roles("roles.yaml").control, load_roles("roles.yaml").id) == ("no offer", "customer")


def test_init_writes_odd_names_so_that_they_read_back(pipcfr):
    names = ["no", "a: b", "# of [clicks]", "null", "*star", "{x}", 'say "hi"', "two\nlines", "\x1b[31m"]
    header = ",".join('"{}"'.format(name.replace('"', '""')) for name in [*names, "left\nout", "t", "y"])
    rows = [",".join([str(row)] * (len(names) + 1) + [str(row % 2), str(row)]) for row in range(30)]
    Path("data.csv").write_text("\n".join([header, *rows]))
    result = pipcfr("init", "data.csv", "--treatment", "t", "--outcome", "y", *(f"--pre={name}" for name in names))
    assert (load_roles("roles.yaml").X, load_roles("roles.yaml").control) == (names, "0")
    assert "\x1b" not in result.stdout + pipcfr("validate", "data.csv", "--schema", "roles.yaml").stdout


def test_validate_shows_sizes_beside_all_the_problems(pipcfr):
    rows = [f"{'old' if row == 4 else row},{'' if row < 3 else row},{row % 2},{row}" for row in range(30)]
    Path("data.csv").write_text("\n".join(["age,spend,t,y", *rows]))
    Path("roles.yaml").write_text("X: [age, spend, regoin]\nT: t\nY: y")
    result = pipcfr("validate", "data.csv", "--schema", "roles.yaml", status=2)
    assert "'1': 15 rows" in result.stdout
    assert "'spend' 3" in result.stdout
    assert "line 6" in result.stderr
    assert "'regoin'" in result.stderr


def test_neither_command_imports_torch(sample_data, tmp_path):
    script = """
import sys
from pipcfr_cli.cli import app
data, roles = sys.argv[1:]
app(["init", data, "--treatment", "offer", "--outcome", "spend_60d"], standalone_mode=False)
app(["validate", data, "--schema", roles], standalone_mode=False)
print("torch" in sys.modules)
"""
    words = [sys.executable, "-c", script, sample_data / "train.csv", sample_data / "roles.yaml"]
    output = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert output.split()[-4:] == ["No", "problems", "found.", "False"]
