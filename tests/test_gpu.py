"""The CUDA path: on a real GPU where there is one, and on an emulated one otherwise."""

from contextlib import nullcontext

import numpy as np
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal
from studies import NEW_X, effect, make_job, pehe, saved, study

import pipcfr_cli as pipcfr
from pipcfr_cli import methods
from pipcfr_cli.core.precision import full_precision
from pipcfr_cli.core.settings import CATALOGUE
from pipcfr_cli.engine import Team, step, store
from pipcfr_cli.engine.checkpoint import Checkpoint
from pipcfr_cli.engine.prediction import predictor_of
from pipcfr_cli.engine.team import alone
from pipcfr_cli.research.compare import compare
from pipcfr_cli.research.ledger import Run
from pipcfr_cli.research.runs import run_draw
from pipcfr_cli.research.simulate.study import Scenario

REAL = torch.cuda.is_available()
GPU = Team(torch.device("cuda", 0))
NETWORKS = [{"method": method} for method, entry in CATALOGUE.items() if "members" in entry.takes]
ROLES = {"X": ["x0", "x1", "x2", "region"], "S": ["s0", "s1"], "T": "t", "Y": "y"}
only_emulated = pytest.mark.skipif(REAL, reason="a planted fault could spoil a real GPU for later tests")


@pytest.fixture(autouse=True)
def gpu():
    if REAL:
        yield None
        return
    from emulated_gpu import emulated_gpu

    with emulated_gpu() as emulated:
        yield emulated


def last_gpu():
    """Not the current one, if there are several."""
    return f"cuda:{torch.cuda.device_count() - 1}"


def table(rows=400, seed=0):
    """With a column for each question."""
    data, random = study(rows, seed=seed), np.random.default_rng(seed)
    frame = pl.DataFrame(np.column_stack([data.x, data.s]), ["x0", "x1", "x2", "s0", "s1"])
    return frame.with_columns(
        t=data.arm,
        y=data.y,
        region=random.choice([f"r{k}" for k in range(30)], rows),
        gappy=pl.Series(np.where(random.random(rows) < 0.1, np.nan, data.y)),
        dose=data.arm * random.uniform(0.5, 1.5, rows),
        took=data.arm * (random.random(rows) < 0.7),
        days=np.exp(data.y),
        left=(random.random(rows) < 0.8).astype(int),
    )


@pytest.mark.parametrize("settings", [*NETWORKS, {"method": "pipcfr-paper", "ipm": "wasserstein"}], ids=str)
def test_a_network_learns_on_the_gpu_and_scores_alike_on_the_cpu(tmp_path, monkeypatch, settings):
    """Emulation is slow, so there a network only starts to learn."""
    monkeypatch.setattr(step, "BFLOAT16_WORK", 0)
    rows, epochs, error = (2000, 20, 0.25) if REAL else (300, 2, effect(NEW_X).square().mean().sqrt())
    fit = methods.fit(make_job(tmp_path, study(rows), GPU, epochs=epochs, **settings))
    assert pehe(fit, "cuda") < error
    on_cpu = predictor_of(saved(fit))(NEW_X)
    torch.testing.assert_close(
        fit.predict(NEW_X.half().float().cuda()).outcomes.cpu(), on_cpu.outcomes, atol=1e-4, rtol=0
    )


def test_the_default_learns_scores_and_is_judged_on_the_gpu_as_on_the_cpu(tmp_path):
    rows, new = table(), table(seed=1)
    roles = ROLES | {"Y": "gappy", "cluster": "region"}
    model = pipcfr.train(rows, roles, device=last_gpu(), scores=tmp_path / "scores.csv")
    on_gpu, on_cpu = (pipcfr.predict(new, model, device=device)["ite"] for device in (last_gpu(), "cpu"))
    assert (on_gpu - on_cpu).abs().max() < 1e-3 * on_cpu.std()
    learned_on_cpu = pipcfr.predict(new, pipcfr.train(rows, roles, device="cpu"))["ite"]
    assert (on_gpu - learned_on_cpu).abs().mean() < 0.25 * on_cpu.std()  # the networks draw other random numbers
    judged = [pipcfr.evaluate(new, model, matched="knn", by="x0", device=device) for device in (last_gpu(), "cpu")]
    assert judged[0].arms["1"].ate.estimate == pytest.approx(judged[1].arms["1"].ate.estimate, abs=0.02)


@pytest.mark.parametrize(
    ("roles", "with_history"),
    [
        ({"T": "dose", "dose": True}, False),
        ({"uptake": "took"}, False),
        ({"Y": "days", "event": "left", "horizon": 2}, False),
        ({}, True),
    ],
    ids=["dose", "uptake", "event", "history"],
)
def test_each_question_finds_the_benefit_on_the_gpu(roles, with_history):
    history = table(seed=2) if with_history else None
    model = pipcfr.train(table(), ROLES | roles, history=history, device="cuda", epochs=1)
    assert list(model.summary.arms.values())[-1].ate.estimate > 0
    on_gpu, on_cpu = (pipcfr.predict(table(seed=1), model, device=device) for device in ("cuda", "cpu"))
    assert_frame_equal(on_gpu, on_cpu, abs_tol=1e-3)


def test_methods_are_compared_on_a_gpu_that_is_not_the_current_one():
    comparison = compare(table(), ROLES, methods=["tarnet"], device=last_gpu(), epochs=1)
    assert [standing.method for standing in comparison.methods] == ["tarnet"]
    assert torch.cuda.current_device() == 0


def test_a_benchmark_runs_on_a_gpu_that_is_not_the_current_one():
    run = Run(study="example", seed=0, design=Scenario(rows=300), method="tarnet", settings={"epochs": 1})
    (result,) = run_draw([run], last_gpu(), None)
    assert np.isfinite(result.measures["pehe_out"])


def test_the_recorded_step_equals_the_plain_one(tmp_path, monkeypatch):
    job = make_job(tmp_path, study(300), GPU, method="pipcfr-paper", epochs=2)
    replayed = methods.fit(job).predict(NEW_X.cuda())
    monkeypatch.setattr(step, "recorded", lambda work, batch: lambda block, places: work(block[places]))
    torch.testing.assert_close(replayed.outcomes.cpu(), methods.fit(job).predict(NEW_X.cuda()).outcomes.cpu())


def test_a_run_on_streamed_blocks_resumes_to_the_same_predictions(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "BLOCK_BYTES", 10_000)
    monkeypatch.setattr(store, "GPU_SHARE", 0)
    job = make_job(tmp_path, study(300), GPU, method="cfrnet", epochs=4)
    unbroken = methods.fit(job).predict(NEW_X.cuda())

    def interrupt(stage, done, total):
        if done > 0.6 * total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), Checkpoint(tmp_path / "run") as job.checkpoint:
        job.progress = interrupt
        methods.fit(job)
    job.checkpoint, job.progress = Checkpoint(tmp_path / "run", resume=True), lambda *report: None
    assert torch.equal(methods.fit(job).predict(NEW_X.cuda()).outcomes, unbroken.outcomes)


@pytest.mark.parametrize("by_backend", [False, True])
def test_tf32_is_off_during_a_run_and_back_on_after_it(by_backend):
    matmul = torch.backends.cuda.matmul
    name, allowed = ("fp32_precision", "tf32") if by_backend else ("allow_tf32", True)
    with full_precision():  # to leave torch as it was
        setattr(matmul, name, allowed)
        with alone("cuda"):
            assert not matmul.allow_tf32 and matmul.fp32_precision == "ieee"
        assert getattr(matmul, name) == allowed


PLANTED = {
    "a tensor left on the CPU": (lambda x: x + torch.ones(3), "same device"),
    "a tensor on another GPU": (lambda x: x + torch.ones(3, device="cuda:1"), "same device"),
    "a sum kept on the CPU": (lambda x: torch.zeros(()).add_(x.sum()), "same device"),
    "a CPU tensor indexed from the GPU": (lambda x: torch.ones(3)[x.long()], "same device"),
    "NumPy given a GPU tensor": (lambda x: np.asarray(x), "to numpy"),
    "the CPU's generator": (lambda x: x.uniform_(generator=torch.Generator()), "generator"),
    "a value read during capture": (lambda x: x * x.sum().item(), "capturing"),
    "a branch during capture": (lambda x: x if x.any() else -x, "capturing"),
    "a mask during capture": (lambda x: x[x > 0], "capturing"),
    "an upload during capture": (lambda x: x + x.new_tensor([1, 2, 3]), "capturing"),
}


@only_emulated
@pytest.mark.parametrize(("fault", "complaint"), PLANTED.values(), ids=PLANTED)
def test_a_fault_planted_in_the_training_step_is_caught(tmp_path, monkeypatch, fault, complaint):
    record = step.recorded

    def with_fault(work, batch):
        return record(lambda rows: (fault(torch.zeros(3, device="cuda")), work(rows)), batch)

    monkeypatch.setattr(step, "recorded", with_fault)
    with pytest.raises((RuntimeError, TypeError), match=complaint):
        methods.fit(make_job(tmp_path, study(100), GPU, method="tarnet", epochs=1))


@only_emulated
def test_a_run_that_does_not_make_its_gpu_the_current_one_is_caught(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    with pytest.raises(RuntimeError, match="captured on cuda:0"):
        pipcfr.train(table(100), ROLES, method="tarnet", epochs=1, device="cuda:1")


@only_emulated
def test_a_graph_works_only_when_replayed_and_only_on_the_memory_that_it_saw(gpu):
    x, total, graph = torch.ones(2, device="cuda"), torch.zeros(2, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        total.add_(2 * x)
    x.fill_(5)
    x = x + 100
    gpu.operations.clear()
    gpu.waits.clear()
    graph.replay()
    assert total.tolist() == [10, 10]
    assert (gpu.operations.total(), gpu.waits.total()) == (1, 1)
