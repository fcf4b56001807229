import os
import signal
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from studies import NEW_X, make_job, pehe, study
from torch import nn

from pipcfr_cli import methods
from pipcfr_cli.core.errors import InputError
from pipcfr_cli.engine import Network, Plan, step, store, train
from pipcfr_cli.engine.checkpoint import Checkpoint


class Mean(Network):
    """Learns the mean of Y, and notes the rows that it trains on."""

    def __init__(self, members=1):
        super().__init__(members)
        self.mean, self.seen = nn.Parameter(torch.zeros(members, 1)), []

    def loss(self, rows, weight):
        if self.training:
            self.seen.append(rows.position)
        return (weight * (self.mean - rows.y).square()).sum(1)


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "BLOCK_BYTES", 30_000)
    return make_job(tmp_path, study())


def test_each_member_learns_from_the_other_folds_with_their_weights(job):
    def transform(rows):
        return replace(rows, y=rows.fold.float(), weight=1 + (rows.fold == 4).float())

    plan = Plan(epochs=50, patience=0, learning_rate=0.3, decay=0.9)
    means = train(job, "", lambda: Mean(6), plan, transform).network.mean.flatten()
    assert means.tolist() == pytest.approx([2.8, 2.6, 2.4, 2.2, 1.5, 2.8], abs=0.05)


@pytest.mark.parametrize(("members", "cap", "expected"), [(5, None, 1000), (1, None, 800), (5, 400, 400)])
def test_an_epoch_is_a_pass_over_the_rows_in_a_new_order(job, members, cap, expected):
    reports = []
    job.progress = lambda *report: reports.append(report)
    seen = train(job, "Means", lambda: Mean(members), Plan(epochs=2, patience=0, batch_size=50, rows=cap)).network.seen
    first, second = torch.cat(seen).chunk(2)
    assert len(first) == pytest.approx(expected, rel=0.1)
    assert len(first.unique()) > 0.95 * len(first)
    assert not torch.equal(first, second)
    assert reports == [("Training networks", done + 1, len(seen)) for done in range(len(seen))]


def test_each_part_and_member_keeps_its_best_epoch_and_training_stops(job):
    class Two(Network):
        def __init__(self):
            super().__init__(2)
            self.first, self.second = Mean(2), Mean(2)

        def loss(self, rows, weight):
            return -(self.first.mean + self.second.mean)[:, 0]  # each climbs by the learning rate, every step

        def parts(self):
            return {"first": self.first, "second": self.second}

        def held_out_losses(self, rows, weight):
            best = torch.tensor([[0.0, 0.3], [0.6, 0.9]])
            return list((torch.cat([self.first.mean, self.second.mean], 1).T - best).abs() * weight.sum(1))

    trained = train(job, "", Two, Plan(patience=2, batch_size=1000, learning_rate=0.1))  # three blocks, so three steps
    assert torch.cat(list(trained.network.parameters())).flatten().tolist() == pytest.approx([0, 0.3, 0.6, 0.9])
    assert len(trained.curves["second"]) == 3 + 2


def test_a_run_repeats_from_its_seed_and_leaves_torchs_generator_alone(tmp_path):
    def predictions(seed):
        job = make_job(tmp_path, study(200), method="pipcfr-paper", epochs=2, seed=seed)
        return methods.fit(job).predict(NEW_X).outcomes

    generator = torch.get_rng_state()
    assert torch.equal(predictions(1), predictions(1))
    assert not torch.equal(predictions(1), predictions(2))
    assert torch.equal(generator, torch.get_rng_state())


@pytest.mark.parametrize("method", ["pipcfr-paper", "drcfr", "escfr", "dragonnet", "pairnet-s", "perfect-match-s"])
def test_bfloat16_learns_too_and_gives_float32_weights(tmp_path, monkeypatch, method):
    monkeypatch.setattr("pipcfr_cli.engine.step.fast_precision", lambda device, work: torch.bfloat16)
    fit = methods.fit(make_job(tmp_path, study(), method=method, epochs=6, members=1, batch_size=100))
    assert pehe(fit) < 0.25
    assert fit.predict(NEW_X).outcomes.dtype == torch.float32


def test_bfloat16_is_not_used_on_a_cpu_without_it(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": False}, raising=False)
    assert step.fast_precision(torch.device("cpu"), work=1e12) == torch.float32


@pytest.mark.parametrize("calls", [1, 5, 10, 20, 33, 50])
def test_an_interrupted_run_resumes_to_the_predictions_of_an_unbroken_one(job, tmp_path, calls):
    job.settings = job.settings.model_copy(update={"method": "pairnet", "epochs": 3, "members": 2})  # two stages
    unbroken, reports = methods.fit(job), []

    def interrupt(*report):
        reports.append(report)
        if len(reports) == calls:
            raise KeyboardInterrupt

    job.progress = interrupt
    with pytest.raises(KeyboardInterrupt), Checkpoint(tmp_path / "run", {"data": "same"}) as job.checkpoint:
        methods.fit(job)
    with Checkpoint(tmp_path / "run", {"data": "same"}, resume=True) as job.checkpoint:
        resumed = methods.fit(job)
    assert torch.equal(resumed.predict(NEW_X).outcomes, unbroken.predict(NEW_X).outcomes)
    assert resumed.curves == unbroken.curves
    assert len(reports) - len(set(reports)) <= 3  # at most one block's steps were done twice
    assert not (tmp_path / "run").exists()


def stopped(path, fingerprint):
    with pytest.raises(KeyboardInterrupt), Checkpoint(path, {"data": fingerprint}) as checkpoint:
        checkpoint.save("stage", {fingerprint: torch.ones(1)})
        raise KeyboardInterrupt


def test_no_run_throws_away_the_work_of_one_that_was_stopped(tmp_path):
    path = tmp_path / "model.checkpoint"
    stopped(path, "these data")
    with pytest.raises(InputError, match="other data, roles or settings"):
        Checkpoint(path, {"data": "those data"}, resume=True)
    stopped(path, "those data")  # as when a flag was mistyped
    with Checkpoint(path, {"data": "other data"}) as third:
        assert not third.load("stage") and "set aside" in third.warnings[0]
    for fingerprint, resume in (("these data", False), ("those data", True)):
        with Checkpoint(path, {"data": fingerprint}, resume=resume) as again:
            assert list(again.load("stage")) == [fingerprint]
    assert not list(tmp_path.iterdir())


RUN = """
import os, signal, sys, pathlib, torch
from studies import *
from pipcfr_cli import methods
from pipcfr_cli.engine import store, team
from pipcfr_cli.engine import checkpoint

folder, last_step = pathlib.Path(sys.argv[1]), int(sys.argv[2])
store.BLOCK_BYTES, checkpoint.SECONDS_APART, checkpoint.TIME_SHARE = 30_000, 0, 1e9
with team.join("cpu") as processes:
    data = study(2000)
    share = part(data, (data.position < 500) == processes.leads)  # a quarter, and the rest
    job = make_job(folder, share, processes, rows=2000, method="pipcfr-paper", epochs=5, batch_size=100)
    if not processes.leads:
        job.progress = lambda stage, done, total: done == last_step and os.kill(os.getpid(), signal.SIGKILL)
    for name in ("resumed", "unbroken"):
        job.checkpoint = checkpoint.Checkpoint(folder / name, team=processes, resume=True)
        resumed = bool(job.checkpoint.load("Training pipcfr-paper"))
        fit = methods.fit(job)
        result = resumed, pehe(fit), fit.predict(NEW_X).outcomes
        torch.save(result, folder / f"{name}.{processes.rank}")
    assert "torch._dynamo" not in sys.modules, "importing the compiler costs a second"
"""


def test_two_processes_with_unequal_shares_match_one_and_resume_after_sigkill(tmp_path):
    def run(last_step):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            meeting = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
        command = [sys.executable, "-c", RUN, tmp_path, str(last_step)]
        environments = [os.environ | meeting | {"RANK": rank} for rank in "01"]
        processes = [subprocess.Popen(command, env=env, cwd=Path(__file__).parent) for env in environments]
        return [process.wait(120) for process in processes]

    leader, killed = run(last_step=42)
    assert leader != 0
    assert killed == -signal.SIGKILL
    assert run(last_step=0) == [0, 0]
    resumed, error, predictions = torch.load(tmp_path / "resumed.0")
    assert resumed
    for other in ("resumed.1", "unbroken.0"):
        assert torch.equal(torch.load(tmp_path / other)[2], predictions)
    alone = methods.fit(make_job(tmp_path, study(2000), method="pipcfr-paper", epochs=5, batch_size=100))
    assert error < pehe(alone) + 0.05
