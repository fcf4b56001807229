"""Weights, doubly robust scores and drop-out waves, against their definitions."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from studies import effect, make_job, study

from pipcfr_cli.nuisance import fit_nuisance
from pipcfr_cli.nuisance.missing import find_waves
from pipcfr_cli.regression.inputs import as_chunk, indicators


def test_weights_balance_a_confounder_and_scores_survive_a_wrong_outcome_model(tmp_path):
    job = make_job(tmp_path, study(900))
    nuisance, rows = fit_nuisance(job), job.store.sample(900)
    weights, confounder = nuisance.weights(nuisance.features.stream.chunk(rows))[1], rows.x[:, 0]
    assert confounder[rows.arm == 1].mean() - confounder[rows.arm == 0].mean() > 0.4
    assert weights.mean(1).tolist() == pytest.approx([1, 1], abs=0.03)
    assert (weights @ confounder / 900 - confounder.mean()).abs().max() < 0.03

    robust = replace(nuisance, extremes=torch.zeros(2)).held_out(rows).robust  # it predicts 0 for every row
    assert robust.diff().mean() == pytest.approx(float(effect(rows.x).mean()), abs=0.07)


def test_with_known_propensities_the_scores_are_augmented_inverse_weighting(tmp_path):
    data = study(400)
    treated = np.where(data.position % 8 < 4, 0.25, 0.75).astype(np.float32)
    arm = (data.position % 4 < 4 * treated).astype(int)  # exactly in proportion, so no weight needs rescaling
    job = make_job(tmp_path, replace(data, arm=arm, propensity=np.column_stack([1 - treated, treated])))
    rows = job.store.sample(400)
    scores = fit_nuisance(job).held_out(rows)
    error = rows.y[:, None] - scores.outcomes.gather(1, rows.arm[:, None])
    wanted = scores.outcomes + indicators(rows.arm, 2).T * error / rows.propensity
    torch.testing.assert_close(scores.robust, wanted, rtol=1e-3, atol=1e-3)


def test_flags_in_s_order_the_waves_and_hide_what_each_has_lost(tmp_path):
    data = study(400)
    visits = np.minimum(data.position // 50, 3)  # how many of two visits and the outcome were seen
    empty = np.column_stack([visits < 1, visits < 2])
    s = np.column_stack([data.x[:, :2] * ~empty, empty]).astype(np.float32)
    rows = make_job(tmp_path, replace(data, s=s, observed=visits == 3)).store.sample(400)
    chunk = as_chunk(rows)
    waves = find_waves(chunk)
    assert [wave.visible[:2, 0].tolist() for wave in waves] == [[False, False], [True, False], [True, True]]
    for number, wave in enumerate(waves):
        assert wave.stayed(chunk).tolist() == (visits[rows.position] > number).tolist()
