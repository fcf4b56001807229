"""What the tree methods share: their rows in memory, LightGBM's regressions, and cross-fitting."""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import lightgbm
import numpy as np
import torch

from pipcfr_cli.core.settings import FOLDS
from pipcfr_cli.encoding.rows import Encoded
from pipcfr_cli.engine import Job, Prediction, Rows
from pipcfr_cli.engine.store import as_array
from pipcfr_cli.methods.result import Fit

MOST_CELLS = 100_000_000  # of X, in memory
FLEXIBLE = {"num_iterations": 200, "num_leaves": 15}  # for outcomes
SMOOTH = {"num_iterations": 100, "num_leaves": 6, "min_data_in_leaf": 50}  # for effects, whose targets are noisy
PROPENSITY = SMOOTH | {"objective": "binary"}

Predict = Callable[[torch.Tensor], Prediction]

if sys.platform == "darwin":
    # There LightGBM and torch each load an OpenMP library, and LightGBM crashes once it starts threads.
    # Only its C API also holds the loading of a model to one.
    lightgbm.basic._LIB.LGBM_SetMaxThreads(1)


class Observations(Encoded):
    """Rows that have an outcome."""

    def against_control(self, arm: int) -> Observations:
        """The rows of one arm and of the control, as a study with arms 0 and 1."""
        pair = self[(self.arm == 0) | (self.arm == arm)]
        pair.arm = np.sign(pair.arm)
        if pair.propensity.shape[1]:
            propensities = pair.propensity[:, [0, arm]]
            pair.propensity = propensities / propensities.sum(1, keepdims=True).clip(1e-12)
        return pair


def columns(x: Any) -> Any:
    """[columns, rows]. Trees need a column, even where there is no X."""
    return x.T if x.shape[1] else x.T.sum(0)[None]


def boost(x: np.ndarray, target: np.ndarray, weight: np.ndarray, size: dict) -> lightgbm.Booster:
    if not weight.sum() > 0:  # such as an arm that these folds lack: predict the overall mean, which is 0
        x, target, weight = np.zeros((1, x.shape[1])), np.zeros(1), np.ones(1)
    fixed = {"learning_rate": 0.05, "deterministic": True, "force_row_wise": True, "verbose": -1}
    return lightgbm.train(
        size | fixed | {"num_threads": torch.get_num_threads()}, lightgbm.Dataset(x, target, weight=weight)
    )


def predict(booster: lightgbm.Booster, x: np.ndarray) -> np.ndarray:
    return np.asarray(booster.predict(x, num_threads=torch.get_num_threads())) if len(x) else np.zeros(0)


def out_of_fold(sample: Observations, target: np.ndarray, size: dict, teaches: np.ndarray | bool = True) -> np.ndarray:
    """Each row's prediction, learned from the rows of other folds for which `teaches` holds."""
    predictions = np.zeros(len(target))
    for fold in np.unique(sample.fold):
        own, others = sample.fold == fold, (sample.fold != fold) & teaches
        predictions[own] = predict(boost(sample.x[others], target[others], sample.weight[others], size), sample.x[own])
    return predictions


def propensity_of(pair: Observations) -> np.ndarray:
    return pair.propensity[:, 1] if pair.propensity.shape[1] else out_of_fold(pair, pair.arm, PROPENSITY)


def residuals(pair: Observations) -> tuple[np.ndarray, np.ndarray]:
    """What X leaves unexplained of the treatment and of the outcome (Robinson's decomposition)."""
    return pair.arm - propensity_of(pair), pair.y - out_of_fold(pair, pair.y, FLEXIBLE)


def fit_in_memory(job: Job, learn: Callable[[Observations], Predict]) -> Fit:
    """The estimator learns from all the rows. One that leaves a fold out is learned when it is first asked for."""
    store, method = job.store, job.settings.method
    job.announce(f"Training {method}")
    rows = store.sample(MOST_CELLS // max(store.shape.x, 20), with_s=False)
    sample = Observations(**vars(replace(rows, x=columns(rows.x).T)[rows.observed].apply(as_array)))

    @cache
    def without(fold: int) -> Predict:
        job.progress(f"Training {method} without each fold", without.cache_info().currsize, FOLDS)
        return learn(sample[sample.fold != fold])

    def held_out(rows: Rows) -> Prediction:
        outcomes = rows.x.new_empty(len(rows), store.shape.arms)
        for fold in rows.fold.unique().tolist():
            outcomes[rows.fold == fold] = without(fold)(rows.x[rows.fold == fold]).outcomes
        return Prediction(outcomes)

    held = f"all {store.rows:,}" if len(rows) == store.rows else f"a sample of {len(rows):,} of the {store.rows:,}"
    return Fit(learn(sample), held_out, notes=[f"{method} holds its rows in memory: here {held}."])


def arm_outcome(sample: Observations, arm: int) -> lightgbm.Booster:
    own = sample[sample.arm == arm]
    return boost(own.x, own.y, own.weight, FLEXIBLE)
