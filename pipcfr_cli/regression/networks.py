"""Networks, for what a few terms cannot hold: many columns that act jointly."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipcfr_cli.core.settings import FOLDS
from pipcfr_cli.encoding.rows import joined
from pipcfr_cli.engine import Job, Network, Plan, Rows, train
from pipcfr_cli.engine.layers import Linear, Mlp
from pipcfr_cli.regression.inputs import Inputs, pick
from pipcfr_cli.regression.sparse.likelihood import Likelihood
from pipcfr_cli.regression.sparse.surface import logit
from pipcfr_cli.regression.task import Task

WIDTHS, FEWEST_ROWS = (16, 16), 1000  # small: they only supply an input, and need rows to beat a surface
FIRST_RATE, LAST_RATE = 0.03, 0.05  # of learning; the last is a share of the first
ENOUGH_ROWS = 200_000  # past this, networks train on an eighth of the rows


class Effort(NamedTuple):
    """How long networks may train."""

    row_visits: int  # long tables need fewer epochs
    fewest_epochs: int
    most_epochs: int
    least_gain: float  # of an epoch that renews their patience, in chi-square


BRIEF, THOROUGH = Effort(200_000, 5, 12, 30.0), Effort(400_000, 12, 20, 6.0)


@dataclass(frozen=True)
class FoldNetworks:
    """One trained network for each fold that it left out. It gives the average over the arms, then each effect."""

    columns: list[int]
    weights: tuple[Tensor, ...]  # [folds, outputs, inputs] for each layer
    biases: tuple[Tensor, ...]  # [folds, outputs, 1]

    def __call__(self, inputs: Inputs) -> Tensor:
        """[arms, rows]"""
        first, *rest = self.weights
        hidden = torch.addmm(self.biases[0].flatten(0, 1), first.flatten(0, 1), inputs.take(self.columns))
        hidden = hidden.unflatten(0, first.shape[:2])
        for weight, bias in zip(rest, self.biases[1:], strict=True):
            hidden = torch.baddbmm(bias, weight, functional.silu(hidden, inplace=True))
        return hidden.mean(0) if inputs.fold is None else pick(hidden, inputs.fold)


class FoldRegressor(Network):
    def __init__(self, inputs: int, codes: Tensor, offset: float, logistic: bool) -> None:
        super().__init__(FOLDS)
        self.mlp = Mlp(FOLDS, [inputs, *WIDTHS, len(codes)], activation=functional.silu)
        self.codes, self.logistic = codes, logistic
        self.layers = [layer for layer in self.mlp.modules() if isinstance(layer, Linear)]
        self.layers[-1].weight.data.zero_()
        self.layers[-1].bias.data[:, 0] = offset

    def orthogonalised(self) -> list[nn.Parameter]:
        return [layer.weight for layer in self.layers[:-1]]

    def loss(self, rows: Rows, weight: Tensor) -> Tensor:
        found = (self.mlp(rows.x) * self.codes[rows.arm]).sum(2)
        losses = functional.softplus(found) - rows.y * found if self.logistic else (found - rows.y).square()
        return (losses * weight).sum(1)


def worth_a_network(job: Job, columns: Sequence[int]) -> bool:
    return len(columns) > 1 and job.store.rows >= FEWEST_ROWS


def learn_networks(
    job: Job, key: str, task: Task, columns: Sequence[int], effort: Effort = BRIEF
) -> tuple[FoldNetworks, list[float]]:
    """The networks, and their held-out loss by epoch."""
    likelihood, chosen = Likelihood(task), sorted(columns)
    centre, unit = (0.0, 1.0) if task.logistic else (likelihood.level, likelihood.variance**0.5)

    def prepare(rows: Rows) -> Rows:
        chunk, arm, y, weight = likelihood.cases(task.stream.chunk(rows, unchanged=True))
        x = chunk.inputs.take(chosen).T.contiguous()
        weight = weight * task.precision(chunk)
        return replace(chunk.rows, x=x, s=x[:, :0], arm=arm, y=(y - centre) / unit, weight=weight)

    def transform(block: Rows) -> Rows:
        return joined(list(job.store.team.map(prepare, block.split(job.store.chunk_rows))), torch.cat)

    rows = min(job.store.rows, max(ENOUGH_ROWS, job.store.rows // 8)) if task.on_all_rows else task.stream.sample_rows
    epochs = min(max(effort.row_visits // rows, effort.fewest_epochs), effort.most_epochs)
    plan = Plan(
        epochs=epochs,
        patience=2,
        tolerance=effort.least_gain / rows,
        batch_size=int(0.75 * rows ** (2 / 3)),
        learning_rate=FIRST_RATE,
        decay=LAST_RATE ** (1 / epochs),
        weight_decay=0.02,
        rows=rows,
        with_s=task.stream.with_s,
    ).under(job.settings)
    offset = logit(likelihood.level) if task.logistic else 0.0
    trained = train(
        job,
        f"Training networks for {key}",
        lambda: FoldRegressor(len(chosen), likelihood.codes[:, : likelihood.arms], offset, task.logistic),
        plan,
        transform,
    )
    layers = trained.network.layers
    weights, biases = [layer.weight.data for layer in layers], [layer.bias.data for layer in layers]
    weights[-1], biases[-1] = weights[-1] * unit, biases[-1] * unit
    biases[-1][:, 0] += centre
    return FoldNetworks(chosen, tuple(weights), tuple(biases)), trained.curves["loss"]
