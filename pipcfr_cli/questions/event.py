"""Y is a time, perhaps cut short. The effect is on the restricted mean: the event-free time within a horizon.

Each row's time becomes a pseudo-outcome whose mean is right if the model of censoring is, or that of the event
(Rubin and van der Laan, 2007). Both are proportional hazards in X and T, over a grid of times.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from pipcfr_cli.encoding import Study
from pipcfr_cli.engine import Job, Prediction, Rows
from pipcfr_cli.engine.store import as_array
from pipcfr_cli.questions.base import Question
from pipcfr_cli.questions.covariates import Covariates
from pipcfr_cli.regression import Chunk, Surface, pick, sum_by, weighted_mean
from pipcfr_cli.stats.overlap import propensity_floor
from pipcfr_cli.stats.results import Evaluation, Survival

CELLS = 64  # of the grid; times that take no more values than this are treated exactly
TRIALS = 20.0  # for each expected event: with so many, a logistic regression is in effect a Poisson one
POWERS = (1.0, 1.15, 1.3, 1.6)  # of the relative hazard, since a first fit beside the plain baseline is too flat
BASELINE_STEPS = 5
MOST_HAZARD = 0.999
LEAST_FOLLOWED = 0.02  # smaller probabilities of being followed so long are raised to this in a divisor
SELDOM_FOLLOWED = 0.1  # below this probability, a row's later time is partly extrapolated
UNSEEN_EFFECT = 0.3  # of that time: the standard deviation of the effect on it
NOTABLE = 0.05  # a share of rows that gets a warning

Risks = Callable[[Rows], tuple[Tensor, Tensor]]
"""[rows, cells] whether each row was at risk in each cell, and [rows] whether it happened in the last of those."""


@dataclass(frozen=True)
class Hazard:
    surface: Surface  # in proportion to the relative hazard
    baseline: Tensor  # [arms, cells]
    power: float

    def __call__(self, chunk: Chunk) -> Tensor:
        """[rows, cells] the probability in each cell of a row that is at risk in it, held out."""
        relative = pick(self.surface.means(chunk.held_out), chunk.rows.arm) / max(self.surface.level, 1e-9)
        return (-self.baseline[chunk.rows.arm] * relative[:, None] ** self.power).expm1().neg().clamp_max(MOST_HAZARD)


def fit_hazard(covariates: Covariates, key: str, risks: Risks) -> Hazard:
    sample, arms = covariates.stream.common(with_s=False), covariates.job.store.shape.arms
    at_risk, happened = risks(sample.rows)
    weight, arm = (sample.rows.weight * sample.rows.observed)[:, None], sample.rows.arm
    ended = last_of(at_risk) & happened[:, None]
    counts = sum_by(arm, weight * ended, arms)
    plain = counts / sum_by(arm, weight * at_risk, arms).clamp_min(1e-9)

    def rate(chunk: Chunk) -> tuple[Tensor, Tensor]:
        (at_risk, happened), rows = risks(chunk.rows), chunk.rows
        trials = TRIALS * (plain[rows.arm] * at_risk).sum(1)
        return happened / trials.clamp_min(1e-3), rows.weight * rows.observed * trials

    surface = covariates.learn(key, rate, logistic=True, trials=max(float(rate(sample)[1].mean()), 1e-3))

    def calibrated(power: float) -> Hazard:
        hazard = Hazard(surface, plain, power)
        for _ in range(BASELINE_STEPS):
            expected = sum_by(arm, weight * at_risk * hazard(sample), arms)
            hazard = replace(hazard, baseline=hazard.baseline * counts / expected.clamp_min(1e-9))
        return hazard

    def log_likelihood(hazard: Hazard) -> float:
        found = hazard(sample)
        return float((weight * at_risk * found.where(ended, 1 - found).clamp_min(1e-9).log()).sum())

    return max(map(calibrated, POWERS), key=log_likelihood)


def last_of(at_risk: Tensor) -> Tensor:
    return at_risk & ~functional.pad(at_risk[:, 1:], (0, 1))


class Event(Question):
    """A row's `auxiliary` is 1 if its time, which stops at the horizon, ended in the event."""

    @staticmethod
    def applies(study: Study) -> bool:
        return study.roles.event is not None

    def relabelled(self, job: Job) -> Job:
        job.announce("Learning the hazards of the event and of censoring")
        self._covariates = covariates = Covariates.of(job.within("hazards"))
        self._sample = covariates.stream.common(with_s=False)
        rows = self._sample.rows[self._sample.rows.observed]
        times = rows.y.unique()
        if len(times) > CELLS:
            times = rows.y.quantile(torch.linspace(0, 1, CELLS, device=times.device), interpolation="lower")
        self._knots = torch.cat([times, times.new_tensor(job.outcome.bounds)]).unique()
        self._event = fit_hazard(covariates, "event", self._event_risks)
        self._censoring = fit_hazard(covariates, "censoring", self._censoring_risks)
        at_risk, happened = self._event_risks(rows)
        ended = (last_of(at_risk) & happened[:, None]).float()
        self._typical = torch.where(ended.any(0), rows.y @ ended / ended.sum(0), self._knots[1:])  # event in each cell
        self._seldom, unseen = self._unseen_time(self._sample)
        self.allowance = (UNSEEN_EFFECT * weighted_mean(unseen, self._sample.rows.weight)).square()
        self._row_variance = UNSEEN_EFFECT**2 * weighted_mean(unseen.square(), self._sample.rows.weight)
        return replace(job, store=job.store.rewritten(lambda rows: {"y": self._pseudo_outcomes(rows)}))

    def _event_risks(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """Censoring is moved to the nearest knot, and comes after any event at that very time."""
        knots, happened = self._knots, rows.auxiliary[:, 0] > 0
        with_event = torch.bucketize(rows.y, knots).clamp_min(1)
        cells = torch.where(happened, with_event, torch.bucketize(rows.y, (knots[1:] + knots[:-1]) / 2))
        return torch.arange(len(knots) - 1, device=cells.device) < cells[:, None], happened

    def _censoring_risks(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """At the start of each cell."""
        lived, event = self._event_risks(rows)
        at_risk = functional.pad(lived[:, :-1], (1, 0), value=True)
        return lived.where(event[:, None], at_risk), ~event & ~lived[:, -1]

    def _followed(self, chunk: Chunk) -> Tensor:
        """[rows, cells] 1 over the probability of being followed into each cell, for the rows that were."""
        return self._event_risks(chunk.rows)[0] / (1 - self._censoring(chunk)).cumprod(1).clamp_min(LEAST_FOLLOWED)

    def _unseen_time(self, chunk: Chunk) -> tuple[float, Tensor]:
        """The share of rows whose kind is almost never followed to the horizon, and each row's expected time that is
        thus never seen."""
        lacking = 1 - ((1 - self._censoring(chunk)).cumprod(1) / SELDOM_FOLLOWED).clamp_max(1).square()
        unseen = (lacking * (1 - self._event(chunk)).cumprod(1)) @ self._knots.diff()
        return float(weighted_mean(lacking[:, -1], chunk.rows.weight)), unseen

    def completed(self, prediction: Prediction, x: Tensor, fold: Tensor | None = None) -> Prediction:
        errors = prediction.errors
        return replace(prediction, errors=None if errors is None else (errors.square() + self._row_variance).sqrt())

    def _pseudo_outcomes(self, rows: Rows) -> Tensor:
        """The expected time, plus each cell's weighted news about it. With no censoring, that is the time itself."""
        chunk = self._covariates.stream.chunk(rows)
        remaining = [self._knots[-1].expand(len(rows))]
        for hazard, time in zip(self._event(chunk).T.flip(0), self._typical.flip(0), strict=True):
            remaining.insert(0, remaining[0].lerp(time, hazard))
        expected = torch.stack(remaining, 1)  # given that the row is event-free at each knot
        at_risk, happened = self._event_risks(rows)
        news = rows.y[:, None].where(last_of(at_risk) & happened[:, None], expected[:, 1:]) - expected[:, :-1]
        return (expected[:, 0] + (self._followed(chunk) * news).sum(1)) * rows.observed

    def record(self, result: Evaluation) -> None:
        """Kaplan-Meier curves, with rows weighted for their arm and for censoring."""
        rows, arms, unit = self._sample.rows, len(self.study.arms), self.study.outcome
        known, floors = rows.propensity.T, propensity_floor(self.nuisance.propensity.shares)[:, None]
        propensities = known if len(known) else self.nuisance.propensity.predict(self._sample.inputs.blocks[0].T)
        weight = rows.weight * rows.observed / pick(propensities.maximum(floors), rows.arm)
        at_risk, happened = self._event_risks(rows)
        followed = weight[:, None] * self._followed(self._sample)
        ended = sum_by(rows.arm, followed * (last_of(at_risk) & happened[:, None]), arms)
        shares = functional.pad(
            (1 - ended / sum_by(rows.arm, followed, arms).clamp_min(1e-9)).cumprod(1), (1, 0), value=1
        )
        result.horizon = self.study.roles.horizon
        if self._seldom >= NOTABLE:
            result.warnings.append(
                f"{self._seldom:.0%} of the rows are of a kind that is almost never followed to the horizon. Their "
                "later time is extrapolated, so the intervals are wider. A shorter `horizon` needs less of that."
            )
        result.survival = Survival(
            ended=float(weighted_mean(happened.float(), rows.weight * rows.observed)),
            times=[float(f"{time:.5g}") for time in [0, *unit.predicted(as_array(self._knots[1:]))]],
            shares=dict(zip(self.study.arms, shares.double().round(decimals=4).tolist(), strict=True)),
        )
