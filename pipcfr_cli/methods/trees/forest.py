"""The causal forest of Athey, Tibshirani and Wager (2019): EconML's, on cross-fitted residuals. It is never saved."""

import numpy as np
import torch
from econml.grf import CausalForest
from torch import Tensor

from pipcfr_cli.engine import Job, Prediction
from pipcfr_cli.engine.store import as_array
from pipcfr_cli.methods.result import Fit
from pipcfr_cli.methods.trees import boosting
from pipcfr_cli.methods.trees.boosting import Observations

TREES = 500
FEWEST_ROWS = 20  # for a forest, which halves its rows twice; fewer give no effect


def fit(job: Job) -> Fit:
    def grow(pair: Observations) -> CausalForest | None:
        if len(pair.y) < FEWEST_ROWS:
            return None
        forest = CausalForest(TREES, inference=False, n_jobs=torch.get_num_threads(), random_state=job.settings.seed)
        return forest.fit(pair.x, *boosting.residuals(pair), sample_weight=pair.weight)

    def learn(sample: Observations) -> boosting.Predict:
        control = boosting.arm_outcome(sample, 0)
        forests = [grow(sample.against_control(arm)) for arm in range(1, job.store.shape.arms)]

        def predict(x: Tensor) -> Prediction:
            table = as_array(boosting.columns(x).T)
            effects = [
                np.zeros(len(x)) if forest is None else forest.predict(table)[:, 0] for forest in [None, *forests]
            ]
            return Prediction(x.new_tensor(boosting.predict(control, table)[:, None] + np.column_stack(effects)))

        return predict

    return boosting.fit_in_memory(job, learn)
