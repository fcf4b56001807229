"""Outcomes have not arrived, but a history has S and Y. The effect is that on the surrogate index, plus the *gap*.

The gap is the effect on what the index leaves of Y. It is measured where some rows have a treatment and an outcome,
in the experiment or in the history, and is otherwise assumed to be 0.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pipcfr_cli.encoding import Study
from pipcfr_cli.encoding.rows import Outcome
from pipcfr_cli.engine import Job, Prediction, Rows
from pipcfr_cli.nuisance import Nuisance, Scores, fit_nuisance
from pipcfr_cli.nuisance.features import inputs_of
from pipcfr_cli.questions.base import Question, tally_of
from pipcfr_cli.questions.index import Index
from pipcfr_cli.regression import EPS
from pipcfr_cli.stats.results import Evaluation, HistoryFindings, Interval, Surrogacy
from pipcfr_cli.stats.tally import Allowance

FEWEST_OUTCOMES = 10  # in every arm, to measure the gap
DISAGREEMENT = 2.5  # standard errors between the two tables' gaps, from which the history's is not used
OUTSIDE = 0.05  # of the experiment's rows, from which their lying outside the history gets a warning
CARRIERS, LEAST_CARRIED = 4, 0.05  # columns of S that are named, and their least share of the largest
WEAK_INDEX = 0.05  # of the variance that X leaves


@dataclass(frozen=True)
class Bypass:
    nuisance: Nuisance  # of Y less the index
    effects: list[Interval]  # standardised, for each arm but the control
    modelled: Tensor  # [arms - 1] the mean effects of its outcome model

    @staticmethod
    def measure(job: Job, index: Callable[[Rows], Tensor]) -> "Bypass":
        store = job.store.rewritten(lambda rows: {"y": (rows.y - index(rows)) * rows.observed})
        nuisance = fit_nuisance(replace(job, store=store, outcome=Outcome(kind="continuous", mean=0, scale=1)))

        def quantities(rows: Rows) -> dict[str, Tensor]:
            scores = nuisance.held_out(rows)
            found = {"score": scores.robust, "model": scores.outcomes}
            return {f"{name}{arm}": each[:, arm] - each[:, 0] for name, each in found.items() for arm in arms}

        arms, added = range(1, store.shape.arms), nuisance.gaps.allowance.square().tolist()
        tally = tally_of(store, quantities)
        effects = [tally.mean(f"score{arm}", allowance=Allowance(added[arm - 1])) for arm in arms]
        modelled = [tally.total(f"model{arm}") / tally.total("weight") for arm in arms]
        return Bypass(nuisance, [each for each in effects if each], nuisance.extremes.new_tensor(modelled))

    @property
    def estimates(self) -> Tensor:
        return self.modelled.new_tensor([effect.estimate for effect in self.effects])

    @property
    def variances(self) -> Tensor:
        return self.modelled.new_tensor([effect.variance for effect in self.effects])


class LongTerm(Question):
    @staticmethod
    def applies(study: Study) -> bool:
        return study.history is not None

    def __init__(self, job: Job, study: Study) -> None:
        assert job.history
        self._history = replace(job.within("history"), store=job.history)
        super().__init__(job, study)
        self._check = self._index.check(self.nuisance)
        self._gap, self._own = self._measure_gap(job.within("gap"))
        self.allowance = self._variance = self._check.variance  # of the average; and what that adds to a row's
        self._best_gap = torch.zeros_like(self._variance)
        if gap := self._gap:  # one that may well be noise is shrunk, as James and Stein would; the interval is not
            kept = 1 - (gap.variances + self._check.variance) / gap.estimates.square().clamp_min(EPS)
            self._best_gap = gap.estimates * kept.clamp_min(0)
            # The experiment's own outcomes correct the index's error too, and their noise is in the scores.
            self._variance = gap.variances + self._check.variance * (not self._own)
            self.allowance = gap.nuisance.gaps.allowance.square() if self._own else self._variance

    @property
    def needs_s(self) -> bool:
        return self._own and self._gap is not None and self._gap.nuisance.needs_s

    def relabelled(self, job: Job) -> Job:
        assert self.study.history
        self._index = Index(self._history, by_arm=self.study.history.is_experiment)

        def indexed(rows: Rows) -> dict[str, Tensor]:
            arrived = torch.stack([rows.y, rows.observed.float()], 1)
            return {"y": self._index(rows), "observed": torch.ones_like(rows.observed), "auxiliary": arrived}

        outcome = job.outcome.model_copy(update={"kind": "continuous"})
        return replace(job, store=job.store.rewritten(indexed), outcome=outcome)

    def _measure_gap(self, job: Job) -> tuple[Bypass | None, bool]:
        """The gap, and whether it is from the experiment's own outcomes: as it is, unless the history says the same
        more precisely."""
        study, own, past = self.study, None, None
        assert study.history
        job.announce("Measuring the effect that passes S by")
        if min(np.subtract(study.arm_rows, study.arm_missing)) >= FEWEST_OUTCOMES:
            own = Bypass.measure(job, self._index)
        if study.history.is_experiment:
            past = Bypass.measure(self._history.within("gap"), lambda rows: self._index(rows, rows.fold))
        own, past = (gap if gap and len(gap.effects) == len(gap.modelled) else None for gap in (own, past))
        if own and past:
            apart = (own.estimates - past.estimates).square() > DISAGREEMENT**2 * (own.variances + past.variances)
            own = own if apart.any() or own.variances.sum() < past.variances.sum() else None
        return own or past, own is not None

    def scores(self, rows: Rows) -> Scores:
        scores = super().scores(rows)
        if not self._gap:
            return scores
        outcomes = robust = functional.pad(self._gap.estimates, (1, 0))
        if self._own:
            y, arrived = rows.auxiliary.T
            gap = self._gap.nuisance.held_out(replace(rows, y=(y - rows.y) * arrived, observed=arrived > 0))
            outcomes, robust = gap.outcomes, gap.robust
        return Scores(scores.outcomes + outcomes, scores.propensity, scores.robust + robust)

    def averages(self, found: list[float]) -> list[float]:
        return (self._best_gap.new_tensor(found) + self._best_gap).tolist()

    def completed(self, prediction: Prediction, x: Tensor, fold: Tensor | None = None) -> Prediction:
        outcomes, variance = prediction.outcomes + functional.pad(self._best_gap, (1, 0)), self._variance
        if self._gap and self._own:
            features = self._gap.nuisance.features
            means, own = self._gap.nuisance.plain.with_variance(
                inputs_of(features.propensity, features.learned, x, fold)
            )
            outcomes = outcomes + self._gap.nuisance.held_in_range(means).T - functional.pad(self._gap.modelled, (1, 0))
            variance = own.T.maximum(variance)
        if prediction.errors is None:
            return Prediction(outcomes)
        slopes = self._check.relative_variance * (prediction.effects - self._check.carried.sum(1)).square()
        return Prediction(outcomes, (prediction.errors.square() + slopes + variance).sqrt())

    def record(self, result: Evaluation) -> None:
        study, check, scale = self.study, self._check, self.study.outcome.scale
        assert study.history
        columns = [feature.source for feature in (*study.x.features, *study.s.features)]
        result.surrogacy = Surrogacy(checked=self._gap is not None)
        result.history = HistoryFindings(rows=study.history.rows, explained=check.explained, outside=check.outside)
        for level, rows, missing in zip(result.levels.values(), study.arm_rows, study.arm_missing, strict=True):
            level.outcomes, level.raw_mean = rows - missing, None
        for place, arm in enumerate(result.arms.values()):
            carried = {name: scale * float(check.carried[place, at].sum()) for name, at in study.s.slices.items()}
            ranked = sorted(carried, key=lambda name: -abs(carried[name]))[:CARRIERS]
            arm.carriers = {
                name: carried[name] for name in ranked if abs(carried[name]) > LEAST_CARRIED * abs(carried[ranked[0]])
            }
            if self._gap:  # the index's own error is no gap
                arm.gap = self._gap.effects[place].widened(float(check.variance[place])).scaled(scale)
            elif arm.ate and arm.ate.excludes_zero:
                arm.overturning_gap = -min(arm.ate.low, arm.ate.high, key=abs)
        if gaps := [arm.gap for arm in result.arms.values() if arm.gap]:
            result.surrogacy.gap = max(gaps, key=lambda gap: gap.estimate**2 / max(gap.variance, 1e-30))
            result.history.gap_from = "experiment" if self._own else "history"
        if check.outside >= OUTSIDE:
            result.warnings.append(
                f"{check.outside:.0%} of the rows lie where the history has none, most of all on "
                f"'{columns[check.outside_along]}', so their outcomes are extrapolated. Check that the column means "
                "the same in both tables, or add history that is like these rows."
            )
        if check.explained < WEAK_INDEX:
            result.warnings.append(
                "In the history, S says almost nothing of Y beyond what X does. An effect would hardly show in it, "
                "so a small estimate is no sign of a small effect."
            )
