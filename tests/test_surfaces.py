"""The parts of a sparse regression, against closed forms, SciPy and finite differences."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import special, stats
from studies import make_job, study

from pipcfr_cli.regression import ChunkStream, Inputs, Surface, inputs
from pipcfr_cli.regression.inputs import pick
from pipcfr_cli.regression.sparse.mixtures import SLABS, Mixtures
from pipcfr_cli.regression.sparse.posterior import Problem, shrink
from pipcfr_cli.regression.sparse.surface import inverse_box_cox, inverse_box_cox_slopes
from pipcfr_cli.regression.sparse.terms import FREE, Basis, Family, Spline

CPU = torch.device("cpu")
X = torch.from_numpy(np.random.default_rng(0).normal(size=(4, 200)))
LINE, HINGE = Spline(0, -8.0, 8.0, -8.0, 8.0, 2.0), Spline(1, 0.5, 8.0, 0.5, 0.0, 1.0)
VEE, RAMP = Spline(2, -8.0, 8.0, 0.0, 1.0, 1.0), Spline(3, 0.0, 1.0, 0.0, 0.0, 1.0)


def test_a_basis_multiplies_lines_hinges_vees_and_ramps_across_blocks():
    line, hinge, vee, ramp = X[0] / 2, (X[1] - 0.5).relu(), X[2].abs() - 1, X[3].clamp(0, 1)
    wanted = {
        (LINE, HINGE, VEE, RAMP): line * hinge * vee * ramp,
        (VEE,): vee,
        (): torch.ones_like(line),
        (LINE, VEE, RAMP): line * vee * ramp,
        (LINE, HINGE): line * hinge,
    }
    basis, row = Basis.of(list(wanted), CPU)
    torch.testing.assert_close(basis.evaluate(Inputs((X[:1], X[1:])))[row], torch.stack(list(wanted.values())))
    assert [basis.products[k] for k in row] == list(wanted)


@pytest.mark.parametrize("power", [-0.7, 1e-3, 0.4])
def test_the_link_is_an_inverse_box_cox_with_the_right_slopes(power):
    u, box_cox = X[0].clone().requires_grad_(), torch.full_like(X[0], power).requires_grad_()
    linked = inverse_box_cox(X[0], box_cox.detach())
    np.testing.assert_allclose(special.boxcox(np.exp(X[0].numpy()), power), linked, atol=1e-9)
    slopes = torch.autograd.grad(((u * box_cox).expm1() / box_cox).sum(), (u, box_cox))
    torch.testing.assert_close(inverse_box_cox_slopes(X[0], box_cox.detach()), slopes, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("logistic", [False, True])
def test_a_surfaces_jacobian_matches_finite_differences(logistic):
    basis, row = Basis.of([(), (LINE,), (LINE, HINGE), (VEE,), (RAMP,)], CPU)
    channel, codes = torch.tensor([0, 0, 1, 2, 3]), torch.tensor([[1, -0.4], [1, 0.6]]).double()
    parameters = torch.tensor([[0.2, 0.5, -0.3, 0.4, 0.1, 0.3, 0.1, -0.1, 0.25]]).double()
    if logistic:
        channel %= 2  # it has no terms outside the link
    limits = torch.tensor([-torch.inf, torch.inf]).double()[:, None, None].expand(2, 2, 1)
    surface = Surface(basis, row, channel, codes, logistic, 0.3, parameters, limits)
    products, arm = basis.evaluate(Inputs((X,))), torch.arange(200) % 2
    at = surface.values(products).in_arm(arm)

    def moved(step):
        means = replace(surface, parameters=parameters + step * torch.eye(9).double()).values(products, slice(None))
        return pick(means.mean.transpose(0, 1), arm)

    differences = (moved(1e-5) - moved(-1e-5)) / 2e-5
    torch.testing.assert_close(surface.jacobian(products, at, arm, torch.ones(200)), differences, rtol=1e-3, atol=1e-5)


def test_a_lone_coefficient_is_shrunk_to_its_spike_and_slab_posterior_mean():
    estimates = np.array([[0.5], [2.0], [3.0], [6.0]])
    mixtures = Mixtures([Family("one", candidates=10)], 9, 900, np.ones_like(estimates))
    slabs = np.geomspace(9, 900, SLABS)
    in_slabs = 0.1 / SLABS * stats.norm.pdf(estimates, scale=np.sqrt(1 + slabs))
    total = in_slabs.sum(1) + 0.9 * stats.norm.pdf(estimates[:, 0])
    shares = mixtures.shares(estimates, np.ones_like(estimates))
    np.testing.assert_allclose(shares[:, 0], in_slabs @ (slabs / (1 + slabs)) / total)
    np.testing.assert_allclose(mixtures.included[:, 0], in_slabs.sum(1) / total)


def test_shrinkage_is_least_squares_on_free_and_clear_terms_and_drops_the_rest():
    rng = np.random.default_rng(1)
    design = rng.normal(size=(1000, 22)) + 0.5 * rng.normal(size=(1000, 1))
    y = 0.03 * design[:, 0] + design[:, 1] + rng.normal(size=1000)
    precision, score = torch.from_numpy(design.T @ design), torch.from_numpy(design.T @ y)
    problem = Problem(precision[None], score[None], torch.ones(22).double(), 1000)
    found = shrink(problem, [FREE] + [Family("searched", 100)] * 21, torch.full((22,), 30.0).double(), 30)
    np.testing.assert_allclose(found.mean[0, :2], np.linalg.lstsq(design[:, :2], y)[0], atol=0.01)
    torch.testing.assert_close(found.covariance[0, :2, :2], precision[:2, :2].inverse(), rtol=0.15, atol=0)
    assert found.included[0, 1] > 0.99 and found.mean[0, 2:].abs().max() < 0.01


@pytest.mark.parametrize(("room", "remade"), [(1000, 0), (400, 200)])
def test_a_stream_makes_a_block_again_only_for_rows_that_it_has_no_room_for(tmp_path, monkeypatch, room, remade):
    monkeypatch.setattr("pipcfr_cli.engine.store.CHUNK_ROWS", {"cpu": 100})
    monkeypatch.setattr(inputs, "SAMPLE_ROWS", 200)
    monkeypatch.setattr(inputs, "KEPT_CELLS", room)
    store, made = make_job(tmp_path, study(800)).store, []
    stream = ChunkStream.over(store).plus(lambda chunk: made.append(len(chunk.rows)) or 2 * chunk.rows.y[None])
    list(stream.everything(id))
    made.clear()
    again = torch.cat(list(stream.everything(lambda chunk: chunk.inputs.blocks[1][0])))
    assert torch.equal(again, 2 * store.sample(800).y)
    assert sum(made) == remade
