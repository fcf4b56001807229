"""Cross-fitted models of the treatment and the outcome, and the doubly robust scores that judge every method.

They never see S, except to correct for rows whose outcome is missing.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pipcfr_cli.encoding.encoded import Outcome
from pipcfr_cli.rows import Rows
from pipcfr_cli.surfaces.ground import Ground, Propensity
from pipcfr_cli.surfaces.inputs import Batch, Inputs, Stream
from pipcfr_cli.surfaces.later import Later
from pipcfr_cli.surfaces.learn import learn
from pipcfr_cli.surfaces.surface import Surface, pick
from pipcfr_cli.surfaces.task import Hint
from pipcfr_cli.training.job import Job

__all__ = ["Nuisance", "Propensity", "Scores", "fit_nuisance"]

LEAST_CHANCE = 0.04  # as a share of the average chance; smaller estimates are raised to it before dividing
GROUND_BLOCKS = 3


@dataclass
class Scores:
    """Each is [rows, arms], from models that left the row's fold out."""

    outcomes: Tensor
    propensity: Tensor
    robust: Tensor


@dataclass(frozen=True)
class Completion:
    """Stands in for Y where some is missing: what X, T and S predict, plus the error where Y is seen, divided by the
    chance of seeing it. Its mean is right if either model is."""

    later: Later | None
    imputed: Surface
    seen: Surface

    def __call__(self, batch: Batch) -> Tensor:
        rows, inputs = batch.rows, Inputs(batch.inputs.blocks[:GROUND_BLOCKS], batch.rows.fold)
        inputs = inputs.plus(self.later(batch)) if self.later else inputs
        imputed, seen = (pick(surface.predict(inputs).mean, rows.arm) for surface in (self.imputed, self.seen))
        return imputed + rows.observed * (rows.y - imputed) / seen.clamp_min(LEAST_CHANCE * self.seen.level)


@dataclass(frozen=True)
class Outcomes:
    """Learns surfaces for Y itself, with the link that its kind calls for."""

    ground: Ground
    completion: Completion | None

    @property
    def needs_s(self) -> bool:
        return self.completion is not None

    def values(self, batch: Batch) -> Tensor:
        return self.completion(batch) if self.completion else batch.rows.y

    def learn(self, name: str, stream: Stream, hints: tuple[Hint, ...] = ()) -> Surface:
        job = self.ground.job
        low, span = binary_range(job.outcome) or (0.0, 1.0)
        stream = replace(stream, with_s=stream.with_s or self.needs_s)
        task = self.ground.task(lambda batch: ((self.values(batch) - low) / span, batch.rows.weight), stream, hints)
        return replace(learn(job, name, replace(task, logistic=job.outcome.kind == "binary")), low=low, span=span)


@dataclass(frozen=True)
class Nuisance:
    outcomes: Outcomes
    plain: Surface  # Y from X and T alone

    @property
    def propensity(self) -> Propensity:
        return self.outcomes.ground.propensity

    @property
    def needs_s(self) -> bool:
        return self.outcomes.needs_s

    def held_out(self, rows: Rows) -> Scores:
        batch = self.outcomes.ground.stream.batch(rows, held_out=True)
        outcomes = self.plain.predict(batch.inputs).mean.T
        if rows.propensity.shape[1]:
            chances = divisors = rows.propensity
        else:
            chances = self.propensity.chances(batch.inputs).T
            divisors = chances.clamp_min(LEAST_CHANCE * self.plain.shares)
        own = rows.arm[:, None] == torch.arange(self.plain.arms, device=rows.arm.device)
        error = self.outcomes.values(batch)[:, None] - outcomes
        return Scores(outcomes, chances, outcomes + torch.where(own, error / divisors, 0))


def binary_range(outcome: Outcome) -> tuple[float, float] | None:
    """The lower of Y's two values and their distance, standardised."""
    if outcome.kind != "binary" or outcome.low is None or outcome.high is None:
        return None
    return (outcome.low - outcome.mean) / outcome.scale, (outcome.high - outcome.low) / outcome.scale


def fit_completion(ground: Ground) -> Completion:
    job = ground.job
    later = Later.find(job) if job.store.shape.s else None
    task = ground.task(lambda batch: (batch.rows.y, batch.rows.weight * batch.rows.observed))
    task = later.widen(task) if later else task
    seen = replace(task, target=lambda batch: (batch.rows.observed.float(), batch.rows.weight), logistic=True)
    return Completion(later, learn(job, "Learning the missing outcomes", task), learn(job, "Learning who is missing", seen))


def fit_nuisance(job: Job) -> Nuisance:
    ground = Ground.lay(job)
    outcomes = Outcomes(ground, fit_completion(ground) if job.store.missing_outcomes else None)
    return Nuisance(outcomes, outcomes.learn("Learning the outcome", ground.stream))
