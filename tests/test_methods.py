import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from studies import NEW_X, make_job, part, pehe, saved, study

from pipcfr_cli import methods
from pipcfr_cli.core.errors import InputError
from pipcfr_cli.core.settings import CATALOGUE, Settings
from pipcfr_cli.engine.prediction import predictor_of

METHODS = [method for method in CATALOGUE if method != "pipcfr"]
VARIANTS = [
    *({"method": method} for method in METHODS),
    {"method": "cfrnet", "ipm": "wasserstein"},
    {"method": "pipcfr-paper", "ipm": "wasserstein"},
    *({"method": "pipcfr-paper", "teacher": teacher} for teacher in ("drcfr", "dragonnet", "escfr")),
]


@pytest.fixture(autouse=True)
def small_forest(monkeypatch, request):
    if "causal-forest" in request.node.name:
        monkeypatch.setattr("pipcfr_cli.methods.trees.forest.TREES", 40)


def quick_job(folder, data, method, arms=2, epochs=2, batch_size=100, **others):
    loop = {"epochs": epochs, "members": 1, "batch_size": batch_size} if CATALOGUE[method].takes else {}
    return make_job(folder, data, arms=arms, method=method, **loop, **others)


@pytest.mark.parametrize("variant", VARIANTS, ids=lambda variant: "+".join(variant.values()))
def test_a_method_recovers_the_effects_of_two_arms_and_reloads(tmp_path, variant):
    data = study(2000, arms=3)
    observed = np.arange(2000) % 10 > 0
    data = replace(data, observed=observed, y=np.where(observed, data.y, 30).astype(np.float32))
    job = quick_job(tmp_path, data, arms=3, epochs=6, **variant)
    fit = methods.fit(job)
    assert any("chance of having one" in note for note in fit.notes)
    assert pehe(fit) < 0.35  # the best constants score 0.79
    assert (fit.predict(NEW_X).outcomes[:, 0] - 0.5 * NEW_X[:, 0]).abs().mean() < 0.25
    if CATALOGUE[job.settings.method].saves:
        torch.testing.assert_close(predictor_of(saved(fit))(NEW_X).outcomes, fit.predict(NEW_X.half().float()).outcomes)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("bare", [False, True], ids=["with columns", "no X and no S"])
def test_batches_and_folds_with_one_arm_give_finite_predictions(tmp_path, method, bare):
    data = study(40)
    data = replace(data, arm=(data.position == 0).astype(int))
    data = replace(data, x=data.x[:, :0], s=data.s[:, :0]) if bare else data
    job = quick_job(tmp_path, data, method, epochs=1, batch_size=8)
    fit, rows = methods.fit(job), job.store.sample(40)
    assert fit.predict(rows.x).outcomes.isfinite().all()
    assert fit.held_out(rows[rows.fold == 0]).outcomes.isfinite().all()
    assert all(np.isfinite(curve).all() for curve in fit.curves.values())


@pytest.mark.parametrize("method", METHODS)
def test_held_out_predictions_never_see_their_own_fold(tmp_path, method):
    def held_out(data):
        loop = {"epochs": 1, "patience": 0, "members": 2} if CATALOGUE[method].takes else {}
        job = make_job(tmp_path, data, method=method, **loop)
        rows = job.store.sample(300)
        return rows, methods.fit(job).held_out(rows[rows.fold < 2]).outcomes

    data = study(300)
    rows, before = held_out(data)
    altered = np.isin(data.position, rows.position[rows.fold == 0])
    _, after = held_out(replace(data, y=np.where(altered, -data.y, data.y)))
    first = rows.fold[rows.fold < 2] == 0
    assert torch.equal(before[first], after[first])
    assert not torch.equal(before[~first], after[~first])


def test_the_defaults_held_out_effects_hardly_see_their_own_fold(tmp_path):
    """It chooses its terms and priors on all rows, so they cannot stay exactly as they were."""

    def slopes(data):
        job = make_job(tmp_path, data)
        rows, fit = job.store.sample(900), methods.fit(job)
        own = rows.fold == 0
        effects = [fit.held_out(rows[own]), fit.held_out(rows[~own]), fit.predict(rows.x[own])]
        pairs = zip((own, ~own, own), effects, strict=True)
        return rows, np.array([np.polyfit(rows.x[chosen, 1], each.effects[:, 0], 1)[0] for chosen, each in pairs])

    data = study(900)
    data = replace(data, y=np.float32(data.y + 0.3 * np.random.default_rng(1).normal(size=900)))
    rows, before = slopes(data)
    altered = np.isin(data.position, rows.position[rows.fold == 0])
    _, after = slopes(replace(data, y=np.float32(data.y + altered * data.arm * data.x[:, 1])))
    own_fold, other_folds, in_sample = after - before
    assert min(other_folds, in_sample) > 0.05  # a fifth of the rows gained a slope of 1
    assert abs(own_fold) < in_sample / 4


@pytest.mark.parametrize("method", ["pipcfr-paper", "tarnet", "x-learner", "r-learner", "dr-learner"])
def test_row_weights_are_honoured(tmp_path, method):
    data = study(2000)
    counts = data.position % 2 == 0
    data = replace(data, weight=np.float32(np.where(counts, 1.99, 0.01)), y=np.where(counts, data.y, -data.y))
    assert pehe(methods.fit(quick_job(tmp_path, data, method, epochs=6))) < 0.35  # unweighted: 0.71


@pytest.mark.parametrize("method", ["dragonnet", "tarnet", "dr-learner"])
@pytest.mark.parametrize("flaw", ["assignment", "missing outcomes"])
def test_known_propensities_and_missing_outcomes_are_corrected_for(tmp_path, method, flaw):
    data, rng = study(4000), np.random.default_rng(1)
    hidden = rng.choice([-1, 1], 4000)
    chance = np.float32(0.5 + 0.3 * hidden)
    arm = (rng.random(4000) < (chance if flaw == "assignment" else 0.5)).astype(int)
    data = replace(data, arm=arm, y=np.float32(0.5 * arm + hidden), s=data.s[:, :1] * 0)
    if flaw == "assignment":
        data = replace(data, propensity=np.column_stack([1 - chance, chance]))
    else:
        seen = rng.random(4000) < np.where(arm, chance, 1 - chance)
        data = replace(data, observed=seen, y=data.y * seen, s=np.float32(hidden)[:, None])
    fit = methods.fit(quick_job(tmp_path, data, method, epochs=12))
    assert fit.predict(NEW_X).effects.mean() == pytest.approx(0.5, abs=0.2)  # uncorrected: 1.7


def test_lightgbm_keeps_to_one_thread_on_macos():
    script = """
import ctypes, sys, lightgbm, pipcfr_cli.methods.result, pipcfr_cli.engine.job
sys.platform, most = "darwin", ctypes.c_int()
import pipcfr_cli.methods.trees.boosting
lightgbm.basic._LIB.LGBM_GetMaxThreads(ctypes.byref(most))
print(most.value)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1\n"


def test_methods_that_hold_rows_in_memory_say_so(tmp_path, monkeypatch):
    monkeypatch.setattr("pipcfr_cli.methods.trees.boosting.MOST_CELLS", 2000)
    notes = methods.fit(make_job(tmp_path, part(study(), slice(300)), method="x-learner")).notes
    assert notes == ["x-learner holds its rows in memory: here a sample of 100 of the 300."]


def test_a_missing_extra_gives_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setattr("pipcfr_cli.core.extras.find_spec", lambda package: None)
    with pytest.raises(InputError, match=r'lightgbm.*pip install "\.\[trees\]"'):
        methods.fit(make_job(tmp_path, study(50), method="r-learner"))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"members": 3}, "--members does not apply to the method pipcfr"),
        ({"method": "tarnet", "kl_weight": 0}, "--kl-weight does not apply.*one of: pipcfr-paper"),
        ({"method": "x-learner", "epochs": 3}, "--epochs does not apply"),
        ({"method": "pipcfr-paper", "teacher": "escfr", "ipm": "mmd"}, "--ipm does not apply to the teacher escfr"),
    ],
)
def test_settings_that_do_not_apply_are_refused(given, message):
    with pytest.raises(InputError, match=message):
        Settings(**given)
