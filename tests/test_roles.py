import json
from pathlib import Path

import pytest

from pipcfr_cli.core.errors import InputError
from pipcfr_cli.core.names import Header
from pipcfr_cli.core.roles import Roles, load_roles

HEADER = Header(["id", "Age ", "week10", "week2", "Spend [USD]", "visits", "t", "y", "store"], "data.csv")


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "roles.yaml").write_bytes(text.encode(encoding))
        return load_roles(tmp_path / "roles.yaml")

    return read


def test_the_published_schema_is_that_of_the_model():
    published = Path(__file__).parent.parent / "schemas" / "roles.schema.json"
    assert json.loads(published.read_text()) == Roles.model_json_schema()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_text_stays_text(read, encoding):
    roles = read("X: [no, on, 007, 1.10, âge]\r\nt: yes\r\nS:\r\nY:\t2024-01-01\r\ncontrol: off\r\n", encoding)
    assert roles == Roles(X=["no", "on", "007", "1.10", "âge"], T="yes", Y="2024-01-01", control="off")


@pytest.mark.parametrize(
    ("text", "propensities"), [("0.25", [0.25]), ("chance", ["chance"]), ("{no: 0.5, 1: chance}", [0.5, "chance"])]
)
def test_a_propensity_is_a_number_a_column_or_one_for_each_arm(read, text, propensities):
    assert read(f"X: []\nT: t\nY: y\npropensity: {text}").propensities == propensities


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("X: [a]\nT: t\nY: y\nX: [b]", "line 4: 'X' is given twice"),
        ("X: [a]\nT: t\nY: y\nx: [b]", "given twice"),
        ("X: [a]\nT: t\nY: y\nclustre: c", "Did you mean 'cluster'"),
        ("X: [a]\nT: t", "Y is missing"),
        ("X: [a]\nT: [t, u]\nY: y", "T must be one name"),
        ("X: [*_before]\nT: t\nY: y", "quotes"),
        ("X: &a [*a]\nT: t\nY: y", "line 1"),
        ("", "not a roles file"),
        ("a,b\n1,2", "not a roles file"),
        ("[" * 5000, "not a roles file"),
    ],
    ids=range(10),
)
def test_a_bad_roles_file_is_explained(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_patterns_are_spelt_out_in_a_fixed_order():
    roles, problems = load_roles({"X": ["week*", "Spend [USD]", "age", "week2"], "T": "T", "Y": "y"}).resolve(HEADER)
    assert (roles.X, roles.T, problems) == (["Age ", "Spend [USD]", "week2", "week10"], "t", [])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"X": ["visits"], "S": ["vis*"]}, "'visits' is in both X and S"),
        ({"X": ["t"]}, "'t' is in both X and T"),
        ({"X": ["y*"]}, "'y' is in both X and Y"),
        ({"X": ["id"], "id": "id"}, "'id' is in both X and id"),
        ({"weight": "y"}, "'y' is in both Y and weight"),
        ({"X": ["vists"]}, "Did you mean 'visits'"),
        ({"S": ["clicks*"]}, "has no column 'clicks*'"),
    ],
)
def test_roles_are_checked_against_the_columns(given, message):
    _, problems = load_roles({"X": [], "T": "t", "Y": "y"} | given).resolve(HEADER)
    assert len(problems) == 1
    assert message in problems[0]


def test_a_cluster_may_also_be_in_x():
    assert not load_roles({"X": "store", "T": "t", "Y": "y", "cluster": "store"}).resolve(HEADER)[1]
