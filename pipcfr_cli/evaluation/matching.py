"""The paper's stand-in for true effects on real data (section 5.5): a row's outcome against its nearest match's."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pipcfr_cli.core import FOLDS
from pipcfr_cli.engine import Rows
from pipcfr_cli.engine.store import as_array
from pipcfr_cli.evaluation.scored import Scorer
from pipcfr_cli.stats.results import Arm, Matching

POOL_ROWS = 8192  # rows are matched within random pools of this size, so the cost is linear
MOST_ROWS = 200_000  # more would not change the figures
LEAST_PROPENSITY = 1e-6  # keeps its logarithm finite
JITTER = 1e-3  # settles ties by lot, or one row would be every other's match


def match(rows: Rows, propensity: Tensor, arm: int, kind: Matching) -> Tensor:
    """[3, pairs] indices into a pool: each row of `arm` or the control that has an outcome, then its pair's
    treated row and its control row. One of those is the row itself, the other its nearest match."""
    treated, controls = ((rows.observed & (rows.arm == side)).nonzero()[:, 0] for side in (arm, 0))
    if not len(treated) or not len(controls):
        return treated.new_empty(3, 0)
    log_propensity = propensity.to(rows.x).clamp(min=LEAST_PROPENSITY).log()
    points = rows.x if kind == "knn" else log_propensity[:, [arm]] - log_propensity[:, [0]]
    distance = torch.cdist(points[treated], points[controls])
    distance += torch.empty_like(distance).uniform_(0, JITTER, generator=torch.Generator(points.device).manual_seed(0))
    of_treated = torch.stack([treated, treated, controls[distance.min(1).indices]])
    of_controls = torch.stack([controls, treated[distance.min(0).indices], controls])
    return torch.cat([of_treated, of_controls], 1)


def matched_sums(scorer: Scorer, kind: Matching) -> np.ndarray:
    """[arms - 1, FOLDS, 4] sums of the weight, the error against matched effects, its square, and the squared noise."""
    store = scorer.question.job.store
    sums = np.zeros((store.shape.arms - 1, FOLDS, 4))
    for pool in store.chunks(POOL_ROWS, MOST_ROWS, scorer.question.needs_s):
        rows = scorer(pool)
        for place, by_fold in enumerate(sums):
            own, treated, control = as_array(match(pool, torch.from_numpy(rows.propensity), place + 1, kind))
            error = np.nan_to_num(rows.effects[own, place] - (rows.y[treated] - rows.y[control]))
            parts = np.stack(
                [np.ones(len(own)), error, error**2, (rows.residual[treated] - rows.residual[control]) ** 2]
            )
            np.add.at(by_fold, rows.fold[own], (parts * (rows.weight * rows.predicted)[own]).T)
    return np.sum(store.team.gather(sums), 0)


def record_matched(arms: Sequence[Arm], scorer: Scorer, kind: Matching) -> None:
    """Write the errors against matched effects into `arms`, which are all but the control."""
    for arm, (weight, error, squared_error, squared_noise) in zip(arms, matched_sums(scorer, kind).sum(1), strict=True):
        if weight:
            arm.pehe, arm.ate_error = math.sqrt(squared_error / weight), abs(error / weight)
            arm.matching_noise = math.sqrt(squared_noise / weight)
