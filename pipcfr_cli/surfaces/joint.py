"""Networks, for what a few terms cannot hold: many columns that act jointly."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from pipcfr_cli.nn.layers import Linear, Mlp
from pipcfr_cli.rows import Rows
from pipcfr_cli.settings import FOLDS
from pipcfr_cli.surfaces.inputs import CHUNK_ROWS, Inputs, pick
from pipcfr_cli.surfaces.likelihood import Likelihood
from pipcfr_cli.surfaces.surface import logit
from pipcfr_cli.surfaces.task import Task
from pipcfr_cli.training.job import Job
from pipcfr_cli.training.loop import train
from pipcfr_cli.training.network import Network
from pipcfr_cli.training.plan import Plan

WIDTHS = (32, 16)
FEWEST_ROWS = 1000
ROW_VISITS = 3_000_000  # long tables need fewer epochs
LAST_RATE = 0.05  # of the first learning rate
ENOUGH_ROWS = 200_000  # past this, networks train on a third of the rows


@dataclass(frozen=True)
class Joint:
    """One trained network for each fold that it left out. It gives the average over the arms, then each effect."""

    columns: Tensor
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


class Regressor(Network):
    def __init__(self, inputs: int, codes: Tensor, offset: float, logistic: bool) -> None:
        super().__init__(FOLDS)
        self.mlp = Mlp(FOLDS, [inputs, *WIDTHS, len(codes)], activation=functional.silu)
        self.codes, self.logistic = codes, logistic
        self.layers = [layer for layer in self.mlp.modules() if isinstance(layer, Linear)]
        self.layers[-1].weight.data.zero_()
        self.layers[-1].bias.data[:, 0] = offset

    def loss(self, rows: Rows, weight: Tensor) -> Tensor:
        found = (self.mlp(rows.x) * self.codes[rows.arm]).sum(2)
        losses = functional.softplus(found) - rows.y * found if self.logistic else (found - rows.y).square()
        return (losses * weight).sum(1)


def worth_a_network(job: Job, columns: Sequence[int]) -> bool:
    return len(columns) > 1 and job.store.rows >= FEWEST_ROWS


def learn_joint(job: Job, name: str, task: Task, columns: Sequence[int]) -> tuple[Joint, list[float]]:
    """The networks, and their held-out loss by epoch."""
    likelihood, chosen = Likelihood(task), torch.tensor(sorted(columns), device=job.store.team.device)
    centre, unit = (0.0, 1.0) if task.logistic else (likelihood.level, likelihood.variance**0.5)

    def prepare(rows: Rows) -> Rows:
        batch, arm, y, weight = likelihood.cases(task.stream.batch(rows))
        x = batch.inputs.take(chosen).T.contiguous()
        weight = weight * task.precision(batch)
        return replace(batch.rows, x=x, s=x[:, :0], arm=arm, y=(y - centre) / unit, weight=weight)

    def transform(block: Rows) -> Rows:
        size = CHUNK_ROWS[block.arm.device.type]
        return Rows.concatenate([prepare(block[start : start + size]) for start in range(0, len(block), size)])

    rows = min(job.store.rows, max(ENOUGH_ROWS, job.store.rows // 3))
    epochs = min(max(ROW_VISITS // rows, 8), 40)
    plan = Plan(
        epochs=epochs,
        patience=3,
        tolerance=4 / rows,
        batch_size=int(3 * rows**0.5),
        learning_rate=min(0.02, 2 / len(chosen)),
        decay=LAST_RATE ** (1 / epochs),
        weight_decay=0.02,
        rows=rows,
        with_s=task.stream.with_s,
    ).under(job.settings)
    offset = logit(likelihood.level) if task.logistic else 0.0
    trained = train(
        job,
        name,
        lambda: Regressor(len(chosen), likelihood.codes[:, : likelihood.arms], offset, task.logistic),
        plan,
        transform,
    )
    layers = trained.network.layers
    weights, biases = [layer.weight.data for layer in layers], [layer.bias.data for layer in layers]
    weights[-1], biases[-1] = weights[-1] * unit, biases[-1] * unit
    biases[-1][:, 0] += centre
    return Joint(chosen, tuple(weights), tuple(biases)), trained.curves["loss"]
