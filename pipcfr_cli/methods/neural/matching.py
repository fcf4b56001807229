"""PairNet and PerfectMatch. A guide is trained first; by it, rows then find their neighbours within each batch."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor, nn

from pipcfr_cli.core.settings import CATALOGUE
from pipcfr_cli.engine import Job, Network, Rows, train
from pipcfr_cli.engine.layers import Mlp
from pipcfr_cli.methods.neural.backbones import Design, Tarnet, as_fit, baseline_plan
from pipcfr_cli.methods.neural.distances import TINY, squared_distances
from pipcfr_cli.methods.neural.ensemble import WIDTH
from pipcfr_cli.methods.neural.losses import cross_entropy, log_probabilities, of_arm
from pipcfr_cli.methods.result import Fit

POOL_ROWS = 512  # a larger batch is matched in pools of this size, since the cost is quadratic
SHARPNESS = 5  # of the softmax, where the typical distance is 1
FAR = 1e4  # the distance to a row that may not be a neighbour


class Pairnet(Tarnet):
    """Nagalapatti and others (2024): fit the difference in outcome between a row and its neighbours in other arms.

    They draw neighbours by a softmax of distance in a factual model's representation; this is that draw's expectation.
    """

    def __init__(self, design: Design, guide: Tarnet) -> None:
        super().__init__(design)
        self.guide = guide

    def objective(self, rows: Rows, weight: Tensor, representation: Tensor, outcomes: Tensor) -> Tensor:
        residuals, weight = of_arm(outcomes, rows.arm) - rows.y, weight * rows.observed
        loss = (weight * residuals).sum(1).square() / weight.sum(1).clamp_min(TINY)  # pairs leave the level free
        for pool in pools(rows):
            probabilities, residual = self.neighbours(rows[pool], weight[:, pool]), residuals[:, pool]
            gaps = (residual.unsqueeze(2) - residual.unsqueeze(1)).square()
            loss = loss + (weight[:, pool] * (probabilities * gaps).sum(2)).sum(1)
        return loss

    def held_out_losses(self, rows: Rows, weight: Tensor) -> list[Tensor]:
        return [self.loss(rows, weight)]

    def neighbours(self, rows: Rows, weight: Tensor) -> Tensor:
        """[members, rows, rows]: the chance that the second row is drawn for the first."""
        squares = squared_distances(self.guide.regressor.represent(rows.x))
        if rows.s.shape[1]:  # S counts as much as X
            later = squared_distances(rows.s.float()[None])
            squares = squares + later * squares.mean((1, 2), keepdim=True) / later.mean().clamp_min(TINY)
        allowed = (rows.arm[:, None] != rows.arm) & (weight[:, None] > 0)
        distances = (squares / squares.mean((1, 2), keepdim=True).clamp_min(TINY)).clamp_min(0).sqrt()
        return (-SHARPNESS * distances.where(allowed, FAR)).softmax(2) * allowed


class PropensityNetwork(Network):
    """The chance of each arm, given X and whatever S the rows carry."""

    def __init__(self, members: int, inputs: int, arms: int) -> None:
        super().__init__(members)
        self.logits = Mlp(members, [inputs, WIDTH, arms])

    def forward(self, rows: Rows) -> Tensor:
        return self.logits(torch.cat([rows.x, rows.s], 1))

    def loss(self, rows: Rows, weight: Tensor) -> Tensor:
        return (weight * cross_entropy(self(rows), rows.arm)).sum(1)


class PerfectMatch(Tarnet):
    """Schwab, Linhardt and Karlen (2018): each row brings its nearest neighbour by propensity from every other arm."""

    def __init__(self, design: Design, guide: nn.Module) -> None:
        super().__init__(design)
        self.guide = guide

    def objective(self, rows: Rows, weight: Tensor, representation: Tensor, outcomes: Tensor) -> Tensor:
        matched = torch.cat([self.matched(rows[pool], weight[:, pool]) for pool in pools(rows)], 1)
        return (matched * (of_arm(outcomes, rows.arm) - rows.y).square()).sum(1) / self.arms

    def matched(self, rows: Rows, weight: Tensor) -> Tensor:
        """Each row's weight in the augmented batch: that of all the rows whose match it is, itself included."""
        squares = squared_distances(log_probabilities(self.guide(rows)).exp())
        squares.diagonal(dim1=1, dim2=2).fill_(-1)
        total = torch.zeros_like(weight)
        for arm in range(self.arms):
            allowed = (rows.arm == arm) & rows.observed & (weight > 0)
            apart = squares.where(allowed[:, None], FAR)
            nearest = (apart == apart.amin(2, keepdim=True)).float()  # rows that tie share the weight
            total += ((weight / nearest.sum(2))[:, None] @ nearest)[:, 0] * allowed
        return total


def pools(rows: Rows) -> Iterator[slice]:
    return (slice(start, start + POOL_ROWS) for start in range(0, len(rows), POOL_ROWS))


def fit(job: Job) -> Fit:
    method, design, shape = job.settings.method, Design.of(job), job.store.shape
    plan = baseline_plan(job, with_s=CATALOGUE[method].uses_s)
    guiding = replace(plan, title="Training the guide")
    if method.startswith("pairnet"):
        factual = train(job, "Training the guide", lambda: Tarnet(design), guiding).network
        return as_fit(train(job, f"Training {method}", lambda: Pairnet(design, factual), plan))
    inputs = shape.x + shape.s * plan.with_s
    propensity = train(
        job, "Training the guide", lambda: PropensityNetwork(design.members, inputs, shape.arms), guiding
    ).network
    return as_fit(train(job, f"Training {method}", lambda: PerfectMatch(design, propensity), plan))
