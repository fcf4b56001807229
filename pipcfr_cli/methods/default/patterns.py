"""Patterns: the effect on a light-tailed surrogate for the outcome, as a smooth function of X.

Where outcomes have heavy tails, who responds shows far more clearly in the logarithm of a residual than in Y itself.
"""

import math
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

from pipcfr_cli.engine.transfers import uploaded_like
from pipcfr_cli.nuisance import Features
from pipcfr_cli.nuisance.adjustment import noise_features
from pipcfr_cli.nuisance.pilot import DEGREE, Pilot
from pipcfr_cli.nuisance.propensity import PILOT
from pipcfr_cli.regression import Chunk, Inputs, Noise, fit_noise, fit_ridge, indicators, weighted_mean
from pipcfr_cli.regression.averaging import Evidence, Prior, average, contrast, level_of
from pipcfr_cli.regression.smoother import Lines, Waves

WAVES = 128  # bounds the cost of scoring
FREQUENCIES = (1.5, 3.5)  # in radians a standard deviation, over all inputs together
POLYNOMIALS = (0.7, 0.7, 0.1, 0.1)  # their prior spreads: a slope or a hump is far likelier than a wiggle
# The size of the variation over that of the average effect, and its prior probability.
SIZES = {0.0: 0.15, 0.1: 0.05, 0.25: 0.15, 0.6: 0.45, 1.5: 0.15, 4.0: 0.05}
APART = (0.0, 0.7)  # how much of that may differ between treatments
VAGUE = 10.0  # the prior spread of the average effect, over its size
OWN_FEATURES = 160  # for all arms together, beside those that they share


@dataclass(frozen=True)
class SmoothBasis:
    """A constant, the polynomials in the prognosis, a bounded line for each leading input, and waves of those."""

    leading: Lines
    waves: Waves

    @staticmethod
    def of(leading: Lines) -> SmoothBasis:
        width = len(leading.columns)
        scales = uploaded_like(FREQUENCIES, leading.mean).repeat(WAVES // 2 * (width > 0)) / max(width, 1) ** 0.5
        return SmoothBasis(leading, Waves.drawn(scales[:, None].expand(-1, width)))

    def __call__(self, inputs: Inputs) -> Tensor:
        lines = self.leading(inputs).div_(2).tanh_().mul_(2)
        prognosis = inputs.blocks[PILOT][1 : 1 + DEGREE]
        return torch.cat([torch.ones_like(prognosis[:1]), prognosis, lines, self.waves(lines)])

    def spreads(self) -> Tensor:
        """[3, features] for the prognosis, the lines and the waves: prior spreads that add up to a variance of 1."""
        lines, waves = len(self.leading.columns), len(self.waves.phases)
        parts = [torch.tensor(POLYNOMIALS), torch.ones(lines) / lines**0.5, torch.ones(waves) * 2**0.5 / waves**0.5]
        return functional.pad(torch.block_diag(*(part[None] for part in parts)), (1, 0))


@dataclass(frozen=True)
class Pattern:
    coefficients: Tensor  # [1 + FOLDS, arms - 1, features]
    covariance: Tensor  # [arms - 1, features, features]


def asinh_scaled(residuals: Tensor, weight: Tensor) -> Tensor:
    """[columns, rows] straight within the usual size of a residual, and logarithmic past it."""
    return (residuals / weighted_mean(residuals.abs(), weight)[:, None].clamp_min(1e-6)).asinh()


def baseline_features(features: Features, sample: Chunk) -> list[Tensor]:
    return [sample.inputs.blocks[PILOT][: 1 + DEGREE], features.pilot.outcome.leading(sample.inputs)]


def discriminant(features: Features, sample: Chunk, post: Tensor, outcome: Tensor, weight: Tensor) -> Tensor:
    """The combination of `outcome` and the residuals of `post` [columns, rows] that best shows treatment."""
    rows, smooth = sample.rows, baseline_features(features, sample)
    amounts = Lines.of(sample.inputs, features.propensity.factors.skewed[: len(smooth[1])])(sample.inputs)

    def residuals(groups: list[Tensor], targets: Tensor, weight: Tensor) -> Tensor:
        return targets - fit_ridge([targets[:0], *groups], targets, weight, rows.fold)(torch.cat(groups), rows.fold)

    precision = weight * (-sample.inputs.take([features.noise])[0]).exp()
    of_s = asinh_scaled(residuals([*smooth, amounts], post, precision), weight)
    shown = residuals(smooth, torch.cat([of_s, outcome]), weight)
    moved = features.propensities(sample)[1][:1] - (rows.arm == 0).float()
    return (moved - residuals([shown], moved, weight))[0]


@dataclass(frozen=True)
class ArmNoise:
    """The noise of one target in every arm."""

    pilot: Pilot
    noise: Noise

    @staticmethod
    def fit(pilot: Pilot, sample: Chunk, residual: Tensor, weight: Tensor) -> ArmNoise:
        rows = sample.rows
        return ArmNoise(pilot, fit_noise(noise_features(pilot, sample, rows.arm), residual, weight, rows.fold))

    def __call__(self, chunk: Chunk) -> Tensor:
        """[arms, rows] the log of the variance, held out."""
        arms = (torch.full_like(chunk.rows.arm, arm) for arm in range(len(self.pilot.arm_levels)))
        regressors = (torch.cat(noise_features(self.pilot, chunk, arm)) for arm in arms)
        return torch.stack([self.noise(each, chunk.rows.fold) for each in regressors])


def fit_pattern(features: Features, sample: Chunk, basis: SmoothBasis, surrogate: Tensor, weight: Tensor) -> Pattern:
    """Treatments share a smooth effect. Where there are several, each may differ from it in its first features."""
    rows, arms, regressors = sample.rows, features.job.store.shape.arms, basis(sample.inputs)
    groups = [indicators(rows.arm, arms)[1:], *baseline_features(features, sample)]
    baseline = fit_ridge(groups, surrogate[None], weight, rows.fold)
    fitted, levels = baseline(torch.cat(groups), rows.fold)[0], baseline.coefficients[0, 0, : arms - 1]
    means = fitted - levels @ groups[0] + functional.pad(levels, (1, 0))[:, None]
    noise = ArmNoise.fit(features.pilot, sample, surrogate - fitted, weight)(sample)
    data = contrast(rows, surrogate, weight, means, features.propensities(sample)[1], noise)

    centre = weighted_mean(regressors, data.weight * data.contrasts.square().sum(0))
    centre[0] = 0
    regressors -= centre[:, None]
    own = 0 if arms == 2 else len(regressors) - len(basis.waves.phases)
    own = own if own * (arms - 1) <= OWN_FEATURES else 3
    loadings = features.job.shared_loadings
    apart = (data.contrasts[:, None] * regressors[:own]).flatten(0, 1)
    grams = Evidence.of(
        rows, data, torch.cat([(loadings[:, None] * data.contrasts).sum(0) * regressors, apart])
    ).grams()
    found = average(grams, pattern_priors(grams, basis.spreads(), own, arms - 1))

    # From the shared and the arms' own coefficients of centred features, to each arm's of the basis.
    uncentred = torch.eye(len(regressors)).double()
    uncentred[0] -= centre.cpu()
    owned = torch.eye(arms - 1)[:, None, :, None] * uncentred[None, :, None, :own]
    maps = torch.cat([loadings.cpu()[:, None, None] * uncentred, owned.flatten(2)], 2)
    coefficients = torch.einsum("afp,kp->kaf", maps, found.coefficients)
    return Pattern(*(uploaded_like(part, regressors) for part in (coefficients, maps @ found.covariance @ maps.mT)))


def pattern_priors(grams: Tensor, spreads: Tensor, own: int, treatments: int) -> list[Prior]:
    """Every set of the three kinds of variation, at every size; and for several treatments, shared or not."""
    level, error = level_of(grams)
    size = math.hypot(level, 2 * error)
    mixes = [torch.tensor(mix) for mix in product((0.0, 1.0), repeat=3) if any(mix)]
    shapes = [(SIZES[0], torch.zeros_like(spreads[0]))]
    for scale, probability in list(SIZES.items())[1:]:
        shapes += [(probability / len(mixes), scale * mix @ spreads / mix.sum() ** 0.5) for mix in mixes]
    priors = []
    for (probability, shape), apart in product(shapes, APART if own else APART[:1]):
        shared, each = size * shape, size * shape[:own] * apart
        shared[0], each[:1] = VAGUE * size, size
        spread = torch.cat([shared, each.repeat(treatments)])
        priors.append(Prior(probability, spread, 0 * spread))
    return priors
