"""A model and a report can be handed on: they hold nothing of any one row, and no path."""

import hashlib
import zlib
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from pipcfr_cli import train
from pipcfr_cli.model.footprint import Footprint, RowHashes
from pipcfr_cli.tables import label_key

ROWS = 300
ROLES = {"X": ["age", "c_*"], "T": "t", "S": ["visits", "note"], "Y": "y", "id": "key", "cluster": "home"}


def people(surname):
    rng, row = np.random.default_rng(0), pl.int_range(ROWS)
    table = pl.DataFrame({name: rng.normal(size=ROWS).round(2) for name in ("age", "visits", "y")})
    return table.with_columns(
        t=row % 2,
        key=pl.format(f"{surname}-{{}}", row),
        home=pl.format(f"{{}} {surname} Street", row // 3),
        note=pl.format(f"Rang {surname} {{}}", row),
        c_name=pl.format(f"Ann {surname} {{}}", row // 4),
        c_mail=pl.format(f"ann{{}}@{surname}.example", row),
        c_phone=pl.format(f"+44 (0)20-{len(surname)}946-{{}}", row),
        c_agent=pl.lit(f"Dr {surname}"),
        c_job=pl.when(row < 4).then(pl.lit(f"Bishop of {surname}")).otherwise(pl.format("trade {}", row % 3)),
        c_salary=pl.when(row == 9).then(7_654_321 * len(surname)),
    )


def traces(secret):
    """The text, and its usual checksums."""
    for text in {secret, secret.lower(), label_key(secret)}:
        checksum = zlib.crc32(text.encode())
        digests = (hashlib.new(name, text.encode()).hexdigest()[:12] for name in ("md5", "sha1", "sha256"))
        yield from (trace.encode() for trace in (text, str(checksum), f"{checksum:08x}", *digests))


def test_no_name_rare_label_or_path_reaches_a_model_or_a_report(pipcfr):
    table, path = people("Quillfeather"), Path("clients of Zebedee/oncology-ward-7.csv").resolve()
    table[5, "y"] = 987_000
    path.parent.mkdir()
    path.write_text(table.write_csv() + "\nPrepared by: Jo Marchbanks jo@clinic.example\n")
    Path("roles.yaml").write_text(str(ROLES))
    shown = pipcfr("train", path, "--schema", "roles.yaml", "--report", "train.html").stderr
    assert all(words in shown for words in ("Jo Marchbanks", "987,000", path.name))
    path.write_text(table.drop("home").write_csv())
    pipcfr("evaluate", path, "--by", "c_name", "--by", "c_job", "--report", "evaluate.html")

    cells = {cell for column in table.select(pl.selectors.string()) for cell in column if "trade" not in cell}
    others = ["Quillfeather", "Marchbanks", "jo@clinic", "Zebedee", path.stem, "987,000", "987000", str(7_654_321 * 12)]
    for name in ("model.pipcfr", "train.html", "evaluate.html"):
        content = Path(name).read_bytes()
        assert b"holds most of the outcome" in content and (name == "train.html" or b"trade 1" in content)
        assert not [trace for secret in (*cells, *others) for trace in traces(secret) if trace in content], name


def test_a_model_is_the_same_whoever_the_people_were(tmp_path):
    for surname in ("Quillfeather", "Okonkwo"):
        train(
            people(surname), ROLES | {"cluster": None, "X": ["age", "c_mail", "c_job", "c_agent"]}, tmp_path / surname
        )
    assert (tmp_path / "Quillfeather").read_bytes() == (tmp_path / "Okonkwo").read_bytes()


def hashed(hashes):
    rows = RowHashes()
    rows.add(hashes, int(hashes.sum()))
    return rows


@pytest.mark.parametrize("rows", [3000, 400_000])
def test_a_footprint_shows_many_shared_rows_and_never_one(rows):
    old, new = np.random.default_rng(0).integers(2**63, size=(2, rows))
    footprint = Footprint.of(hashed(old))
    mixed = np.append(old[: rows // 3], new[: 2 * rows // 3])
    assert footprint.shared(hashed(mixed)) == pytest.approx(1 / 3, abs=0.1)
    assert footprint.shared(hashed(old[::-1])) == 1 and not footprint.shared(hashed(new))
    assert not any(footprint.shared(hashed(one)) for one in np.sort(old)[:50, None]) and footprint.bar not in old
