"""Cross-fitted models of the treatment and the outcome, and the doubly robust scores that judge every method.

They never see S, except to correct for rows whose outcome is missing.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from pipcfr_cli.rows import Rows
from pipcfr_cli.surfaces.ground import Ground, inputs_of
from pipcfr_cli.surfaces.inputs import AVERAGED_ROWS, Batch, each_fold, jackknife_variance, pick
from pipcfr_cli.surfaces.logs import standardised
from pipcfr_cli.surfaces.missing import Completed, complete
from pipcfr_cli.surfaces.overlap import least_chance, unanswered
from pipcfr_cli.surfaces.propensity import Propensity
from pipcfr_cli.surfaces.smoother import Smoother
from pipcfr_cli.surfaces.surface import Surface
from pipcfr_cli.surfaces.task import Target
from pipcfr_cli.training.job import Job

__all__ = ["Nuisance", "Propensity", "Scores", "fit_nuisance"]

# How far the effect may differ among rows that the table cannot speak for, as standard deviations:
OF_THE_EFFECT, OF_THE_NOISE = 0.75, 0.1
CONFOUNDED = 0.005  # the share of the treatment's variance that X explains
UNLEARNED = 2.0  # the jackknife misses what no fold learns; this factor for it was set by simulation
UNDERSMOOTHING = 10.0  # how much wider the prior is in balancing than in predicting
UNLIKELY = 0.03  # of the rows
MOST_GAIN = 100.0


@dataclass
class Scores:
    """Each is [rows, arms], from models that left the row's fold out."""

    outcomes: Tensor
    propensity: Tensor
    robust: Tensor


@dataclass(frozen=True)
class Gaps:
    """What the scores' own spread leaves out of each average effect's error. Each is [arms - 1] unless it says."""

    no_overlap: Tensor  # the share of rows of a kind that never gets the arm, or never the control
    no_outcome: Tensor  # the further share of a kind whose outcome is never seen
    spread: Tensor  # the standard deviation of the effect among those
    misfit: Tensor  # a standard deviation, for confounding that the models did not learn
    floors: Tensor  # [arms] the chances below which overlap is lacking
    confounded: int = -1  # a grouping that decides the treatment, and so leaves no overlap at all
    adjusted: tuple[int, ...] = ()  # the groupings within which arms are compared

    @property
    def extrapolated(self) -> Tensor:
        return self.no_overlap + self.no_outcome

    @property
    def allowance(self) -> Tensor:
        return (self.extrapolated * self.spread).hypot(self.misfit)

    @property
    def of_every_row(self) -> Tensor:
        """The part of the allowance that a saved model cannot tell the rows of."""
        return self.spread if self.confounded >= 0 else (self.no_outcome * self.spread).hypot(self.misfit)


@dataclass(frozen=True)
class Nuisance:
    ground: Ground
    y: Completed
    plain: Surface  # Y from X and T alone
    extremes: Tensor  # [2] of the outcomes in a sample
    least_divisors: Tensor  # [arms]
    imbalance: Smoother | None  # of what the chances leave of the treatment, fitted to these very rows
    gain: Tensor  # [arms, 1] makes each arm's weights add up, whatever floors and levels took from them

    @property
    def propensity(self) -> Propensity:
        return self.ground.propensity

    @property
    def needs_s(self) -> bool:
        return bool(self.y.corrections)

    def held_out(self, rows: Rows) -> Scores:
        return self.scores(self.ground.stream.batch(rows))

    def held_in_range(self, outcomes: Tensor) -> Tensor:
        """A line along a skewed column may predict far more than any row had."""
        return outcomes.clamp(*self.extremes)

    def outcomes(self, batch: Batch) -> Tensor:
        """[arms, rows], held out."""
        return self.held_in_range(self.plain.means(batch.held_out))

    def scores(self, batch: Batch) -> Scores:
        outcomes = self.outcomes(batch)
        chances, surplus = self.surplus(batch)
        error = self.y.values(batch, for_averages=True) - pick(outcomes, batch.rows.arm)
        return Scores(outcomes.T, chances.T, (outcomes + error * (1 + self.gain * surplus)).T)

    def divisors(self, batch: Batch, chances: Tensor) -> Tensor:
        """The chances [arms, rows], with estimates held away from 0."""
        return chances if batch.rows.propensity.numel() else chances.maximum(self.least_divisors[:, None])

    def surplus(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """[arms, rows] the chances; and the inverse chance of each row's arm less 1, which averages 0 in any group."""
        chances, with_levels = self.ground.chances(batch)
        left = functional.one_hot(batch.rows.arm, len(chances)).T - with_levels
        return chances, (left - self.imbalance(batch.inputs) if self.imbalance else left) / self.divisors(
            batch, chances
        )

    @cached_property
    def gaps(self) -> Gaps:
        ground, sample = self.ground, self.ground.sample(with_s=False)
        rows, outcomes, adjustment = sample.rows, self.outcomes(sample), ground.adjustment
        share, known = rows.weight / rows.weight.sum().clamp_min(1e-12), bool(rows.propensity.numel())
        chances, seen = ground.chances(sample)[0], self.y.chance_seen(sample).expand_as(outcomes)
        floors = least_chance(self.propensity.shares, ground.job.store.rows).clamp_min(1e-9) * (1e-6 if known else 1)
        overlap = (chances / floors[:, None]).clamp_max(1) * (adjustment.confounded < 0)
        arrived = (seen / least_chance(seen @ share, ground.job.store.rows)[:, None].clamp_min(1e-9)).clamp_max(1)
        no_overlap, either = (unanswered(support) @ share for support in (overlap, overlap * arrived))

        effects, weight = outcomes[1:] - outcomes[:1], share * rows.observed
        noise = (rows.y - pick(outcomes, rows.arm)).abs() @ weight / weight.sum().clamp_min(1e-12)
        mean = effects @ share
        spread = ((effects - mean[:, None]).abs() @ share).hypot(OF_THE_EFFECT * mean).hypot(OF_THE_NOISE * noise)
        misfit = self._misfit(sample) * (not known)
        adjusted = tuple(part.grouping for part in adjustment.treatment.parts)
        return Gaps(no_overlap, either - no_overlap, spread, misfit, floors, adjustment.confounded, adjusted)

    def _misfit(self, sample: Batch) -> Tensor:
        """The scores' bias is the product of the two models' errors. The jackknife over folds gives their sizes, and
        they are taken to be as alike as the two models are."""
        x = sample.inputs.blocks[0].T[:AVERAGED_ROWS]
        inputs = [inputs_of(self.propensity, self.ground.signals, x, fold) for fold in each_fold(x)]
        fits = torch.stack([torch.stack([self.plain.means(each), self.propensity.chances(each)]) for each in inputs])
        chances = fits[:, 1].mean(0)
        likeness = standardised(fits.mean(0)).prod(0).mean(1).abs()
        bias = likeness * (jackknife_variance(fits).sqrt().prod(0) / self.divisors(sample, chances)).mean(1)
        return UNLEARNED * (bias[1:] + bias[0])


def outcome_target(job: Job, y: Completed) -> Target:
    """A two-valued Y becomes 0 and 1."""
    low, span = job.outcome.unit
    return lambda batch: ((y.values(batch) - low) / span, y.weight(batch))


def restored(job: Job, surface: Surface) -> Surface:
    """A surface for `outcome_target`, in the unit of standardised Y."""
    return replace(surface, low=job.outcome.unit[0], span=job.outcome.unit[1])


def find_least_divisors(ground: Ground, sample: Batch) -> Tensor:
    """[arms] A logistic curve runs on to 0 where real chances level off, and would give a few rows huge weights. So no
    chance counts as less than the share of the arm among the rows that are least likely to get it."""
    rows, chances, shares = sample.rows, ground.chances(sample)[0], ground.propensity.shares
    unlikely = chances.topk(math.ceil(UNLIKELY * len(rows)), largest=False).indices
    found = (rows.arm[unlikely] == torch.arange(len(chances), device=chances.device)[:, None]).float().mean(1)
    return found.minimum(shares / 2).maximum(least_chance(shares, ground.job.store.rows)).clamp_min(1e-9)


def find_imbalance(ground: Ground, sample: Batch) -> Smoother | None:
    """Shrinkage leaves a little of every confounder in both models, and many littles add up. Weights from which a
    barely shrunk fit has been taken balance all of the pilot's features. A trial has no need of that."""
    rows, (chances, with_levels) = sample.rows, ground.chances(sample)
    explained = chances.var(1, correction=0) / (chances.mean(1) * (1 - chances.mean(1))).clamp_min(1e-9)
    if rows.propensity.numel() or explained.max() < CONFOUNDED:
        return None
    left = functional.one_hot(rows.arm, len(chances)).T - with_levels
    return ground.pilot.treatment.undersmoothed(sample.inputs, left, rows.weight, UNDERSMOOTHING)


def fit_nuisance(job: Job) -> Nuisance:
    ground = Ground.lay(job)
    y = complete(ground)
    ground, plain = ground.learn(
        "the outcome from X", outcome_target(job, y), bool(y.corrections), job.outcome.kind == "binary"
    )
    sample = ground.sample(with_s=False)
    extremes = torch.stack(sample.rows.y.aminmax())
    divisors, imbalance = find_least_divisors(ground, sample), find_imbalance(ground, sample)
    nuisance = Nuisance(ground, y, restored(job, plain), extremes, divisors, imbalance, gain=torch.ones(()))
    chances, surplus = nuisance.surplus(sample)
    found = (surplus * functional.one_hot(sample.rows.arm, len(chances)).T) @ sample.rows.weight
    wanted = (1 - nuisance.divisors(sample, chances)) @ sample.rows.weight
    return replace(nuisance, gain=torch.where(found > 0, wanted / found, 1).clamp_max(MOST_GAIN)[:, None])
