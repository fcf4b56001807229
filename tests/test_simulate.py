"""The simulators, and that their true effects are true."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from pipcfr_cli.research.simulate import simulate
from pipcfr_cli.research.simulate.study import Scenario
from pipcfr_cli.research.simulate.synthetic import WIDTH, System


def drawn(name, seed=0, **design):
    return pl.concat(simulate(name, Scenario(**design), seed).parts)


def assert_means_hold(table, treated, y):
    """In each arm, Y less its stated mean is noise: it has no level, and no slope along the mean or the effect."""
    mu0, mu1 = table["mu0"].to_numpy(), table["mu1"].to_numpy()
    noise = table[y].to_numpy() - np.where(treated, mu1, mu0)
    for arm in (treated, ~treated):
        for along in (1, mu0, mu1 - mu0):
            products = (noise * along)[arm]
            assert abs(products.mean()) < 4 * products.std() / np.sqrt(arm.sum())


@pytest.mark.parametrize(
    ("name", "design"),
    [
        ("campaign", {"rows": 30_000}),
        ("example", {}),
        ("ihdp", {"rows": 5000, "length": 8}),
        ("ihdp", {"rows": 5000, "length": 1}),
        ("news", {"rows": 600, "length": 5}),
        ("synthetic", {"length": 4}),
    ],
)
def test_outcomes_scatter_around_their_stated_means(name, design):
    table = drawn(name, **design)
    treated = table["offer"] == "coupon" if name == "campaign" else table["t"] == 1
    assert_means_hold(table, treated.to_numpy(), "spend_60d" if name == "campaign" else "y")


@pytest.mark.parametrize("length", [1, 25])
def test_the_synthetic_truth_counts_the_later_treatments(length):
    system, rows = System(Scenario(length=length, noise=0), np.random.default_rng(0)), 10_000
    for index in (-2, 0, 2):
        x = index * system.state_to_t[None] / (system.state_to_t @ system.state_to_t)
        states = np.broadcast_to(x, (rows, WIDTH))
        y0, y1 = (system.run(states, np.full(rows, arm), np.random.default_rng(1))[1] for arm in (0, 1))
        mu0, mu1 = system.means(x)
        assert abs((y1 - y0).mean() - (mu1 - mu0)[0]) < 4 * (y1 - y0).std() / np.sqrt(rows) + 1e-6


def test_noise_and_length_do_what_they_say():
    quiet, loud = (drawn("ihdp", rows=500, length=4, noise=noise) for noise in (1, 3))
    spreads = [(table["y"] - table["mu0"]).filter(table["t"] == 0).std() for table in (quiet, loud)]
    assert spreads[1] > 1.3 * spreads[0] and quiet["mu1"].equals(loud["mu1"])
    assert quiet.select(r"^s\d.*$").width == 40 and drawn("synthetic", rows=10, length=2).select(r"^s\d.*$").width == 60


@pytest.mark.parametrize("name", ["campaign", "example", "ihdp", "news", "synthetic"])
def test_the_files_are_ready_to_use_and_keep_the_truth_apart(pipcfr, name):
    short = [] if name in ("campaign", "example") else ["--length", 2]
    written = pipcfr("simulate", name, "--rows", 200, "--json", *short)
    train, new, test, truth, roles = json.loads(written.stdout)["files"]
    assert ("stand-ins" in written.stderr) == (name in ("ihdp", "news"))
    assert json.loads(pipcfr("validate", train, "--schema", roles, "--json").stdout)["rows"] == 160
    train, new, test, truth = map(pl.read_csv if name == "campaign" else pl.read_parquet, (train, new, test, truth))
    assert train.columns == test.columns and set(train.columns) & set(truth.columns) == {new.columns[0]}
    assert new.to_series().equals(truth.to_series()) and np.allclose(truth["tau"], truth["mu1"] - truth["mu0"])


def test_the_sample_data_is_the_campaign(pipcfr, sample_data):
    pipcfr("simulate", "campaign")
    for name in ("train", "new", "test", "truth"):
        assert_frame_equal(pl.read_csv(f"campaign/{name}.csv"), pl.read_csv(sample_data / f"{name}.csv"))
    assert Path("campaign/roles.yaml").read_text() == (sample_data / "roles.yaml").read_text()


def test_only_an_earlier_simulation_is_overwritten(pipcfr):
    for rows in (20, 30):
        pipcfr("simulate", "campaign", "--rows", rows)
    Path("train.csv").write_text("mine")
    assert "would be overwritten" in pipcfr("simulate", "campaign", "--out", ".", status=2).stderr
    assert Path("train.csv").read_text() == "mine" and len(pl.read_csv("campaign/new.csv")) == 6


def test_the_users_ihdp_is_used_as_it_is(tmp_path):
    own = drawn("ihdp", seed=5, rows=100, length=1).select(r"^x\d+$", "t", "y", "mu0", "mu1")
    own.write_csv(tmp_path / "ihdp.csv")
    simulation = simulate("ihdp", Scenario(length=1, source=tmp_path / "ihdp.csv"))
    assert not simulation.notes
    assert_frame_equal(pl.concat(simulation.parts)[own.columns].sort("y"), own.sort("y"), check_dtypes=False)


def test_the_users_word_counts_are_used_as_they_are(tmp_path):
    counts = np.random.default_rng(0).poisson(2, (40, 30))
    doc, word = counts.nonzero()
    pl.DataFrame({"doc": doc, "word": word, "count": counts[doc, word]}).write_parquet(tmp_path / "counts.parquet")
    table = drawn("news", length=2, source=tmp_path / "counts.parquet")
    assert sorted(table.select(r"^x\d+$").rows()) == sorted(map(tuple, counts))
    assert (table["mu1"] - table["mu0"]).std() > 0
