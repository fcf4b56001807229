"""Bayesian model averaging for effects: an R-learner (Nie and Wager, 2021) with precision weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from pipcfr_cli.encoding.rows import CLUSTERS
from pipcfr_cli.engine import Rows
from pipcfr_cli.engine.transfers import downloaded
from pipcfr_cli.regression.inputs import EPS, indicators, pick, sum_by
from pipcfr_cli.regression.ridge import gram_by_fold, whitened, with_folds_left_out

MODEL_SHARE = 1 / 3  # of a score's variance: the rows' own show too little where none of them is an outlier
UNLIKELY = 1e-3  # a model with less of the posterior is left out of the folds' averages


class Contrasted(NamedTuple):
    """Rows for which response = contrasts · effects + noise of variance 1 / weight."""

    contrasts: Tensor  # [arms - 1, rows]
    response: Tensor
    weight: Tensor
    residual: Tensor  # what the means left


def contrast(
    rows: Rows, y: Tensor, weight: Tensor, means: Tensor, propensities: Tensor, log_variance: Tensor
) -> Contrasted:
    """The last three are [arms, rows]. Weights that differ by arm change each arm's part in a kind of row, so the
    propensities are weighted too; an error in the means then leaves no bias."""
    precision = (-log_variance).exp()
    shares = propensities.clamp(1e-4, 1) * precision
    shares /= shares.sum(0)
    given = indicators(rows.arm, len(means))
    response, residual = y - (shares * means).sum(0), y - pick(means, rows.arm)
    return Contrasted((given - shares)[1:], response, weight * pick(precision, rows.arm), residual)


class Evidence(NamedTuple):
    """The sums that a regression of the response on a design is fitted from.

    The noise is set by the variance of the level's score, by cluster. With `sandwich`, every term's own score counts,
    so that a few outliers cannot make the case for one.
    """

    gram: Tensor  # [FOLDS, p + 1, p + 1]
    scores: Tensor  # [CLUSTERS, 1 or p]

    @staticmethod
    def of(rows: Rows, data: Contrasted, design: Tensor, sandwich: bool = False) -> Evidence:
        """The design's first row is the contrast of any treatment with none."""
        gram = gram_by_fold(torch.cat([design, data.response[None]]).mul_(data.weight.sqrt()), rows.fold)
        scores = (design[: None if sandwich else 1] * data.weight * data.residual).T.double().contiguous()
        return Evidence(gram, sum_by(rows.cluster, scores, CLUSTERS))

    def grams(self) -> Tensor:
        """[1 + FOLDS, p + 1, p + 1], for a noise of 1."""
        gram, scores = downloaded(*self)
        noise = (scores[:, 0].square().sum() / gram[:, 0, 0].sum().clamp_min(EPS)).clamp_min(EPS)
        grams = with_folds_left_out(gram) / noise
        if scores.shape[1] > 1:
            precision = grams[:, :-1, :-1]
            variance = scores.T @ scores / noise**2 * (grams[:, :1, :1] / grams[0, 0, 0].clamp_min(EPS))
            variance = (1 - MODEL_SHARE) * variance + MODEL_SHARE * precision
            unit = precision[0].diagonal().clamp_min(EPS).rsqrt()
            inverse = torch.linalg.pinv(variance * unit.outer(unit), rtol=1e-8, hermitian=True) * unit.outer(unit)
            grams[:, :-1] = precision @ inverse @ grams[:, :-1]
        return grams


def level_of(grams: Tensor) -> tuple[float, float]:
    """The effect if it were the same for all, and its standard error."""
    precision = max(float(grams[0, 0, 0]), EPS)
    return float(grams[0, 0, -1]) / precision, precision**-0.5


class Prior(NamedTuple):
    """One model: independent normal coefficients."""

    probability: float
    spread: Tensor
    mean: Tensor


@dataclass(frozen=True)
class ModelAverage:
    coefficients: Tensor  # [1 + FOLDS, p]
    covariance: Tensor  # within the models and between them
    weights: Tensor  # [models]


def average(grams: Tensor, priors: Sequence[Prior]) -> ModelAverage:
    log_prior = torch.tensor([prior.probability for prior in priors]).double().log()
    spread, mean = (torch.stack([getattr(prior, name) for prior in priors]).double() for name in ("spread", "mean"))

    def solve(gram: Tensor, models: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The models' weights, their coefficients and the factors of their precisions."""
        precision, score, root, start = gram[:-1, :-1], gram[:-1, -1], spread[models], mean[models]
        factor, gradient = torch.linalg.cholesky(whitened(precision, root)), root * (score - start @ precision)
        step = torch.cholesky_solve(gradient[..., None], factor)[..., 0]
        fit = (start * (score - start @ precision / 2)).sum(1) + (step * gradient).sum(1) / 2
        log_evidence = fit - factor.diagonal(dim1=1, dim2=2).log().sum(1)
        return (log_prior[models] + log_evidence).softmax(0), start + root * step, factor

    weights, found, factor = solve(grams[0], torch.arange(len(priors)))
    likely = (weights > UNLIKELY).nonzero().flatten()
    folds = [torch.matmul(*solve(gram, likely)[:2]) for gram in grams[1:]]
    coefficients = torch.stack([weights @ found, *folds])
    within = torch.cholesky_inverse(factor[likely]) * spread[likely, :, None] * spread[likely, None]
    apart = (found - coefficients[0]) * weights[:, None].sqrt()
    return ModelAverage(coefficients, (weights[likely, None, None] * within).sum(0) + apart.T @ apart, weights)
