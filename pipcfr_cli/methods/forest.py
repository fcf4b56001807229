"""The causal forest of Athey, Tibshirani and Wager (2019): EconML's, on cross-fitted residuals. It is never saved."""

from dataclasses import dataclass

import numpy as np
import torch
from econml.grf import CausalForest
from lightgbm import Booster
from torch import Tensor

from pipcfr_cli.errors import InputError
from pipcfr_cli.methods import boosting
from pipcfr_cli.methods.base import Fit, Prediction
from pipcfr_cli.methods.boosting import Sample
from pipcfr_cli.training.checkpoint import State
from pipcfr_cli.training.job import Job

TREES = 500
FEWEST_ROWS = 20  # for a forest, which halves its rows twice; fewer give no effect


@dataclass
class Forests:
    control: Booster
    forests: list[CausalForest | None]  # for each arm but the control

    def predict(self, x: Tensor) -> Prediction:
        table = boosting.columns(x)
        effects = [np.zeros(len(x)) if forest is None else forest.predict(table)[:, 0] for forest in self.forests]
        return boosting.from_effects(boosting.predict(self.control, table), effects, like=x)

    def state(self) -> State:
        raise InputError("A causal forest cannot be saved. Use it in `pipcfr benchmark` or `pipcfr compare`.")


def fit(job: Job) -> Fit:
    def grow(pair: Sample) -> CausalForest | None:
        if len(pair.y) < FEWEST_ROWS:
            return None
        forest = CausalForest(TREES, inference=False, n_jobs=torch.get_num_threads(), random_state=job.settings.seed)
        return forest.fit(pair.x, *boosting.residuals(pair), sample_weight=pair.weight)

    def learn(sample: Sample) -> Forests:
        pairs = map(sample.against_control, range(1, job.store.shape.arms))
        return Forests(boosting.arm_outcome(sample, 0), [grow(pair) for pair in pairs])

    return boosting.fit_in_memory(job, learn)
