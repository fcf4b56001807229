import pytest
import torch
from studies import NEW_X, make_job, pehe, saved, study

import pipcfr_cli as pipcfr
from pipcfr_cli import methods
from pipcfr_cli.core.settings import CATALOGUE
from pipcfr_cli.engine import Team, store
from pipcfr_cli.engine.checkpoint import Checkpoint
from pipcfr_cli.engine.prediction import predictor_of
from pipcfr_cli.regression.sparse.segments import step

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

GPU = Team(torch.device("cuda", 0))
NETWORKS = [{"method": method} for method, entry in CATALOGUE.items() if "members" in entry.takes]


@pytest.mark.parametrize("settings", [*NETWORKS, {"method": "pipcfr-paper", "ipm": "wasserstein"}], ids=str)
def test_a_method_learns_on_the_gpu_and_scores_alike_on_the_cpu(tmp_path, monkeypatch, settings):
    monkeypatch.setattr(step, "BFLOAT16_WORK", 0)
    job = make_job(tmp_path, study(2000), GPU, epochs=20, **settings)
    fit = methods.fit(job)
    assert pehe(fit, "cuda") < 0.25
    on_cpu = predictor_of(saved(fit))(NEW_X)
    torch.testing.assert_close(
        fit.predict(NEW_X.half().float().cuda()).outcomes.cpu(), on_cpu.outcomes, atol=1e-4, rtol=0
    )


def test_the_default_learns_and_scores_on_the_gpu_as_on_the_cpu(sample_data):
    def effects(trained_on, scored_on):
        model = pipcfr.train(sample_data / "train.csv", sample_data / "roles.yaml", device=trained_on)
        return pipcfr.predict(sample_data / "new.csv", model, device=scored_on)["ite"]

    on_gpu, on_cpu = effects("cuda", "cuda"), effects("cpu", "cpu")
    assert on_gpu.equals(effects("cuda", "cuda"))
    assert (on_gpu - effects("cuda", "cpu")).abs().max() < 1e-3 * on_cpu.std()
    assert (on_gpu - on_cpu).abs().mean() < 0.25 * on_cpu.std()  # the networks draw other random numbers


def test_the_recorded_step_equals_the_plain_one(tmp_path, monkeypatch):
    job = make_job(tmp_path, study(), GPU, method="pipcfr-paper", epochs=3)
    replayed = methods.fit(job).predict(NEW_X.cuda())
    monkeypatch.setattr(step, "recorded", lambda work, batch: lambda block, places: work(block[places]))
    torch.testing.assert_close(replayed.outcomes, methods.fit(job).predict(NEW_X.cuda()).outcomes)


def test_a_run_on_streamed_blocks_resumes_to_the_same_predictions(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "BLOCK_BYTES", 30_000)
    monkeypatch.setattr(store, "GPU_SHARE", 0)
    job = make_job(tmp_path, study(), GPU, method="cfrnet", epochs=4)
    unbroken = methods.fit(job).predict(NEW_X.cuda())

    def interrupt(stage, done, total):
        if done > 0.6 * total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), Checkpoint(tmp_path / "run") as job.checkpoint:
        job.progress = interrupt
        methods.fit(job)
    job.checkpoint, job.progress = Checkpoint(tmp_path / "run", resume=True), lambda *report: None
    assert torch.equal(methods.fit(job).predict(NEW_X.cuda()).outcomes, unbroken.outcomes)
