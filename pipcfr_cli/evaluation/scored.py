"""Rows with the model's predictions and the doubly robust scores that judge them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pipcfr_cli.core import FOLDS
from pipcfr_cli.encoding.rows import Encoded, joined
from pipcfr_cli.engine import Prediction, Rows
from pipcfr_cli.engine.store import as_array
from pipcfr_cli.engine.transfers import downloaded
from pipcfr_cli.questions.base import Question
from pipcfr_cli.regression.inputs import pick

PredictRows = Callable[[Rows], Prediction]

ROUNDING = 4e-6  # of Y's scale: what float32 outcomes add to an effect that is the same for all

# Each fold's rows taught the models that rank the other folds. Where all they taught is noise, every pair of rows
# thus counts twice, and the variance is double what resampling shows.
SHARED_TRAINING = 2**0.5


@dataclass
class Scored(Encoded):
    """Without X and S, and in Y's unit. `propensity` may be estimated, and `fold` is 0 throughout for a saved model."""

    residual: np.ndarray  # Y less what X and T predict of it
    robust: np.ndarray  # [rows, arms], the score of each arm's mean outcome
    effects: np.ndarray  # [rows, arms - 1], the model's; NaN where no member left the row out
    expected: np.ndarray  # [rows, arms - 1], the effects by the nuisance models
    policy_weight: np.ndarray
    payoffs: np.ndarray  # [rows, arms - 1], the scores of what assigning each arm does to Y
    predicted_payoffs: np.ndarray  # the model's effects, times any uptake
    costs: np.ndarray  # [rows, k] the cells of a policy's columns of costs

    @property
    def predicted(self) -> np.ndarray:
        return np.isfinite(self.effects).all(1)

    @property
    def scores(self) -> np.ndarray:
        """[rows, arms - 1]: a noisy but unbiased stand-in for each row's effects."""
        return self.robust[:, 1:] - self.robust[:, :1]

    @property
    def widening(self) -> float:
        """Of the intervals of whatever depends on how the model tells rows apart."""
        return SHARED_TRAINING if len(np.unique(self.fold)) > 1 else 1

    def score(self, arm: int) -> np.ndarray:
        return self.robust[:, arm] - self.robust[:, 0]

    def group_sums(self, arm: int) -> dict[str, np.ndarray]:
        """What is tallied of any group of rows whose observed effect is wanted."""
        outcomes = {"controls": self.observed & (self.arm == 0), "treated": self.observed & (self.arm == arm)}
        return {"weight": self.weight, "score": self.weight * self.score(arm), "rows": np.ones(len(self)), **outcomes}

    def fold_offsets(self, predictions: np.ndarray) -> np.ndarray:
        """[FOLDS, arms - 1]: how far each fold's mean of `predictions` [rows, arms - 1] lies from that of all.

        It runs against the fold's own scores, since its model saw all the others, and says nothing of any row.
        """
        weights = (self.fold == np.arange(FOLDS)[:, None]) * (self.weight * self.predicted)
        sums, totals = weights @ np.nan_to_num(predictions), weights.sum(1, keepdims=True)
        return np.where(totals > 0, sums / totals.clip(1e-300) - sums.sum(0) / (totals.sum() or 1), 0)


@dataclass
class Scorer:
    question: Question
    predict: PredictRows
    cross_fitted: bool
    cost_columns: int = 0  # how many of the stored `subgroups`, at their end, are costs

    def __call__(self, rows: Rows) -> Scored:
        store = self.question.job.store
        return joined(list(store.team.map(self._score, rows.split(store.chunk_rows))), np.concatenate)

    def _score(self, rows: Rows) -> Scored:
        scores, unit = self.question.scores(rows), self.question.study.outcome
        prediction, (weight, payoffs) = self.predict(rows), self.question.payoffs(rows, scores)
        outcomes = unit.predicted(as_array(prediction.outcomes))
        effects = outcomes[:, 1:] - outcomes[:, :1]
        subgroups, costs = rows.subgroups.tensor_split([rows.subgroups.shape[1] - self.cost_columns], 1)
        unused = {name: getattr(rows, name)[:, :0] for name in ("x", "s", "groups")}
        bare = vars(replace(rows, **unused, propensity=scores.propensity, subgroups=subgroups))
        scored = Scored(
            **dict(zip(bare, map(as_array, downloaded(*bare.values())), strict=True)),
            costs=as_array(costs),
            residual=unit.scale * as_array(rows.y.double() - pick(scores.outcomes.T, rows.arm)),
            robust=unit.restored(as_array(scores.robust)),
            effects=effects,
            expected=unit.scale * as_array(scores.outcomes[:, 1:] - scores.outcomes[:, :1]),
            policy_weight=as_array(weight.double()),
            payoffs=unit.scale * as_array(payoffs.double()),
            predicted_payoffs=effects if prediction.uptake is None else effects * as_array(prediction.uptake),
        )
        y, fold = unit.restored(scored.y), scored.fold * self.cross_fitted
        return replace(scored, y=y, fold=fold, weight=scored.weight.astype(float))
