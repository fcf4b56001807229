"""The student: all that is saved. It needs X alone."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pipcfr_cli.surfaces.blend import Blend
from pipcfr_cli.surfaces.ground import Signal, inputs_of
from pipcfr_cli.surfaces.inputs import Inputs, pick
from pipcfr_cli.surfaces.overlap import unanswered
from pipcfr_cli.surfaces.patterns import SmoothBasis
from pipcfr_cli.surfaces.propensity import Propensity


@dataclass(frozen=True)
class Candidates:
    """What the final effects are a linear function of."""

    basis: SmoothBasis
    ends: Tensor  # [0 to 2, 1] the outcomes at which an effect that multiplies would vanish
    bounds: Tensor  # [2] of the outcome

    def __call__(self, inputs: Inputs, means: Tensor) -> Tensor:
        """[features, rows]: the blend's effects; what a multiplying effect is in proportion to; the smooth basis."""
        size = (means.mean(0).clamp(*self.bounds) - self.ends).abs().prod(0, keepdim=True)
        return torch.cat([means[1:] - means[:1], size, self.basis(inputs)])


@dataclass(frozen=True)
class Effects:
    candidates: Candidates
    coefficients: Tensor  # [1 + FOLDS, arms - 1, features]
    axes: Tensor  # [arms - 1, axes, features] of their posterior, each one standard deviation long
    level: Tensor  # [features] the change in the coefficients that best raises the mean effect by 1
    reliance: float  # on the blend, whose own variance counts by this much
    floors: Tensor  # [arms] a row with a smaller chance of an arm is partly extrapolated to
    spread: Tensor  # [arms - 1] the standard deviation of an effect that is wholly extrapolated

    def __call__(self, features: Tensor, fold: Tensor | None) -> Tensor:
        """[arms - 1, rows]"""
        return self.coefficients[0] @ features if fold is None else pick(self.coefficients[1:] @ features, fold)

    def outcomes(self, means: Tensor, chances: Tensor, effects: Tensor) -> Tensor:
        """[arms, rows] that differ by `effects`, and are as the `means` on average over the arms that rows get."""
        control = ((chances * means).sum(0) - (chances[1:] * effects).sum(0)).clamp(*self.candidates.bounds)
        return torch.cat([control[None], control + effects]).clamp(*self.candidates.bounds)


@dataclass(frozen=True)
class Student:
    propensity: Propensity
    signals: tuple[Signal, ...]
    blend: Blend
    doubt: Tensor  # [arms - 1] the variance that the posteriors leave out
    effects: Effects | None = None  # None in a model of format 1, whose effects are the blend's

    def inputs(self, x: Tensor, fold: Tensor | None = None) -> Inputs:
        return inputs_of(self.propensity, self.signals, x, fold)

    def outcomes(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """[arms, rows], and the variance of each effect [arms - 1, rows]."""
        means, variance = self.blend.with_variance(inputs)
        if effects := self.effects:
            features, chances = effects.candidates(inputs, means), self.propensity.chances(inputs)
            means = effects.outcomes(means, chances, effects(features, inputs.fold))
            extrapolation = unanswered(chances / effects.floors[:, None]) * effects.spread[:, None]
            variance = effects.reliance * variance + (effects.axes @ features).square_().sum(1) + extrapolation.square()
        return means, variance + self.doubt[:, None]

    @property
    def reliance(self) -> float:
        return self.effects.reliance if self.effects else 1.0

    def both_effects(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """[arms - 1, rows] its own, before outcomes are held to their range; and the blend's."""
        assert self.effects
        means = self.blend.means(inputs)
        return self.effects(self.effects.candidates(inputs, means), inputs.fold), means[1:] - means[:1]

    def shifted(self, shifts: Tensor) -> "Student":
        """With `shifts` [arms - 1] added to its mean effects."""
        assert self.effects
        coefficients = self.effects.coefficients + shifts[:, None] * self.effects.level
        return replace(self, effects=replace(self.effects, coefficients=coefficients))
