"""The default's closed-form parts, against the formulas that they stand for."""

import numpy as np
import pytest
import torch
from scipy.special import eval_legendre
from scipy.stats import multivariate_normal, rankdata
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge

from pipcfr_cli.engine import Team
from pipcfr_cli.methods.default.centring import pooled
from pipcfr_cli.methods.default.distilling import departures
from pipcfr_cli.nuisance.pilot import DEGREE, interpolated_rank, legendre
from pipcfr_cli.regression.averaging import Prior, average
from pipcfr_cli.regression.factors import EXACT_WIDTH, principal_axes
from pipcfr_cli.regression.levels import Residuals, effect_variance, fit_levels, intraclass_correlation
from pipcfr_cli.regression.logs import find_logs, ranks
from pipcfr_cli.regression.noise import fit_noise
from pipcfr_cli.regression.ridge import fit_ridge, gram_by_fold, gram_of


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def test_ridge_keeps_a_group_that_matters_drops_one_that_does_not_and_holds_folds_out():
    useful, idle, fold = normal(5, 2000), normal(40, 2000, seed=1), torch.arange(2000) % 5
    y = 3 + useful.sum(0, keepdim=True) + normal(1, 2000, seed=2)

    def fitted(targets):
        return fit_ridge([useful[:0], useful, idle], targets, torch.ones(2000), fold)

    ridge = fitted(y)
    assert ridge.coefficients[0, 0, :5].tolist() == pytest.approx([1] * 5, abs=0.07)
    assert ridge.coefficients[0, 0, 5:].abs().max() < 0.015
    spoilt = fitted(y + 2 * useful[0] * (fold == 0)).coefficients[:, 0, 0] - ridge.coefficients[:, 0, 0]
    assert abs(spoilt[1]) < 0.01 and spoilt[2:].min() > 0.3


def test_models_are_weighted_by_their_marginal_likelihood():
    design = normal(3, 40).double()
    y = 0.5 * design[0] + normal(40, seed=1)
    both = torch.cat([design, y[None]])
    priors = [Prior(0.7, torch.tensor([1.0, 0, 0]), torch.zeros(3)), Prior(0.3, torch.full((3,), 0.3), torch.eye(3)[0])]
    evidence = [
        p.probability
        * multivariate_normal(p.mean.double() @ design, design.T * p.spread**2 @ design + torch.eye(40)).pdf(y)
        for p in priors
    ]
    found = average((both @ both.T).expand(6, 4, 4), priors)
    assert found.weights.tolist() == pytest.approx(np.array(evidence) / sum(evidence), abs=1e-3)


def test_levels_are_a_mixed_model_and_leave_a_rows_own_residual_out():
    group = torch.arange(6000) % 1000
    values = (normal(1000)[group] + normal(6000, seed=1))[:, None]
    rows = Residuals(torch.stack([torch.arange(6000) // 6, group], 1), values, torch.ones(6000))
    assert intraclass_correlation(group, values, rows.weight).share == pytest.approx(0.5, abs=0.05)
    levels = fit_levels(rows, lambda: [rows], [0, 1], Team(torch.device("cpu")))
    (level,) = levels.parts
    others = values[group == 0][1:].sum() / (5 + level.pooling)
    assert level.grouping == 1 and levels.without_own(rows)[0, 0] == pytest.approx(float(others), abs=1e-4)


def test_a_level_that_indicators_could_cancel_tells_nothing_of_a_rows_own_residual():
    group = torch.arange(600) % 60
    rows = Residuals(group[:, None], (normal(60)[group] + normal(600, seed=1))[:, None], torch.ones(600))
    levels = fit_levels(rows, lambda: [rows], [0], Team(torch.device("cpu"))).without_own(rows).view(10, 60)
    assert levels.std(1).min() > 0.5 and levels.std(0).max() < 1e-6


def test_the_noise_model_finds_how_the_variance_grows():
    driver = normal(1, 8000)
    noise = fit_noise([driver], (0.6 * driver[0]).exp() * normal(8000, seed=1), torch.ones(8000))
    assert noise(torch.tensor([[0.0, 1.0]])).diff().item() == pytest.approx(1.2, abs=0.06)


def test_only_skewed_columns_become_logarithms_and_can_be_undone():
    bell = normal(3000)
    columns = torch.stack([bell, (1.5 * bell).exp(), -(1.5 * bell).exp(), (bell > 1).float()])
    logs = find_logs(columns)
    assert logs.columns.tolist() == [1, 2]
    assert torch.corrcoef(torch.cat([bell[None], logs(columns)]))[0, 1:].abs().min() > 0.98
    assert torch.allclose(logs.undone(logs(columns)), columns[1:3], rtol=1e-3, atol=1e-3)


def test_averages_are_pooled_only_as_far_as_they_look_alike():
    averages = torch.tensor([0.0, 1, 2, 3, 4])
    assert pooled(averages, torch.full((5,), 0.8), departures(torch.ones(5))).tolist() == pytest.approx(
        [0.4, 1.2, 2, 2.8, 3.6]
    )
    assert pooled(averages, torch.full((5,), 50.0), departures(torch.ones(5))).tolist() == pytest.approx([2] * 5)
    assert pooled(averages[:3], torch.full((3,), 50.0), departures(torch.ones(3))).tolist() == [0, 1, 2]


def test_ridge_with_a_given_prior_is_scikit_learns_on_all_rows_and_without_each_fold():
    x, fold, ones = normal(4, 300), torch.arange(300) % 5, torch.ones(300)
    y = 2 + x[:1] - x[1:2] + normal(1, 300, seed=1)
    ridge = fit_ridge([x], y, ones, fold, variances=torch.full((4,), 1 / 50))
    whole = Ridge(alpha=50).fit(x.T, y[0])
    np.testing.assert_allclose(ridge(x)[0], whole.predict(x.T), atol=2e-3)
    centred = (x - x.mean(1, keepdim=True)).T  # the folds share their means
    for own in (fold == k for k in range(5)):
        others = Ridge(alpha=50, fit_intercept=False).fit(centred[~own], y[0, ~own] - y.mean())
        np.testing.assert_allclose(ridge(x, fold)[0, own], others.predict(centred[own]) + y.mean().item(), atol=2e-3)


def test_the_prognosis_enters_as_orthonormal_legendre_polynomials():
    values, degrees = torch.linspace(-1, 1, 21), np.arange(1, DEGREE + 1)[:, None]
    wanted = eval_legendre(degrees, values.numpy()) * np.sqrt(2 * degrees + 1)
    np.testing.assert_allclose(legendre(values), wanted, atol=1e-5)


def test_ranks_are_interpolated_between_quantiles_and_ties_share_theirs():
    quantiles, values = normal(9).sort().values, 2 * normal(50, seed=1)
    wanted = np.interp(values, quantiles, np.linspace(0, 1, 9))
    np.testing.assert_allclose(interpolated_rank(values, quantiles), wanted, atol=1e-5)
    tied = values.round()
    np.testing.assert_allclose(ranks(tied[None])[0], (rankdata(tied) - 0.5) / 50, atol=1e-6)


@pytest.mark.parametrize("columns", [20, EXACT_WIDTH + 1], ids=["exact", "by power iteration"])
def test_principal_axes_are_scikit_learns(columns):
    x = normal(columns, 3) * torch.tensor([4.0, 2, 1]) @ normal(3, 300, seed=1) + normal(columns, 300, seed=2)
    variances, axes = principal_axes(x - x.mean(1, keepdim=True), 3)
    pca = PCA(3, svd_solver="full").fit(x.T)
    np.testing.assert_allclose(variances, pca.explained_variance_ * 299 / 300, rtol=1e-3)
    np.testing.assert_allclose(abs(axes.numpy() @ pca.components_.T), np.eye(3), atol=1e-3)


def test_the_variance_of_groups_own_effects_is_found_only_where_there_is_one():
    group, arm, noise = torch.arange(8000) // 20, torch.arange(8000) % 2, normal(8000)
    effects = 0.7 * normal(400, seed=1)
    found = effect_variance(group, arm, noise + arm * effects[group], 2)
    assert found.item() == pytest.approx(effects.square().mean().item(), rel=0.15)
    assert effect_variance(group, arm, noise + effects[group], 2).item() == 0


@pytest.mark.parametrize("columns", [1, 33, 300])
def test_a_gram_matrix_made_in_strips_and_by_fold_is_the_plain_product(columns):
    values, fold = torch.from_numpy(np.random.default_rng(0).normal(size=(columns, 50))), torch.arange(50) % 4
    torch.testing.assert_close(gram_of(values), values @ values.T)
    wanted = [values[:, fold == own] @ values[:, fold == own].T for own in range(5)]  # the last fold is empty
    torch.testing.assert_close(gram_by_fold(values, fold), torch.stack(wanted))
