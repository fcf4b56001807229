"""The weights of the doubly robust scores: inverse chances, held away from 0 and made to balance X."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pipcfr_cli.surfaces.ground import Ground
from pipcfr_cli.surfaces.inputs import Batch, indicators
from pipcfr_cli.surfaces.overlap import least_chance
from pipcfr_cli.surfaces.smoother import Smoother

CONFOUNDED = 0.005  # the share of the treatment's variance that X explains
UNDERSMOOTHING = 10.0  # how much wider the prior is in balancing than in predicting
UNLIKELY = 0.03  # of the rows
MOST_GAIN = 100.0


@dataclass(frozen=True)
class Weights:
    ground: Ground
    least: Tensor  # [arms, 1] that an estimated chance counts as
    imbalance: Smoother | None  # of what the chances leave of the treatment, fitted to these very rows
    gain: Tensor  # [arms, 1] makes each arm's weights add up, whatever floors and levels took from them

    def divisors(self, batch: Batch, chances: Tensor) -> Tensor:
        """Of the chances [arms, rows]. Weights balance the groups only if a group's rows share their divisors."""
        if self.ground.adjustment.treatment.parts:
            return self.ground.propensity.shares[:, None].expand_as(chances)
        return chances if batch.rows.propensity.numel() else chances.maximum(self.least)

    def __call__(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """[arms, rows] the chances, and the weights, which average 1 in every kind of row and every group."""
        chances, with_levels = self.ground.chances(batch)
        left = indicators(batch.rows.arm, len(chances)) - with_levels
        if self.imbalance:
            left -= self.imbalance(batch.inputs)
        return chances, 1 + self.gain * left / self.divisors(batch, chances)


def fit_weights(ground: Ground, sample: Batch) -> Weights:
    weights = Weights(ground, least_divisors(ground, sample), find_imbalance(ground, sample), torch.ones(()))
    chances, raw = weights(sample)
    found = ((raw - 1) * indicators(sample.rows.arm, len(chances))) @ sample.rows.weight
    wanted = (1 - weights.divisors(sample, chances)) @ sample.rows.weight
    return replace(weights, gain=torch.where(found > 0, wanted / found, 1).clamp_max(MOST_GAIN)[:, None])


def least_divisors(ground: Ground, sample: Batch) -> Tensor:
    """A logistic curve runs on to 0 where real chances level off, and would give a few rows huge weights. So no chance
    counts as less than the share of the arm among the rows that are least likely to get it."""
    chances, shares = ground.chances(sample)[0], ground.propensity.shares
    unlikely = chances.topk(math.ceil(UNLIKELY * len(sample.rows)), largest=False).indices
    found = indicators(sample.rows.arm, len(chances)).gather(1, unlikely).mean(1)
    return found.minimum(shares / 2).maximum(least_chance(shares, ground.job.store.rows))[:, None]


def find_imbalance(ground: Ground, sample: Batch) -> Smoother | None:
    """Shrinkage leaves a little of every confounder in both models, and many littles add up. Weights from which a
    barely shrunk fit has been taken balance all of the pilot's features. A trial has no need of that."""
    rows, (chances, with_levels) = sample.rows, ground.chances(sample)
    explained = chances.var(1, correction=0) / (chances.mean(1) * (1 - chances.mean(1))).clamp_min(1e-9)
    if rows.propensity.numel() or explained.max() < CONFOUNDED:
        return None
    left = indicators(rows.arm, len(chances)) - with_levels
    return ground.pilot.treatment.undersmoothed(sample.inputs, left, rows.weight, UNDERSMOOTHING)
