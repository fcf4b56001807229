"""Outcomes have not arrived, but a history has S and Y. The effect is that on the surrogate index, plus the gap.

The gap is measured where some rows have a treatment and an outcome, in the experiment or in the history, and is
otherwise assumed to be 0.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pipcfr_cli.core import InputError, listing
from pipcfr_cli.encoding import Study
from pipcfr_cli.engine import Job, Prediction, Rows
from pipcfr_cli.nuisance import Scores
from pipcfr_cli.nuisance.features import inputs_of
from pipcfr_cli.questions.base import Question
from pipcfr_cli.questions.bypass import UNSEEN, Bypass
from pipcfr_cli.questions.index import RARE, Index
from pipcfr_cli.regression import EPS
from pipcfr_cli.stats.results import Evaluation, HistoryFindings, Surrogacy

DISAGREEMENT = 2.5  # standard errors between the two tables' gaps, from which the history's is not used
NOTABLE = 0.05  # a share of rows that gets a warning
CARRIERS, LEAST_CARRIED = 4, 0.05  # columns of S that are named, and their least share of the largest
WEAK_INDEX = 0.05  # of the variance that X leaves
SAMPLED_ROWS = 5000
FEWEST_INDEXED = 0.2  # of the rows must have all of S that the history always has


class LongTerm(Question):
    @staticmethod
    def applies(study: Study) -> bool:
        return study.history is not None

    def __init__(self, job: Job, study: Study) -> None:
        assert job.history and study.history
        self._history, self._past = replace(job.within("history"), store=job.history), study.history
        super().__init__(job, study)
        self._check = check = self._index.check(self.nuisance)
        self._gap, self._own = self._measure_gap(job.within("gap"))
        self.allowance = self._variance = check.variance  # of the average; and what that adds to a row's
        self._best_gap = torch.zeros_like(check.variance)
        if gap := self._gap:  # one that may well be noise is shrunk, as James and Stein would; the interval is not
            kept = 1 - (gap.variances + check.variance) / gap.estimates.square().clamp_min(EPS)
            self._best_gap = gap.estimates * kept.clamp_min(0)
            # The experiment's own outcomes correct the index's error too, and their noise is in the scores.
            rest = check.variance * (1 - gap.known * self._own) + (UNSEEN * gap.unseen * check.carried.sum(1)).square()
            self._variance = rest + gap.variances
            self.allowance = rest + gap.known * gap.nuisance.gaps.allowance.square() if self._own else self._variance

    @property
    def needs_s(self) -> bool:
        return self.nuisance.needs_s or (self._own and self._gap is not None and self._gap.nuisance.needs_s)

    def relabelled(self, job: Job) -> Job:
        """A row that lacks a part of S which the history always has gets no index, and counts as a missing outcome."""
        self._index, features = Index(self._history, by_arm=self._past.is_experiment), self.study.s.features
        shares = self._history.store.sample(SAMPLED_ROWS).s.mean(0).tolist()
        flags = [k for k, each in enumerate(features) if each.name == f"{each.source} is empty" and shares[k] < RARE]

        def indexed(rows: Rows) -> dict[str, Tensor]:
            complete, arrived = (rows.s[:, flags] == 0).all(1), torch.stack([rows.y, rows.observed.float()], 1)
            return {"y": self._index(rows) * complete, "observed": complete, "auxiliary": arrived}

        store = job.store.rewritten(indexed)
        if store.sample(SAMPLED_ROWS, with_s=False).observed.float().mean() < FEWEST_INDEXED:
            raise InputError(
                f"Most rows have an empty cell in {listing(features[k].source for k in flags)}, as the history's never "
                "do. Take out of S the columns that have not come in yet, or fill the cells as the history does."
            )
        return replace(job, store=store, outcome=job.outcome.model_copy(update={"kind": "continuous"}))

    def _measure_gap(self, job: Job) -> tuple[Bypass | None, bool]:
        """The gap, and whether it is from the experiment's own outcomes: as it is, unless the history says the same
        more precisely."""
        job.announce("Measuring the effect that passes S by")
        own = Bypass.measure(job, self._index, np.subtract(self.study.arm_rows, self.study.arm_missing))
        past = Bypass.measure(
            self._history.within("gap"), lambda rows: self._index(rows, rows.fold), np.array(self._past.outcomes)
        )
        if own and past:
            apart = (own.estimates - past.estimates).square() > DISAGREEMENT**2 * (own.variances + past.variances)
            better = own.known.all() and own.variances.sum() < past.variances.sum()
            own = own if better or (apart * own.known).any() else None
        return own or past, own is not None

    def scores(self, rows: Rows) -> Scores:
        scores = super().scores(rows)
        if not self._gap:
            return scores
        outcomes = robust = functional.pad(self._gap.estimates, (1, 0))
        if self._own:
            y, arrived = rows.auxiliary.T
            gap = self._gap.nuisance.held_out(replace(rows, y=(y - self._index(rows)) * arrived, observed=arrived > 0))
            outcomes, robust = map(self._gap.where_known, (gap.outcomes, gap.robust))
        return Scores(scores.outcomes + outcomes, scores.propensity, scores.robust + robust)

    def averages(self, found: list[float]) -> list[float]:
        return (self._best_gap.new_tensor(found) + self._best_gap).tolist()

    def completed(self, prediction: Prediction, x: Tensor, fold: Tensor | None = None) -> Prediction:
        outcomes, variance = prediction.outcomes + functional.pad(self._best_gap, (1, 0)), self._variance
        if (gap := self._gap) and self._own:
            features = gap.nuisance.features
            means, own = gap.nuisance.plain.with_variance(inputs_of(features.propensity, features.learned, x, fold))
            means = gap.nuisance.held_in_range(means).T
            departure = (means[:, 1:] - means[:, :1] - gap.modelled) * gap.known
            effects = gap.varying * departure
            outcomes = outcomes + torch.cat([means[:, :1], means[:, :1] + effects], 1)
            variance = (own.T * gap.known).maximum(variance) + effects * (departure - effects)
        if prediction.errors is None:
            return Prediction(outcomes)
        slopes = self._check.relative_variance * (prediction.effects - self._check.carried.sum(1)).square()
        return Prediction(outcomes, (prediction.errors.square() + slopes + variance).sqrt())

    def record(self, result: Evaluation) -> None:
        study, check, scale = self.study, self._check, self.study.outcome.scale
        gaps = self._gap.effects if self._gap else [None] * len(result.arms)
        for level, rows, missing in zip(result.levels.values(), study.arm_rows, study.arm_missing, strict=True):
            level.outcomes, level.raw_mean = rows - missing, None
        for arm, gap, variance, parts in zip(result.arms.values(), gaps, check.variance, check.carried, strict=True):
            carried = {name: scale * float(parts[at].sum()) for name, at in study.s.slices.items()}
            ranked = sorted(carried.items(), key=lambda item: -abs(item[1]))[:CARRIERS]
            arm.carriers = {name: part for name, part in ranked if abs(part) > LEAST_CARRIED * abs(ranked[0][1])}
            if gap:  # the index's own error is no gap
                arm.gap = gap.widened(float(variance)).scaled(scale)
            elif arm.ate and arm.ate.excludes_zero:
                arm.overturning_gap = -min(arm.ate.low, arm.ate.high, key=abs)
        measured = [arm.gap for arm in result.arms.values() if arm.gap]
        clearest = max(measured, key=lambda gap: gap.estimate**2 / max(gap.variance, EPS), default=None)
        result.surrogacy = Surrogacy(checked=bool(measured), gap=clearest)
        result.history = HistoryFindings(rows=self._past.rows, explained=check.explained, outside=check.outside)
        result.history.gap_from = ("experiment" if self._own else "history") if measured else None
        result.warnings += self._concerns(result)

    def _concerns(self, result: Evaluation) -> Iterator[str]:
        check, features = self._check, [*self.study.x.features, *self.study.s.features]
        if check.outside >= NOTABLE:
            yield (
                f"{check.outside:.0%} of the rows lie where the history has none, most of all on "
                f"'{features[check.outside_along].source}', so their outcomes are extrapolated. Check that the column "
                "means the same in both tables, or add history that is like these rows."
            )
        carriers = {name for arm in result.arms.values() for name in arm.carriers or {}}
        if unlike := sorted({self.study.s.features[k].source for k in check.unlike} & carriers):
            yield (
                f"The controls differ from the history in the level or the spread of {listing(unlike)}. If the unit "
                "or the window of time differs between the tables, the result is wrong."
            )
        if check.explained < WEAK_INDEX:
            yield (
                "In the history, S says almost nothing of Y beyond what X does. An effect would hardly show in it, "
                "so a small estimate is no sign of a small effect."
            )
        if self._gap and (unseen := float(self._gap.unseen.max())) >= NOTABLE:
            yield (
                f"{unseen:.0%} of the rows are of a kind that has no outcome yet. Nothing shows how much of their "
                "effect passes S by, so the intervals are wider."
            )
        if self._gap and not self._own:
            yield (
                f"The history has {self.study.roles.T!r}, so it is taken as an experiment: given X, its arms were as "
                "good as random. If its rows chose their own arm, remove that column from it."
            )
