"""The weights of the doubly robust scores: inverse propensities, floored and made to balance X."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pipcfr_cli.nuisance.features import Features
from pipcfr_cli.regression import Chunk, indicators
from pipcfr_cli.regression.smoother import Smoother
from pipcfr_cli.stats.overlap import propensity_floor

CONFOUNDED = 0.005  # the share of the treatment's variance that X must explain for balancing to be needed
UNDERSMOOTHING = 10.0  # how much wider the prior is in balancing than in predicting
UNLIKELY = 0.03  # the share of rows, least likely to get an arm, that sets its floor
MOST_GAIN = 100.0  # only guards against an arm with no weight


@dataclass(frozen=True)
class Weights:
    features: Features
    least: Tensor  # [arms, 1] that an estimated propensity counts as
    imbalance: Smoother | None  # of what the propensities leave, fitted to these very rows
    gain: Tensor  # [arms, 1] makes each arm's weights add up, whatever floors and levels took from them

    def divisors(self, chunk: Chunk, propensities: Tensor) -> Tensor:
        """Of the propensities [arms, rows]. Weights balance the groups only if a group's rows share their divisors."""
        if self.features.adjustment.treatment.parts:
            return self.features.propensity.shares[:, None].expand_as(propensities)
        return propensities if chunk.rows.propensity.numel() else propensities.maximum(self.least)

    def __call__(self, chunk: Chunk) -> tuple[Tensor, Tensor]:
        """[arms, rows] the propensities, and the weights, which average 1 in every kind of row and every group."""
        propensities, with_levels = self.features.propensities(chunk)
        residual = indicators(chunk.rows.arm, len(propensities)) - with_levels
        if self.imbalance:
            residual -= self.imbalance(chunk.inputs)
        return propensities, 1 + self.gain * residual / self.divisors(chunk, propensities)


def fit_weights(features: Features, sample: Chunk) -> Weights:
    weights = Weights(features, least_divisors(features, sample), find_imbalance(features, sample), torch.ones(()))
    propensities, raw = weights(sample)
    found = ((raw - 1) * indicators(sample.rows.arm, len(propensities))) @ sample.rows.weight
    wanted = (1 - weights.divisors(sample, propensities)) @ sample.rows.weight
    return replace(weights, gain=torch.where(found > 0, wanted / found, 1).clamp_max(MOST_GAIN)[:, None])


def least_divisors(features: Features, sample: Chunk) -> Tensor:
    """A logistic curve runs on to 0 where real propensities level off, and would give a few rows huge weights.
    So none counts as less than the arm's share among the rows that are least likely to get it."""
    propensities, shares = features.propensities(sample)[0], features.propensity.shares
    unlikely = propensities.topk(math.ceil(UNLIKELY * len(sample.rows)), largest=False).indices
    found = indicators(sample.rows.arm, len(propensities)).gather(1, unlikely).mean(1)
    return found.minimum(shares / 2).maximum(propensity_floor(shares, features.job.store.rows))[:, None]


def find_imbalance(features: Features, sample: Chunk) -> Smoother | None:
    """Shrinkage leaves a little of every confounder in both models, and many littles add up. Weights from which a
    barely shrunk fit has been taken balance all of the pilot's features. A trial has no need of that."""
    rows, (propensities, with_levels) = sample.rows, features.propensities(sample)
    mean = propensities.mean(1)
    explained = propensities.var(1, correction=0) / (mean * (1 - mean)).clamp_min(1e-9)
    if rows.propensity.numel() or explained.max() < CONFOUNDED:
        return None
    residual = indicators(rows.arm, len(propensities)) - with_levels
    return features.pilot.treatment.undersmoothed(sample.inputs, residual, rows.weight, UNDERSMOOTHING)
