"""Rows with the model's predictions and the doubly robust scores that judge them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from pipcfr_cli.encoding.encoded import Outcome
from pipcfr_cli.methods.base import Prediction
from pipcfr_cli.nuisance import Nuisance
from pipcfr_cli.rows import Rows
from pipcfr_cli.settings import FOLDS

Predict = Callable[[Rows], Prediction]

CHUNK_ROWS = 8192  # bounds the models' working memory
ROUNDING = 4e-6  # of Y's scale: what float32 outcomes add to an effect that is the same for all


@dataclass
class Scored:
    """Arrays of [rows] unless marked. Outcomes and effects are in Y's unit."""

    arm: np.ndarray
    y: np.ndarray
    observed: np.ndarray
    weight: np.ndarray
    cluster: np.ndarray
    fold: np.ndarray  # of the model that made the prediction; 0 throughout for a saved model
    extra: np.ndarray  # [rows, k]
    propensity: np.ndarray  # [rows, arms]
    residual: np.ndarray  # Y less what X and T predict of it
    robust: np.ndarray  # [rows, arms], the score of each arm's mean outcome
    effects: np.ndarray  # [rows, arms - 1], the model's; NaN where no member left the row out

    def __getitem__(self, index: np.ndarray) -> "Scored":
        return Scored(**{name: field[index] for name, field in vars(self).items()})

    @property
    def predicted(self) -> np.ndarray:
        return np.isfinite(self.effects).all(1)

    def score(self, arm: int) -> np.ndarray:
        """A noisy but unbiased stand-in for each row's effect."""
        return self.robust[:, arm] - self.robust[:, 0]

    def fold_offsets(self, arm: int) -> np.ndarray:
        """[FOLDS]: how far each fold's mean predicted effect lies from that of all.

        It runs against the fold's own scores, since its model saw all the others, and says nothing of any row.
        """
        weight = self.weight * self.predicted
        totals = np.bincount(self.fold, weight, FOLDS)
        sums = np.bincount(self.fold, weight * np.nan_to_num(self.effects[:, arm - 1]), FOLDS)
        return np.divide(sums - totals * sums.sum() / (totals.sum() or 1), totals, np.zeros(FOLDS), where=totals > 0)


@dataclass
class Scorer:
    nuisance: Nuisance
    predict: Predict
    outcome: Outcome
    cross_fitted: bool

    def __call__(self, rows: Rows) -> Scored:
        starts = range(0, len(rows) or 1, CHUNK_ROWS)
        parts = [vars(self._score(rows[start : start + CHUNK_ROWS])) for start in starts]
        return Scored(**{name: np.concatenate([part[name] for part in parts]) for name in parts[0]})

    def _score(self, rows: Rows) -> Scored:
        scores = self.nuisance.held_out(rows)
        low, high = self.outcome.low, self.outcome.high
        outcomes = self._in_unit(self.predict(rows).outcomes)
        outcomes = outcomes.clip(-np.inf if low is None else low, np.inf if high is None else high)
        return Scored(
            arm=as_array(rows.arm),
            y=self._in_unit(rows.y),
            observed=as_array(rows.observed),
            weight=as_array(rows.weight).astype(float),
            cluster=as_array(rows.cluster),
            fold=as_array(rows.fold) * self.cross_fitted,
            extra=as_array(rows.extra),
            propensity=as_array(scores.propensity).astype(float),
            residual=self._in_unit(rows.y) - self._in_unit(scores.outcomes.gather(1, rows.arm[:, None])[:, 0]),
            robust=self._in_unit(scores.robust),
            effects=outcomes[:, 1:] - outcomes[:, :1],
        )

    def _in_unit(self, standardised: Tensor) -> np.ndarray:
        return self.outcome.mean + self.outcome.scale * as_array(standardised.double())


def as_array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()
