"""Files that a release wrote must open in every later one. Never remake them; add new ones beside them."""

import shutil
from pathlib import Path

import polars as pl
import pytest

from pipcfr_cli import predict

RELEASED = Path(__file__).parent / "released"


@pytest.mark.parametrize(
    "model", sorted(RELEASED.glob("*/*.pipcfr")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_a_released_model_gives_the_predictions_that_it_gave(model):
    expected = pl.read_csv(model.with_suffix(".csv"))
    found = predict(model.with_name("table.csv"), model).head(len(expected)).select(expected.columns)
    assert found.to_numpy() == pytest.approx(expected.to_numpy(), abs=0.01)


@pytest.mark.parametrize("checkpoint", sorted(RELEASED.glob("*/*.checkpoint")), ids=lambda path: path.parent.name)
def test_a_released_checkpoint_resumes(pipcfr, checkpoint):
    shutil.copy(checkpoint, "model.pipcfr.checkpoint")
    table = checkpoint.with_name("table.csv")
    assert "afresh" not in pipcfr("train", table, "--schema", checkpoint.with_name("roles.yaml"), "--resume").stderr
    expected = pl.read_csv(checkpoint.with_name("pipcfr.csv"))["ite"]
    assert (predict(table, "model.pipcfr")["ite"].head(len(expected)) - expected).abs().mean() < 0.25 * expected.std()
