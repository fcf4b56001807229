"""Factors: the few directions along which many columns move together."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pipcfr_cli.rows import Rows, Store
from pipcfr_cli.surfaces.inputs import Inputs, Stream
from pipcfr_cli.surfaces.task import Target, Task
from pipcfr_cli.training.job import Job
from pipcfr_cli.training.stages import stage

MOST_FACTORS = 48
SAMPLE_ROWS = 40_000
SAMPLE_CELLS = 20_000_000
EXACT_WIDTH = 400  # wider matrices are taken apart by power iteration
OWN_SHARE = 0.85  # a column with less of its variance to itself reaches networks through the factors alone


def sample_for_axes(store: Store, with_s: bool) -> Rows:
    width = store.shape.x + store.shape.s * with_s
    return store.sample(min(SAMPLE_ROWS, SAMPLE_CELLS // (width + 200)), with_s)


def principal_axes(centred: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """The leading variances and axes [axes, columns] of `centred` [columns, rows]."""
    axes = None
    if len(centred) > max(EXACT_WIDTH, most + 16):
        axes = torch.randn(most + 16, len(centred), generator=torch.Generator().manual_seed(0)).to(centred)
        for _ in range(3):
            axes = torch.linalg.qr(centred @ (axes @ centred).T).Q.T
        centred = axes @ centred
    variances, turn = torch.linalg.eigh((centred @ centred.T).double() / centred.shape[1])
    turn = turn.flip(1)[:, :most].T.float()
    return variances.flip(0)[:most].float(), turn if axes is None else turn @ axes


@dataclass(frozen=True)
class Factors:
    axes: Tensor  # [factors, x]
    centre: Tensor  # [factors, 1]
    own_share: Tensor  # [x] of each column's variance, what the factors leave

    def __call__(self, x: Tensor) -> Tensor:
        return self.axes @ x - self.centre

    def inputs(self, x: Tensor) -> Inputs:
        """X and its factors, for rows [rows, x]."""
        columns = x.T.contiguous()
        return Inputs((columns, self(columns)))

    def task(self, stream: Stream, target: Target) -> Task:
        factors, width = self.axes.shape
        return Task(stream, target, range(width + factors), {"factors": range(width, width + factors)})

    def network_columns(self) -> list[int]:
        factors, width = self.axes.shape
        return (self.own_share > OWN_SHARE).nonzero().flatten().tolist() + list(range(width, width + factors))


def find_factors(job: Job) -> Factors:
    """Factors are axes with far more variance than chance would give unrelated columns."""

    def compute() -> Factors:
        x = sample_for_axes(job.store, with_s=False).x.T
        mean = x.mean(1, keepdim=True)
        centred = x - mean
        scale = centred.square().mean(1).sqrt().clamp_min(0.3)  # rare flags are not blown up
        variances, axes = principal_axes(centred.div_(scale[:, None]), MOST_FACTORS)
        real = variances > max(2, 1.3 * (1 + (x.shape[0] / x.shape[1]) ** 0.5) ** 2)
        variances, axes = variances[real], axes[real]
        blends = axes / scale / variances[:, None].sqrt()
        return Factors(blends, blends @ mean, 1 - variances @ axes.square())

    return stage(job, "Finding factors", Factors, compute)
