"""Weighted sums of surfaces, and how two rival estimates of the same effects become one."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from pipcfr_cli.nuisance import Features
from pipcfr_cli.regression import EPS, Chunk, Inputs, Surface, Task, compare, pick

CANCELLED = 0.01  # where two parts' effects cancel, this share of them is taken to stay behind as error
SELECTION = 0.03  # of the effects' variance: what a posterior misses, since it takes its terms and features as given
NEGLIGIBLE = 0.05  # a rival with less weight is dropped, which makes scoring faster


@dataclass(frozen=True)
class Blend:
    """Rival estimates have weights that sum to 1; the parts of one estimate share its weight."""

    parts: tuple[Surface, ...]
    weights: tuple[float, ...]

    @staticmethod
    def sum_of(*parts: Surface) -> Blend:
        return Blend(parts, (1.0,) * len(parts))

    def total(self, measure: Callable[[Surface], Tensor]) -> Tensor:
        terms = (weight * measure(part) for weight, part in zip(self.weights, self.parts, strict=True))
        return sum(terms, torch.zeros(()))

    def means(self, inputs: Inputs) -> Tensor:
        """[arms, rows]"""
        return self.total(lambda part: part.means(inputs))

    def effects(self, inputs: Inputs) -> Tensor:
        """[arms - 1, rows]"""
        means = self.means(inputs)
        return means[1:] - means[:1]

    def with_variance(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """The means [arms, rows], and the posterior variance of each effect [arms - 1, rows]."""
        both = self.total(lambda part: torch.cat(part.with_variance(inputs)))
        return both[: self.parts[0].arms], both[self.parts[0].arms :]

    def risk(self, inputs: Inputs) -> Tensor:
        """The mean squared error to expect of the effects."""
        apart = self.total(lambda part: Blend.sum_of(part).effects(inputs).square().mean())
        means, variance = self.with_variance(inputs)
        effects = means[1:] - means[:1]
        cancelled = (apart - effects.square().mean()).clamp_min(0)
        unseen = (SELECTION * effects.var(1, correction=0).mean()).minimum(2 * variance.mean())
        return (variance.mean() + CANCELLED * cancelled + unseen).clamp_min(EPS)


def weigh(features: Features, outcome: Task, old: Blend, new: Blend, head_start: float = 0) -> float:
    """The weight that the `new` estimate deserves.

    The odds start as the squared ratio of the two risks. The old estimate may have missed what the new one has found,
    so its risk is at least their distance less the new one's. Held-out outcomes then count, at half weight,
    since they had a part in choosing the terms.
    """
    sample = features.stream.head_inputs()
    distance, risk = (new.effects(sample) - old.effects(sample)).square().mean(), new.risk(sample)
    log_odds = head_start + 2 * (torch.maximum(old.risk(sample), distance - risk) / risk).log()

    def contrast(chunk: Chunk) -> tuple[Tensor, Tensor, Tensor]:
        before, arm = old.means(chunk.held_out), chunk.rows.arm
        change = new.means(chunk.held_out) - before
        in_every_arm = (change * features.propensity.propensities(chunk.inputs)).sum(0)
        y, weight = outcome.target(chunk)
        return y - pick(before, arm), pick(change, arm) - in_every_arm, weight * outcome.precision(chunk)

    weight = float((log_odds + compare(features.stream, contrast).log_odds / 2).sigmoid())
    return weight if NEGLIGIBLE < weight < 1 - NEGLIGIBLE else round(weight)


def mix(old: Blend, new: Blend, weight: float) -> Blend:
    shares = [(1 - weight) * share for share in old.weights] + [weight * share for share in new.weights]
    kept = [(part, share) for part, share in zip(old.parts + new.parts, shares, strict=True) if share]
    return Blend(tuple(part for part, _ in kept), tuple(share for _, share in kept))
