"""Cross-fitted models of the treatment and the outcome, and doubly robust scores (Robins et al., 1994).

The models never see S, except to correct for rows whose outcome is missing.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pipcfr_cli.engine import Job, Rows
from pipcfr_cli.nuisance.features import Features
from pipcfr_cli.nuisance.gaps import Gaps, find_gaps
from pipcfr_cli.nuisance.missing import CompletedOutcome, complete
from pipcfr_cli.nuisance.propensity import Propensity
from pipcfr_cli.nuisance.weights import Weights, fit_weights
from pipcfr_cli.regression import Chunk, Surface, Target, pick
from pipcfr_cli.stats.scores import doubly_robust

REVISION = 1  # raise it when a stage of the nuisance models or of the default changes: checkpoints then redo them all


@dataclass
class Scores:
    """Each is [rows, arms], from models that left the row's fold out."""

    outcomes: Tensor
    propensity: Tensor
    robust: Tensor


@dataclass(frozen=True)
class Nuisance:
    features: Features
    y: CompletedOutcome
    plain: Surface  # Y from X and T alone
    extremes: Tensor  # [2] of the outcomes in a sample
    weights: Weights
    gaps: Gaps

    @property
    def propensity(self) -> Propensity:
        return self.features.propensity

    @property
    def needs_s(self) -> bool:
        return bool(self.y.corrections)

    def held_out(self, rows: Rows) -> Scores:
        return self.scores(self.features.stream.chunk(rows))

    def held_in_range(self, outcomes: Tensor) -> Tensor:
        """A line along a skewed column may predict far more than any row had."""
        return outcomes.clamp(*self.extremes)

    def outcomes(self, chunk: Chunk) -> Tensor:
        """[arms, rows], held out."""
        return held_out_outcomes(self.plain, self.extremes, chunk)

    def scores(self, chunk: Chunk) -> Scores:
        outcomes = self.outcomes(chunk)
        propensities, weights = self.weights(chunk)
        error = self.y.values(chunk, for_averages=True) - pick(outcomes, chunk.rows.arm)
        return Scores(outcomes.T, propensities.T, doubly_robust(outcomes, weights, error).T)


def held_out_outcomes(plain: Surface, extremes: Tensor, chunk: Chunk) -> Tensor:
    return plain.means(chunk.held_out).clamp(*extremes)


def outcome_target(job: Job, y: CompletedOutcome) -> Target:
    """A two-valued Y becomes 0 and 1."""
    low, span = job.outcome.unit
    return lambda chunk: ((y.values(chunk) - low) / span, y.weight(chunk))


def restored(job: Job, surface: Surface) -> Surface:
    """A surface for `outcome_target`, in the unit of standardised Y."""
    return replace(surface, low=job.outcome.unit[0], span=job.outcome.unit[1])


def fit_nuisance(job: Job) -> Nuisance:
    features = Features.fit(job.within(f"regressions {REVISION}"))
    y, binary = complete(features), job.outcome.kind == "binary"
    features, plain = features.learn("the outcome from X", outcome_target(job, y), bool(y.corrections), binary)
    plain, sample = restored(job, plain), features.stream.common(with_s=False)
    extremes, weights = torch.stack(sample.rows.y.aminmax()), fit_weights(features, sample)
    gaps = find_gaps(weights, y, plain, sample, held_out_outcomes(plain, extremes, sample))
    return Nuisance(features, y, plain, extremes, weights, gaps)
