"""The default estimator's student: the rival accounts of the effect are averaged, each by its evidence in Y."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from pipcfr_cli.core.settings import FOLDS
from pipcfr_cli.engine.transfers import uploaded_like
from pipcfr_cli.methods.default.blend import Blend
from pipcfr_cli.methods.default.patterns import Pattern, SmoothBasis
from pipcfr_cli.methods.default.student import Candidates, Effects, Student
from pipcfr_cli.nuisance import Features, Nuisance
from pipcfr_cli.regression import EPS, Chunk, pick
from pipcfr_cli.regression.averaging import Evidence, Prior, average, contrast, level_of
from pipcfr_cli.regression.inputs import applied, each_fold, jackknife_variance

LEVEL, SLOPE, HUMP, BLEND, MULTIPLYING, PATTERNS = range(6)  # the places of the coefficients
AXES = 12  # of the posterior, that are saved; the rest becomes one variance

# The prior probability of each account, up to a factor. They are choices, not derived.
NO_EFFECT, ONE_EFFECT, MULTIPLIES, FOLLOWS_PROGNOSIS = 1.0, 0.05, 0.025, 0.3
AS_PATTERN, AS_TILTED_PATTERN, AS_BLEND, AS_ALL = 0.8, 0.5, 0.05, 0.02
RATIO_POWER = 3  # the blend's grows by this power of its signal-to-noise ratio
HALF_BLEND = 0.4  # of the blend's probability: that it is half right, and a pattern is the other half
# Prior spreads, in units of the effect's size.
WIDE, FAIR, SLIGHT = 2.0, 0.4, 0.25

# What the posteriors leave out of a row's variance. These were set by simulation.
FOLD_SPREAD = 0.6  # of the blend's jackknife variance over folds, which carries the errors of responses and networks
FAINT_TERMS = 2.0  # times the variance of the average effect, for terms too faint to be found
PATTERN_VARIANCE = 1.5  # times a pattern's own
PATTERN_BIAS = 0.2  # of the effect's size: a surrogate's effect is only roughly in proportion to Y's


class Distillation:
    """One regression of Y on the rivals: a level, the prognosis, the blend, a multiplying effect and the patterns."""

    def __init__(self, nuisance: Nuisance, features: Features, blend: Blend, patterns: Sequence[Pattern]) -> None:
        self._nuisance, self._features, self._blend, self._patterns = nuisance, features, blend, patterns
        outcome, head = features.job.outcome, features.stream.head_inputs()
        means, variance = blend.with_variance(head)
        self._blend_variance, bounds = variance.mean(), uploaded_like(outcome.bounds, means)
        ends = bounds[:, None] if outcome.kind == "binary" else features.pilot.logs.origin
        self._candidates = Candidates(SmoothBasis.of(features.pilot.outcome.leading), ends, bounds)
        self._regressors, treatments = self._candidates(head, means), len(means) - 1
        self._smooth = slice(treatments + 1, None)
        self._terms = rival_terms(patterns, features.job.shared_loadings, self._regressors)

    def evidence(self, chunk: Chunk, y: Tensor, weight: Tensor, log_variance: Tensor) -> Evidence:
        rows, means = chunk.rows, self._blend.means(chunk.held_out)
        propensities = self._features.propensities(chunk)[1]
        data = contrast(rows, y, weight, self._nuisance.held_in_range(means), propensities, log_variance)
        regressors = self._candidates(chunk.held_out, means)
        terms = self._terms[1:, : -len(data.contrasts)]
        rivals = pick(applied(terms.flatten(1, 2), regressors), rows.fold).unflatten(0, terms.shape[1:3])
        design = torch.cat(
            [(rivals * data.contrasts).sum(1), departures(self._features.job.shared_loadings) @ data.contrasts]
        )
        return Evidence.of(rows, data, design.double(), sandwich=True)

    def student(self, evidence: Evidence) -> Student:
        """Its effects are not yet centred."""
        features, terms = self._features, self._terms
        grams = evidence.grams()
        level, error = level_of(grams)
        sizes = (grams[0].diagonal()[:-1] / grams[0, 0, 0].clamp_min(EPS)).sqrt().clamp_min(1e-6)  # of each term
        values = terms[0] @ self._regressors
        size = math.hypot(level, 2 * error, min(float(values[BLEND].std(correction=0)), float(sizes[BLEND])))
        blend_level = float(grams[0, 0, BLEND]) * error**2
        shown = max(float(sizes[BLEND]) ** 2 - blend_level**2, EPS)  # its variance over rows, by their precision
        checked = min(shown / max(float(values[BLEND].var(1, correction=0).mean()), EPS), 1.0)
        signal_to_noise = (1 + shown / float(self._blend_variance + error**2)) * checked
        found = average(grams, self._priors(size / sizes, size, blend_level, signal_to_noise))

        coefficients, covariance = uploaded_like(found.coefficients, terms), uploaded_like(found.covariance, terms)
        squares = covariance.diagonal() + coefficients[0].square()
        covariance = torch.einsum("paf,pq,qag->afg", terms[0], covariance, terms[0])
        for place, pattern in enumerate(self._patterns, PATTERNS):
            covariance[:, self._smooth, self._smooth] += PATTERN_VARIANCE * squares[place] * pattern.covariance
        axes, rest = leading_axes(covariance, self._regressors)
        reliance, gaps = min(float(squares[BLEND]), 1.0), self._nuisance.gaps
        rest += FAINT_TERMS * error**2 + (1 - reliance) * (PATTERN_BIAS * level) ** 2 + gaps.of_every_row.square()
        coefficients = torch.einsum("kp,kpaf->kaf", coefficients, terms)
        loadings = features.job.shared_loadings
        constant, multiplying = (loadings @ terms[0, place] / len(loadings) for place in (LEVEL, MULTIPLYING))
        in_proportion = multiplying / (multiplying @ self._regressors).mean().clamp_min(1e-9)
        rising = constant.lerp(in_proportion, float(found.weights[0]))  # the first account multiplies
        effects = Effects(self._candidates, coefficients, axes, rising, reliance, gaps.floors, gaps.spread)
        student = Student(features.propensity, features.learned, self._blend, rest, effects)
        return replace(student, extra_variance=rest + reliance * FOLD_SPREAD * self._jackknife(student))

    def _priors(self, units: Tensor, size: float, blend_level: float, signal_to_noise: float) -> list[Prior]:
        """`units` are the coefficients at which each term is of the effect's `size`. The blend is the likelier,
        the more its variation stands out from its own error: what S showed it, Y alone may be too noisy to confirm."""
        patterns = range(PATTERNS, PATTERNS + len(self._patterns))

        def prior(probability: float, spreads: dict[int, float], blend: float = 0.0) -> Prior:
            spread, mean = torch.zeros_like(units), torch.zeros_like(units)
            spread[patterns.stop :] = size
            for place, value in spreads.items():
                spread[place] = value * units[place]
            mean[BLEND], mean[LEVEL] = blend, -blend * blend_level
            return Prior(probability, spread, mean)

        as_blend, tilt = AS_BLEND * signal_to_noise**RATIO_POWER, dict.fromkeys((LEVEL, SLOPE, HUMP), SLIGHT)
        some_of_each = {BLEND: FAIR / float(units[BLEND])} | dict.fromkeys(patterns, FAIR)
        return [
            prior(MULTIPLIES, {MULTIPLYING: WIDE}),
            prior(NO_EFFECT, {}),
            prior(ONE_EFFECT, {LEVEL: WIDE}),
            prior(FOLLOWS_PROGNOSIS, {LEVEL: WIDE, SLOPE: FAIR, HUMP: FAIR}),
            prior(as_blend, {LEVEL: WIDE}, blend=1),
            prior(AS_ALL, {LEVEL: WIDE} | some_of_each, blend=0.5),
            *(prior(as_blend * HALF_BLEND / len(patterns), {place: WIDE}, blend=0.5) for place in patterns),
            *(prior(AS_PATTERN / len(patterns), {place: WIDE}) for place in patterns),
            *(prior(AS_TILTED_PATTERN / len(patterns), {place: WIDE} | tilt) for place in patterns),
        ]

    def _jackknife(self, student: Student) -> Tensor:
        """[arms - 1] the mean variance of the blend's effects about their level."""
        x = self._features.stream.head_inputs().blocks[0].T
        effects = torch.stack([self._blend.effects(student.inputs(x, fold)) for fold in each_fold(x)])
        return jackknife_variance(effects).mean(1)


def rival_terms(patterns: Sequence[Pattern], loadings: Tensor, regressors: Tensor) -> Tensor:
    """[1 + FOLDS, coefficients, arms - 1, features]: what each coefficient multiplies in each arm's effect. The last
    coefficients let the arms' levels differ."""
    treatments = len(loadings)
    terms = regressors.new_zeros(1 + FOLDS, PATTERNS + len(patterns) + treatments, treatments, len(regressors))
    identity, constant = torch.eye(treatments, device=regressors.device), treatments + 1
    for place in (LEVEL, SLOPE, HUMP):
        terms[:, place, :, constant + place] = loadings
    terms[:, BLEND, :, :treatments] = identity
    terms[:, MULTIPLYING, :, treatments] = loadings
    for place, pattern in enumerate(patterns, PATTERNS):
        terms[:, place, :, constant:] = pattern.coefficients
    terms[:, -treatments:, :, constant] = departures(loadings)
    return terms


def departures(loadings: Tensor) -> Tensor:
    """The projection of the treatments' effects on what they do not share."""
    return torch.eye(len(loadings), device=loadings.device) - loadings.outer(loadings) / len(loadings)


def leading_axes(covariance: Tensor, regressors: Tensor) -> tuple[Tensor, Tensor]:
    """The few axes [arms - 1, axes, features] of each covariance that most move rows like these, and the
    mean variance along the others."""
    variances, turn = torch.linalg.eigh(covariance.double())
    root = turn * variances.clamp_min(0).sqrt()[:, None]
    energy, turn = torch.linalg.eigh(root.mT @ (regressors @ regressors.T).double() @ root / regressors.shape[1])
    return (root @ turn[..., -AXES:]).mT.to(regressors), energy[:, :-AXES].sum(1).clamp_min(0).to(regressors)
