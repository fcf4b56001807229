"""Runs that are stopped, killed or shared between processes."""

import json
import signal
import sys
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from pipcfr_cli import evaluate, predict, train

PAPER = {"method": "pipcfr-paper", "epochs": 4, "patience": 0}
HURRIED = """
import os, signal
from pipcfr_cli.cli import main
from pipcfr_cli.engine import checkpoint

checkpoint.SECONDS_APART, checkpoint.TIME_SHARE = {apart}, float("inf")
save, saves = checkpoint.Checkpoint.save, []

def save_then_stop(*arguments):
    save(*arguments)
    saves.append(1)
    if len(saves) == {after} and os.environ.get("RANK", "1") == "1":
        os.kill(os.getpid(), signal.{name})

checkpoint.Checkpoint.save = save_then_stop
main()
"""


def stopping(folder, name, after, apart=0):
    """The command, made to send itself a signal at a known point, so that no test depends on the machine's speed."""
    (folder / "stopping.py").write_text(HURRIED.format(name=name, after=after, apart=apart))
    return "stopping.py"


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def count_saves(monkeypatch, sample_data, settings):
    from pipcfr_cli.engine.checkpoint import Checkpoint

    saves = []
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "save", lambda *arguments: saves.append(1))
        return train(sample_data / "train.csv", sample_data / "roles.yaml", **settings), len(saves)


@pytest.mark.parametrize(
    ("settings", "name", "apart", "status"),
    [({}, "SIGKILL", 0, -signal.SIGKILL), (PAPER, "SIGKILL", 0, -signal.SIGKILL), (PAPER, "SIGINT", 1000, 130)],
)
def test_a_resumed_run_equals_an_unbroken_one(
    start, pipcfr, monkeypatch, sample_data, tmp_path, settings, name, apart, status
):
    unbroken, saves = count_saves(monkeypatch, sample_data, settings)
    command = ["train", sample_data / "train.csv", "--schema", sample_data / "roles.yaml", "--scratch", "."]
    command += [word for flag, value in settings.items() for word in (f"--{flag}", value)]
    process = start(stopping(tmp_path, name, max(saves - 2, 1), apart), *command, program="python")
    complaint = process.communicate()[1]
    assert process.returncode == status and "Traceback" not in complaint
    assert Path("model.pipcfr.checkpoint").exists() and not Path("model.pipcfr").exists()
    assert ("--resume" in complaint) == (name == "SIGINT")

    assert "other data, roles or settings" in pipcfr(*command, "--resume", "--seed", 1, status=2).stderr
    other_rows = [command[0], sample_data / "test.csv", *command[2:]]
    assert "other data, roles or settings" in pipcfr(*other_rows, "--resume", status=2).stderr
    resumed = count_saves(monkeypatch, sample_data, settings | {"out": "model.pipcfr"})[1]  # even without --resume
    assert resumed < saves / 2
    new = sample_data / "new.csv"
    assert_frame_equal(predict(new, "model.pipcfr"), predict(new, unbroken), check_exact=True)
    assert names(tmp_path) == ["model.pipcfr", "stopping.py"]


def test_two_processes_survive_a_kill_and_match_one(start, sample_data, tmp_path):
    pl.read_csv(sample_data / "train.csv").sort("offer").write_csv(tmp_path / "sorted.csv")
    launch = ["--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = ["train", "sorted.csv", "--schema", sample_data / "roles.yaml", "--device", "cpu", "--scratch", "."]
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}

    killed = start(*launch, stopping(tmp_path, "SIGKILL", 2), *command, program="torchrun", env=loopback)
    killed.communicate(timeout=300)
    assert killed.returncode != 0 and not (tmp_path / "model.pipcfr").exists()
    assert (tmp_path / "model.pipcfr.checkpoint").exists()

    finish = ["--resume", "--json", "--scores", "scores.csv"]
    resumed = start(*launch, "--no-python", "pipcfr", *command, *finish, program="torchrun", env=loopback)
    printed, complaint = resumed.communicate(timeout=300)
    assert resumed.returncode == 0, complaint
    assert json.loads(printed)["rows"] == len(pl.read_csv(tmp_path / "scores.csv")) == 4000  # one process printed
    assert names(tmp_path) == ["model.pipcfr", "scores.csv", "sorted.csv", "stopping.py"]
    two, one = (
        evaluate(sample_data / "new.csv", model, truth=sample_data / "truth.csv").arms["coupon"].pehe
        for model in (tmp_path / "model.pipcfr", train(tmp_path / "sorted.csv", sample_data / "roles.yaml"))
    )
    assert two < 1.15 * one
