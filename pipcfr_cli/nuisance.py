"""Cross-fitted models of the treatment and the outcome, and the doubly robust scores that judge every method.

They never see S, except to correct for rows whose outcome is missing.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pipcfr_cli.encoding.encoded import Outcome
from pipcfr_cli.rows import Rows
from pipcfr_cli.surfaces.ground import Ground
from pipcfr_cli.surfaces.inputs import Batch
from pipcfr_cli.surfaces.learn import learn
from pipcfr_cli.surfaces.propensity import Propensity
from pipcfr_cli.surfaces.surface import Surface, pick
from pipcfr_cli.surfaces.teacher import Later, Teacher, learn_teacher
from pipcfr_cli.training.job import Job

__all__ = ["Nuisance", "Propensity", "Scores", "fit_nuisance"]

LEAST_CHANCE = 0.04  # of the average chance; smaller estimates are raised to it before anything is divided by them


@dataclass
class Scores:
    """Each is [rows, arms], from models that left the row's fold out."""

    outcomes: Tensor
    propensity: Tensor
    robust: Tensor


@dataclass(frozen=True)
class Completed:
    """Y as a target for every row. Where some is missing, each row gets what X, T and S predict, plus its error if Y
    is seen, divided by the chance of seeing it. The mean of that is right if either model is."""

    outcome: Outcome
    teacher: Teacher | None = None
    seen: Surface | None = None

    @property
    def needs_s(self) -> bool:
        return self.teacher is not None

    @property
    def binary(self) -> bool:
        return self.outcome.kind == "binary"

    @property
    def unit(self) -> tuple[float, float]:
        """The `low` and `span` that turn a two-valued Y into 0 and 1, and leave any other as it is."""
        outcome = self.outcome
        if not self.binary or outcome.low is None or outcome.high is None:
            return 0.0, 1.0
        return (outcome.low - outcome.mean) / outcome.scale, (outcome.high - outcome.low) / outcome.scale

    def values(self, batch: Batch) -> Tensor:
        rows = batch.rows
        if self.teacher is None or self.seen is None:
            return rows.y
        imputed = self.teacher.predict(batch)
        chance = pick(self.seen.means(self.teacher.later.inputs(batch)), rows.arm)
        return imputed + rows.observed * (rows.y - imputed) / chance.clamp_min(LEAST_CHANCE * self.seen.level)

    def target(self, batch: Batch) -> tuple[Tensor, Tensor]:
        low, span = self.unit
        return (self.values(batch) - low) / span, batch.rows.weight

    def restored(self, surface: Surface) -> Surface:
        """A surface for `target`, in the unit of standardised Y."""
        return replace(surface, low=self.unit[0], span=self.unit[1])


@dataclass(frozen=True)
class Nuisance:
    ground: Ground
    y: Completed
    plain: Surface  # Y from X and T alone

    @property
    def propensity(self) -> Propensity:
        return self.ground.propensity

    @property
    def needs_s(self) -> bool:
        return self.y.needs_s

    def held_out(self, rows: Rows) -> Scores:
        batch = self.ground.stream.batch(rows)
        outcomes = self.plain.means(batch.held_out).T
        if rows.propensity.shape[1]:
            chances = divisors = rows.propensity
        else:
            chances = self.propensity.chances(batch.held_out).T
            divisors = chances.clamp_min(LEAST_CHANCE * self.propensity.shares)
        own = rows.arm[:, None] == torch.arange(self.plain.arms, device=rows.arm.device)
        error = self.y.values(batch)[:, None] - outcomes
        return Scores(outcomes, chances, outcomes + torch.where(own, error / divisors, 0))


def fit_nuisance(job: Job) -> Nuisance:
    ground, y = Ground.lay(job), Completed(job.outcome)
    if job.store.missing_outcomes:
        later = Later.over(ground)
        task = later.task(lambda batch: (batch.rows.observed.float(), batch.rows.weight), logistic=True)
        y = Completed(
            job.outcome, learn_teacher(later, "missing outcomes"), learn(job, "Learning who is missing", task)
        )
    ground, plain = ground.learn("the outcome", y.target, y.needs_s, y.binary)
    return Nuisance(ground, y, y.restored(plain))
