"""Known propensities and missing outcomes, for the methods that have no way of their own to use them.

Rows are weighed by the inverse of their chance of their arm and of having an outcome. The method then learns from
what looks like a randomised trial that lost no one.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import softplus

from pipcfr_cli.core.settings import CATALOGUE, FOLDS
from pipcfr_cli.engine import Job, Plan, Rows, train
from pipcfr_cli.engine.layers import Mlp
from pipcfr_cli.engine.network import Network, held_out_mean
from pipcfr_cli.engine.store import Widths
from pipcfr_cli.methods.neural.ensemble import READING, SHARE_ROWS, WIDTH
from pipcfr_cli.methods.neural.losses import of_arm
from pipcfr_cli.regression.inputs import pick

PLAN = Plan(epochs=60, patience=5, tolerance=1e-3, batch_size=250, learning_rate=5e-3, decay=0.93, rows=200_000)
LEAST_SEEN = 0.04  # of the average chance of an outcome; smaller estimates are raised to it


class Seen(Network):
    """The chance that a row has an outcome, given X, S and its arm."""

    def __init__(self, shape: Widths) -> None:
        super().__init__(FOLDS)
        self.logits = Mlp(FOLDS, [shape.x + shape.s, WIDTH, shape.arms], gains=READING)

    def forward(self, rows: Rows) -> Tensor:
        """[members, rows] logits"""
        return of_arm(self.logits(torch.cat([rows.x, rows.s], 1)), rows.arm)

    def loss(self, rows: Rows, weight: Tensor) -> Tensor:
        return (weight * softplus(self(rows) * (1 - 2 * rows.observed.float()))).sum(1)


def reweighted(job: Job) -> tuple[Job, list[str]]:
    """The job with its rows weighed as its method needs, and a sentence for each reason."""
    method, sample, notes = job.settings.method, job.store.sample(SHARE_ROWS, with_s=False), []
    if job.store.missing_outcomes:
        seen = train(job, "Learning who is missing", lambda: Seen(job.store.shape), PLAN).network
        least = LEAST_SEEN * sample.observed.float().mean() + 1e-6

        def inverse_probability(rows: Rows) -> Tensor:
            return rows.observed / held_out_mean(seen(rows).sigmoid()[..., None], rows.fold)[:, 0].clamp_min(least)

        job = _times(job, inverse_probability)
        notes.append(f"{method} weighed the rows that have an outcome by the inverse of their chance of having one.")
    if sample.propensity.shape[1] and not CATALOGUE[method].uses_propensity:
        shares = sample.propensity.mean(0)
        job = _times(job, lambda rows: pick((shares / rows.propensity).T, rows.arm))
        notes.append(f"{method} weighed each row by the inverse of its known propensity.")
    return job, notes


def _times(job: Job, factor: Callable[[Rows], Tensor]) -> Job:
    store = job.store.rewritten(lambda rows: {"weight": rows.weight * factor(rows)})
    return replace(job.within("reweighted"), store=store)
