"""T is an offer that not everyone takes up. The effect is that of taking it, among those whom the offer moves.

That is the offer's effect on Y over its effect on uptake (Imbens and Angrist, 1994). Rows are relabelled with the
ratio made linear about its average, and weighted by their compliance: how much the offer raises their uptake.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from pipcfr_cli.encoding import Study
from pipcfr_cli.engine import Job, Prediction, Rows
from pipcfr_cli.nuisance import Scores, fit_nuisance
from pipcfr_cli.nuisance.features import inputs_of
from pipcfr_cli.questions.base import Question, tally_of
from pipcfr_cli.regression import indicators, learn, pick
from pipcfr_cli.stats.results import Evaluation, Interval
from pipcfr_cli.stats.scores import doubly_robust
from pipcfr_cli.stats.tally import Allowance

LEAST_COMPLIANCE = 0.25  # of the average, in a divisor
WEAK = 10.0  # the first stage's F, below which an offer is called weak (Staiger and Stock, 1997)


class Offer(NamedTuple):
    """What a first pass leaves in `auxiliary`. Outcomes are standardised."""

    weight: Tensor
    score: Tensor  # of the offer's effect on Y
    control_score: Tensor  # of Y without the offer
    uptake_score: Tensor  # of the offer's effect on uptake
    compliance: Tensor
    outcome: Tensor  # expected of a row like this, whatever its arm
    uptake: Tensor  # likewise
    took: Tensor


class Uptake(Question):
    """A row's `auxiliary` is 1 if it took the treatment."""

    @staticmethod
    def applies(study: Study) -> bool:
        return study.roles.uptake is not None

    def relabelled(self, job: Job) -> Job:
        if job.store.missing_outcomes:  # who drops out may depend on uptake
            job = replace(job, store=job.store.rewritten(lambda rows: {"s": torch.cat([rows.s, rows.auxiliary], 1)}))
        self._offer = offer = fit_nuisance(job.within("offer"))
        job.announce("Learning who takes up the offer")
        task = offer.features.task(lambda chunk: (chunk.rows.auxiliary[:, 0], chunk.rows.weight), logistic=True)
        self._taking = learn(offer.features.job, "uptake", task)
        store = job.store.rewritten(lambda rows: {"auxiliary": torch.stack(self._first_pass(rows), 1)})
        self._tally = tally_of(store, self._quantities)

        self._first_stage = stage = self._tally.mean("uptake") or Interval(estimate=1, low=0, high=1)
        self._compliance = math.copysign(max(abs(stage.estimate), (stage.high - stage.low) / 2, 1e-3), stage.estimate)
        self._allowance = Allowance(float(offer.gaps.allowance) ** 2)
        self._ratio = self._tally.ratio("score", "uptake", float(offer.extremes.diff()), self._allowance.added)
        outcome = job.outcome.model_copy(update={"kind": "continuous", "low": None, "high": None})
        return replace(job, store=store.rewritten(self._linearised), outcome=outcome)

    def _first_pass(self, rows: Rows) -> Offer:
        chunk, took = self._offer.features.stream.chunk(rows), rows.auxiliary[:, 0]
        scores, rates = self._offer.scores(chunk), self._taking.means(chunk.held_out)
        robust = doubly_robust(rates, self._offer.weights(chunk)[1], took - pick(rates, rows.arm))
        outcome, uptake = ((scores.propensity * expected).sum(1) for expected in (scores.outcomes, rates.T))
        effects = (scores.robust[:, 1] - scores.robust[:, 0], scores.robust[:, 0], robust[1] - robust[0])
        return Offer(rows.weight, *effects, rates[1] - rates[0], outcome, uptake, took)

    @staticmethod
    def _quantities(rows: Rows) -> dict[str, Tensor]:
        offer, seen = Offer(*rows.auxiliary.T), indicators(rows.arm, 2) * rows.observed
        found = {"score": offer.score, "uptake": offer.uptake_score, "0": offer.control_score}
        found |= {"1": offer.control_score + offer.score, "y0": seen[0] * rows.y, "y1": seen[1] * rows.y}
        return found | {"seen0": seen[0], "seen1": seen[1]}

    def _linearised(self, rows: Rows) -> dict[str, Tensor]:
        """Where everyone does as offered, this changes nothing."""
        offer, effect = Offer(*rows.auxiliary.T), self._ratio.estimate
        relative = (offer.compliance / self._compliance).clamp_min(LEAST_COMPLIANCE)
        residual = rows.y - offer.outcome - effect * (offer.took - offer.uptake)
        y = offer.outcome + effect * (rows.arm - offer.uptake) + residual / (relative * self._compliance)
        return {"y": y * rows.observed, "weight": rows.weight * relative}

    def payoffs(self, rows: Rows, scores: Scores) -> tuple[Tensor, Tensor]:
        offer = Offer(*rows.auxiliary.T)
        return offer.weight, offer.score[:, None]

    def completed(self, prediction: Prediction, x: Tensor, fold: Tensor | None = None) -> Prediction:
        features, (low, high) = self._offer.features, self.study.outcome.bounds
        rates = self._taking.means(inputs_of(features.propensity, features.learned, x, fold))
        effect = prediction.effects.clamp(low - high, high - low)
        control = prediction.outcomes[:, :1].clamp(low - effect.clamp_max(0), high - effect.clamp_min(0))
        errors = None if prediction.errors is None else (prediction.errors.square() + self._weakness()).sqrt()
        return Prediction(torch.cat([control, control + effect], 1), errors, (rates[1:] - rates[:1]).T)

    def _weakness(self) -> float:
        """The variance that the ratio's interval has beyond that of its linear form."""
        ratio, effect = self._ratio, self._ratio.estimate
        linear = self._tally.jackknife(lambda mean: (mean["score"] - effect * mean["uptake"]) / self._compliance)
        return max(ratio.variance - (linear.variance if linear else 0), 0)

    def record(self, result: Evaluation) -> None:
        unit, tally, stage, (arm,) = self.study.outcome, self._tally, self._first_stage, result.arms.values()
        result.uptake, arm.uptake, arm.lift, arm.sensitivity = self.study.roles.uptake, stage, None, None
        for place, level in enumerate(result.levels.values()):  # of the offer, as the table has it
            mean, seen = tally.mean(str(place), allowance=self._allowance), tally.total(f"seen{place}")
            level.mean = level.mean and mean and mean.scaled(unit.scale, unit.mean)
            level.raw_mean = unit.mean + unit.scale * tally.total(f"y{place}") / seen if seen else None
        weak = stage.estimate**2 < WEAK * stage.variance
        if arm.ate and (offer := tally.mean("score", allowance=self._allowance)):
            ratio, offer = self._ratio.scaled(unit.scale), offer.scaled(unit.scale)
            arm.ate = ratio if weak else ratio.moved(arm.ate.estimate - ratio.estimate)
            arm.offer = offer if weak else offer.moved(arm.ate.estimate * stage.estimate - offer.estimate)
        if weak:
            arm.att = arm.autoc = arm.qini = arm.error_saved = arm.calibration = arm.subgroups = None
            result.warnings.append(
                f"The offer is weak: it changes '{result.uptake}' by only {100 * stage.estimate:.1f} points, which may "
                "be close to nothing. The effect of taking the treatment is barely known; rely on that of the offer."
            )
        elif stage.estimate < 0:
            result.warnings.append(f"The offer lowers '{result.uptake}'. Check that the right arm is the control.")
