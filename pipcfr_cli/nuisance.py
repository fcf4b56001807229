"""Cross-fitted models of the treatment and the outcome, and the doubly robust scores that judge every method.

They never see S, except to correct for rows whose outcome is missing.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pipcfr_cli.rows import Rows
from pipcfr_cli.surfaces.gaps import Gaps, find_gaps
from pipcfr_cli.surfaces.ground import Ground
from pipcfr_cli.surfaces.inputs import Batch, pick
from pipcfr_cli.surfaces.missing import Completed, complete
from pipcfr_cli.surfaces.propensity import Propensity
from pipcfr_cli.surfaces.surface import Surface
from pipcfr_cli.surfaces.task import Target
from pipcfr_cli.surfaces.weights import Weights, fit_weights
from pipcfr_cli.training.job import Job

__all__ = ["Gaps", "Nuisance", "Propensity", "Scores", "fit_nuisance"]


@dataclass
class Scores:
    """Each is [rows, arms], from models that left the row's fold out."""

    outcomes: Tensor
    propensity: Tensor
    robust: Tensor


@dataclass(frozen=True)
class Nuisance:
    ground: Ground
    y: Completed
    plain: Surface  # Y from X and T alone
    extremes: Tensor  # [2] of the outcomes in a sample
    weights: Weights
    gaps: Gaps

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
        chances, weights = self.weights(batch)
        error = self.y.values(batch, for_averages=True) - pick(outcomes, batch.rows.arm)
        return Scores(outcomes.T, chances.T, (outcomes + weights * error).T)


def outcome_target(job: Job, y: Completed) -> Target:
    """A two-valued Y becomes 0 and 1."""
    low, span = job.outcome.unit
    return lambda batch: ((y.values(batch) - low) / span, y.weight(batch))


def restored(job: Job, surface: Surface) -> Surface:
    """A surface for `outcome_target`, in the unit of standardised Y."""
    return replace(surface, low=job.outcome.unit[0], span=job.outcome.unit[1])


def fit_nuisance(job: Job) -> Nuisance:
    ground = Ground.lay(job)
    y, binary = complete(ground), job.outcome.kind == "binary"
    ground, plain = ground.learn("the outcome from X", outcome_target(job, y), bool(y.corrections), binary)
    plain, sample = restored(job, plain), ground.stream.common(with_s=False)
    extremes, weights = torch.stack(sample.rows.y.aminmax()), fit_weights(ground, sample)
    gaps = find_gaps(weights, y, plain, sample, plain.means(sample.held_out).clamp(*extremes))
    return Nuisance(ground, y, plain, extremes, weights, gaps)
