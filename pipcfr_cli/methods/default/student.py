"""The student: all that is saved. It needs X alone."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pipcfr_cli.engine import Prediction
from pipcfr_cli.methods.default.blend import Blend
from pipcfr_cli.methods.default.patterns import SmoothBasis
from pipcfr_cli.nuisance.features import LearnedFeature, inputs_of, with_learned
from pipcfr_cli.nuisance.propensity import Propensity, unanswered
from pipcfr_cli.regression import Inputs, pick
from pipcfr_cli.regression.inputs import applied


@dataclass(frozen=True)
class Candidates:
    """What the final effects are a linear function of."""

    basis: SmoothBasis
    ends: Tensor  # [0 to 2, 1] the outcomes at which an effect that multiplies would vanish
    bounds: Tensor  # [2] of the outcome

    def __call__(self, inputs: Inputs, means: Tensor) -> Tensor:
        """[features, rows]: the blend's effects; what a multiplying effect is in proportion to; the smooth basis."""
        size = (means.mean(0).clamp(*self.bounds) - self.ends).abs().prod(0)[None]
        return torch.cat([means[1:] - means[:1], size, self.basis(inputs)])


@dataclass(frozen=True)
class Effects:
    candidates: Candidates
    coefficients: Tensor  # [1 + FOLDS, arms - 1, features]
    axes: Tensor  # [arms - 1, axes, features] of their posterior, each one standard deviation long
    level: Tensor  # [features] the change in the coefficients that best raises the mean effect by 1
    reliance: float  # on the blend, whose own variance counts by this much
    floors: Tensor  # [arms] a row with a smaller propensity of an arm is partly extrapolated to
    spread: Tensor  # [arms - 1] the standard deviation of an effect that is wholly extrapolated

    def __call__(self, regressors: Tensor, fold: Tensor | None) -> Tensor:
        """[arms - 1, rows]"""
        if fold is None:
            return self.coefficients[0] @ regressors
        return pick(applied(self.coefficients[1:], regressors), fold)

    def outcomes(self, means: Tensor, propensities: Tensor, effects: Tensor) -> Tensor:
        """[arms, rows] that differ by `effects`, and are as the `means` on average over the arms that rows get."""
        control = ((propensities * means).sum(0) - (propensities[1:] * effects).sum(0)).clamp(*self.candidates.bounds)
        return torch.cat([control[None], control + effects]).clamp(*self.candidates.bounds)


@dataclass(frozen=True)
class Student:
    propensity: Propensity
    learned: tuple[LearnedFeature, ...]
    blend: Blend
    extra_variance: Tensor  # [arms - 1] the variance that the posteriors leave out
    effects: Effects

    def predict(self, x: Tensor) -> Prediction:
        return self.predict_from(self.propensity.inputs(x))

    def predict_from(self, first_blocks: Inputs) -> Prediction:
        """Held out, if the blocks say so."""
        outcomes, variance = self.outcomes(with_learned(first_blocks, self.learned))
        return Prediction(outcomes.T, variance.sqrt().T)

    def inputs(self, x: Tensor, fold: Tensor | None = None) -> Inputs:
        return inputs_of(self.propensity, self.learned, x, fold)

    def outcomes(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """[arms, rows], and the variance of each effect [arms - 1, rows]."""
        means, variance = self.blend.with_variance(inputs)
        effects = self.effects
        regressors, propensities = effects.candidates(inputs, means), self.propensity.propensities(inputs)
        means = effects.outcomes(means, propensities, effects(regressors, inputs.fold))
        extrapolation = unanswered(propensities / effects.floors[:, None]) * effects.spread[:, None]
        variance = (
            effects.reliance * variance + applied(effects.axes, regressors).square_().sum(1) + extrapolation.square()
        )
        return means, variance + self.extra_variance[:, None]

    def both_effects(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """[arms - 1, rows] its own, before outcomes are held to their range; and the blend's."""
        means = self.blend.means(inputs)
        return self.effects(self.effects.candidates(inputs, means), inputs.fold), means[1:] - means[:1]

    def shifted(self, shifts: Tensor) -> Student:
        """With `shifts` [arms - 1] added to its mean effects."""
        coefficients = self.effects.coefficients + shifts[:, None] * self.effects.level
        return replace(self, effects=replace(self.effects, coefficients=coefficients))
