"""Whatever a file holds, it is either refused with a message or encoded as finite numbers."""

import random

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipcfr_cli.core.errors import InputError
from pipcfr_cli.core.roles import load_roles
from pipcfr_cli.encoding import Study, encode_rows, survey
from pipcfr_cli.tables import open_table

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

ROWS = 24
ROLES = load_roles({"X": ["a", "b"], "T": "t", "Y": "y"})
CSV = "a,b,t,y\n" + "".join(f"{row}.5,2024-01-{row + 1:02},{row % 2},{row}\n" for row in range(ROWS))
YAML = 'X: [a, "b*"]\nT: t\nY: y\ncontrol: 0\npropensity: {1: 0.5}\n'
SIGNS = [
    *(bytes([byte]) for byte in b'",;\t\n\r\0\xff\xe9 .-e:#*&![]{}%9'),
    b"",
    b"NA",
    b"1e999",
    b"Total",
    b"\xef\xbb\xbf",
]
WORDS = st.sampled_from(
    ["", "NA", "1,5", "1.234", "007", "yes", "inf", "3/4/2024", "0000-00-00", "12:30", "٣", "1e400"]
)
COLUMNS = st.one_of(
    st.lists(st.none() | cells, min_size=1, max_size=ROWS).map(
        lambda few, kind=kind: pa.array((few * ROWS)[:ROWS], kind)
    )
    for cells, kind in [
        (st.floats(), pa.float64()),
        (st.floats(width=32), pa.float32()),
        (st.integers(-(2**63), 2**63 - 1), pa.int64()),
        (st.booleans(), pa.bool_()),
        (st.dates(), pa.date32()),
        (st.datetimes(), pa.timestamp("us", "Asia/Tokyo")),
        (st.times(), pa.time64("us")),
        (st.decimals(-1000, 1000, places=2), pa.decimal128(9, 2)),
        (WORDS | st.text(max_size=4), pa.string()),
        (st.binary(max_size=2), pa.binary()),
        (st.lists(st.booleans(), max_size=1), pa.list_(pa.bool_())),
    ]
)


def accepted(source, roles=ROLES, new=None):
    try:
        roles = load_roles(roles)
        table = open_table(source, roles.columns)
        study = survey(table, roles)
        saved = Study.model_validate_json(study.model_dump_json())
        arrays = [array for batch in encode_rows(table, study) for array in (batch.x, batch.y, batch.weight)]
        arrays += [
            saved.x.encode(batch).values for batch in open_table(new or source, roles.X).batches(saved.x.sources)
        ]
    except InputError:
        return False
    assert all(np.isfinite(array.astype(np.float16)).all() for array in arrays)
    assert all(column.describe(0.3) for column in saved.x.columns if column.kind != "label")
    return True


def damaged(content, rng):
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(content) + 1)
        content = content[:start] + rng.choice(SIGNS) + content[start + rng.choice([0, 0, 1, 3]) :]
    return content


def test_any_columns():
    outcomes = []

    @settings(derandomize=True, max_examples=150, deadline=None, database=None)
    @given(COLUMNS, COLUMNS, COLUMNS, st.sampled_from(["b", "b", "new", "t", "y", "weight", "cluster", "propensity"]))
    def check(a, b, odd, role):
        columns = {"a": a, "b": b, "t": [0, 1] * (ROWS // 2), "y": range(ROWS)}
        roles = ROLES.model_copy(update={role: role} if role in ("weight", "cluster", "propensity") else {})
        new = pa.table(columns | {"a": odd}) if role == "new" else None
        outcomes.append(accepted(pa.table(columns | {role: odd}), roles, new))
        # Only text can be malformed, and only bytes and lists can have no role.
        sound = role == "b" and not {a.type, odd.type} & {pa.string(), pa.binary(), pa.list_(pa.bool_())}
        assert outcomes[-1] or not sound

    check()
    assert 0.2 < np.mean(outcomes) < 0.8


@pytest.mark.parametrize("name", ["data.csv", "roles.yaml"])
def test_any_damage_to_a_file(tmp_path, name):
    rng, files, outcomes = random.Random(0), {"data.csv": CSV, "roles.yaml": YAML}, []
    for attempt in range(150):
        for file, text in files.items():
            (tmp_path / file).write_bytes(damaged(text.encode(), rng) if attempt and file == name else text.encode())
        outcomes.append(accepted(tmp_path / "data.csv", tmp_path / "roles.yaml"))
    assert outcomes[0] and set(outcomes[1:]) == {True, False}
