"""What a table cannot show of an average effect, and what the models may have missed. Intervals allow for both."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pipcfr_cli.nuisance.features import inputs_of
from pipcfr_cli.nuisance.missing import CompletedOutcome
from pipcfr_cli.nuisance.propensity import X, unanswered
from pipcfr_cli.nuisance.weights import Weights
from pipcfr_cli.regression import EPS, Chunk, Surface, pick, standardised, weighted_mean
from pipcfr_cli.regression.inputs import AVERAGED_ROWS, each_fold, jackknife_variance
from pipcfr_cli.regression.levels import effect_variance
from pipcfr_cli.stats.overlap import propensity_floor

# How far the effect may differ among rows that the table cannot speak for, as standard deviations.
OF_THE_EFFECT, OF_THE_NOISE = 0.75, 0.1
ALIGNED = 0.5  # the standard deviation of the correlation between a group's effect and its weight
UNSEEN_BETWEEN = 0.3  # of the effect: how much it may differ between groups too small to show it
POOLED_LABELS = 1.5  # the spread is measured over all groups, but lies in those with no indicator of their own
UNLEARNED = 2.5  # the jackknife misses what no fold learns; this factor for it was set by simulation


@dataclass(frozen=True)
class Gaps:
    """Each is [arms - 1] unless it says."""

    no_overlap: Tensor  # the share of rows of a kind that never gets the arm, or never the control
    no_outcome: Tensor  # the further share of a kind whose outcome is never seen
    spread: Tensor  # the standard deviation of the effect among those
    model_bias: Tensor  # a standard deviation, for confounding and groups' own effects that the models did not learn
    between_groups: Tensor  # the standard deviation of the groups' own effects, which the model does not hold
    floors: Tensor  # [arms] the propensities below which overlap is lacking
    confounded: int = -1  # a grouping that decides the treatment, and so leaves no overlap at all
    adjusted: tuple[int, ...] = ()  # the groupings within which arms are compared

    @property
    def extrapolated(self) -> Tensor:
        return self.no_overlap + self.no_outcome

    @property
    def allowance(self) -> Tensor:
        """The standard deviation that they add to an average effect."""
        return (self.extrapolated * self.spread).hypot(self.model_bias)

    @property
    def of_every_row(self) -> Tensor:
        """What they add to every row's effect, since a saved model cannot tell which rows they concern."""
        unanswerable = self.spread if self.confounded >= 0 else self.no_outcome * self.spread
        return unanswerable.hypot(self.model_bias).hypot(POOLED_LABELS * self.between_groups)


def find_gaps(weights: Weights, y: CompletedOutcome, plain: Surface, sample: Chunk, outcomes: Tensor) -> Gaps:
    """`outcomes` [arms, rows] are the sample's, held out."""
    features, rows = weights.features, sample.rows
    share, known = rows.weight / rows.weight.sum().clamp_min(EPS), bool(rows.propensity.numel())
    adjustment, total = features.adjustment, features.job.store.rows
    floors = propensity_floor(features.propensity.shares * (not known), total)
    overlap = (features.propensities(sample)[0] / floors[:, None]).clamp_max(1) * (adjustment.confounded < 0)
    seen = y.probability_seen(sample).expand_as(outcomes)
    arrived = (seen / propensity_floor(seen @ share, total)[:, None]).clamp_max(1)
    no_overlap, either = (unanswered(support) @ share for support in (overlap, overlap * arrived))

    effects, residual = outcomes[1:] - outcomes[:1], rows.y - pick(outcomes, rows.arm)
    mean, noise = effects @ share, weighted_mean(residual.abs(), share * rows.observed)
    spread = ((effects - mean[:, None]).abs() @ share).hypot(OF_THE_EFFECT * mean).hypot(OF_THE_NOISE * noise)
    bias = torch.zeros_like(spread) if known else model_bias(weights, plain, sample)
    with_outcome = rows.observed.nonzero().flatten()
    between = between_groups(rows.groups[with_outcome], rows.arm[with_outcome], residual[with_outcome], len(outcomes))
    if adjustment.treatment.parts:  # comparing within groups counts those with both arms for more
        propensities = features.propensities(sample)[1].clamp(0, 1)
        influence = propensities[1:] * propensities[:1]
        unevenness = influence.std(1) / influence.mean(1).clamp_min(1e-6)
        bias = bias.hypot(ALIGNED * unevenness * between.hypot(UNSEEN_BETWEEN * mean))
    adjusted = tuple(part.grouping for part in adjustment.treatment.parts)
    return Gaps(no_overlap, either - no_overlap, spread, bias, between, floors, adjustment.confounded, adjusted)


def between_groups(groups: Tensor, arm: Tensor, residual: Tensor, arms: int) -> Tensor:
    variances = [effect_variance(labels, arm, residual, arms) for labels in groups.T if len(arm)]
    return torch.stack([residual.new_zeros(arms - 1), *variances]).amax(0).sqrt()


def model_bias(weights: Weights, plain: Surface, sample: Chunk) -> Tensor:
    """The scores' bias is the product of the two models' errors. The jackknife over folds gives their sizes, and they
    are taken to be as alike as the two models are."""
    propensity, x = weights.features.propensity, sample.inputs.blocks[X].T[:AVERAGED_ROWS]
    inputs = (inputs_of(propensity, weights.features.learned, x, fold) for fold in each_fold(x))
    fits = torch.stack([torch.stack([plain.means(each), propensity.propensities(each)]) for each in inputs])
    correlation = standardised(fits.mean(0)).prod(0).mean(1).abs()
    errors = jackknife_variance(fits).sqrt().prod(0) / weights.divisors(sample, fits[:, 1].mean(0))
    bias = correlation * errors.mean(1)
    return UNLEARNED * (bias[1:] + bias[0])
