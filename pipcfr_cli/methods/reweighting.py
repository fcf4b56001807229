"""Known propensities and missing outcomes, for the methods that have no way of their own to use them.

Rows are weighed by the inverse of their chance of their arm and of having an outcome. The method then learns from
what looks like a randomised trial that lost no one.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import softplus

from pipcfr_cli.methods.ensemble import READING, SHARE_ROWS, WIDTH
from pipcfr_cli.nn.layers import Mlp
from pipcfr_cli.nn.losses import of_arm
from pipcfr_cli.rows import Rows, Shape, Store
from pipcfr_cli.settings import CATALOGUE, FOLDS
from pipcfr_cli.training.job import Job
from pipcfr_cli.training.loop import train
from pipcfr_cli.training.network import Network, held_out_mean
from pipcfr_cli.training.plan import Plan

PLAN = Plan(epochs=60, patience=5, tolerance=1e-3, batch_size=250, learning_rate=5e-3, decay=0.93, rows=200_000)
CHUNK_ROWS = 8192
LEAST_CHANCE = 0.04  # of the average chance of an outcome; smaller estimates are raised to it

Factor = Callable[[Rows], Tensor]


class Seen(Network):
    """The chance that a row has an outcome, given X, S and its arm."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(FOLDS)
        self.logits = Mlp(FOLDS, [shape.x + shape.s, WIDTH, shape.arms], gains=READING)

    def forward(self, rows: Rows) -> Tensor:
        """[members, rows] logits"""
        return of_arm(self.logits(torch.cat([rows.x, rows.s], 1)), rows.arm)

    def loss(self, rows: Rows, weight: Tensor) -> Tensor:
        return (weight * softplus(self(rows) * (1 - 2 * rows.observed.float()))).sum(1)


class Reweighted(Store):
    """The rows of another store, with their weights multiplied. Each block's factors are worked out once."""

    def __init__(self, store: Store, factor: Factor) -> None:
        vars(self).update(vars(store))
        self._store, self._factors = (
            store,
            [torch.cat([factor(rows) for rows in _chunks(block)]) for block in store.blocks()],
        )

    def blocks(self, order: Sequence[int] | None = None, with_s: bool = True) -> Iterator[Rows]:
        indices = range(len(self._factors)) if order is None else order
        for index, block in zip(indices, self._store.blocks(order, with_s), strict=True):
            yield replace(block, weight=block.weight * self._factors[index])


def reweighted(job: Job) -> tuple[Job, list[str]]:
    """The job with its rows weighed as its method needs, and a sentence for each reason."""
    method, sample, notes = job.settings.method, job.store.sample(SHARE_ROWS, with_s=False), []
    if job.store.missing_outcomes:
        seen = train(job, "Learning who is missing", lambda: Seen(job.store.shape), PLAN)
        job = replace(job, store=Reweighted(job.store, _for_missing(seen.network, sample.observed.float().mean())))
        notes.append(f"{method} weighed the rows that have an outcome by the inverse of their chance of having one.")
    if sample.propensity.shape[1] and not CATALOGUE[method].uses_propensity:
        shares = sample.propensity.mean(0)
        job = replace(
            job, store=Reweighted(job.store, lambda rows: of_arm((shares / rows.propensity)[None], rows.arm)[0])
        )
        notes.append(f"{method} weighed each row by the inverse of its known chance of its arm.")
    return job, notes


def _chunks(block: Rows) -> Iterator[Rows]:
    return (block[start : start + CHUNK_ROWS] for start in range(0, len(block) or 1, CHUNK_ROWS))


def _for_missing(network: Seen, share: Tensor) -> Factor:
    def factor(rows: Rows) -> Tensor:
        logits = network(replace(rows, x=rows.x.float(), s=rows.s.float()))
        chance = held_out_mean(logits.sigmoid()[..., None], rows.fold)[:, 0]
        return rows.observed / chance.clamp_min(LEAST_CHANCE * share + 1e-6)

    return factor
