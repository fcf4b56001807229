"""Factors: the few directions along which many columns move together."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from pipcfr_cli.encoding.rows import CLUSTERS
from pipcfr_cli.engine import Job, stage
from pipcfr_cli.regression.inputs import ChunkStream, Inputs, common_rows, sum_by
from pipcfr_cli.regression.logs import Logs, find_logs, spread
from pipcfr_cli.regression.smoother import LEAST_SPREAD
from pipcfr_cli.regression.task import Target, Task

MOST_FACTORS = 48  # bounds the cost
EXACT_WIDTH, SPARE_AXES = 400, 16  # wider matrices get randomised power iteration (Halko et al., 2011)
LEAST_VARIANCE, PAST_EDGE = 2.0, 1.3  # a factor holds two columns' worth, and clearly beats noise
FEW_COLUMNS = 48  # up to here networks see every column
FEW_CLUSTERS = 50  # with fewer, a shape of a cluster's own column could learn its arm and outcome by heart
OWN_SHARE = 0.85  # a column with less of its variance to itself reaches networks through the factors alone


def principal_axes(centred: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """The leading variances and axes [axes, columns] of `centred` [columns, rows]."""
    axes = None
    if len(centred) > max(EXACT_WIDTH, most + SPARE_AXES):
        axes = torch.randn(most + SPARE_AXES, len(centred), generator=torch.Generator().manual_seed(0)).to(centred)
        for _ in range(3):
            axes = torch.linalg.qr(centred @ (axes @ centred).T).Q.T
        centred = axes @ centred
    variances, turn = torch.linalg.eigh((centred @ centred.T).double() / centred.shape[1])
    turn = turn.flip(1)[:, :most].T.float()
    return variances.flip(0)[:most].float(), turn if axes is None else turn @ axes


@dataclass(frozen=True)
class Factors:
    """The first inputs are X, then the logarithms of its skewed columns, then the factors of both."""

    axes: Tensor  # [factors, x + logs]
    centre: Tensor  # [factors, 1]
    own_share: Tensor  # [x + logs] of each column's variance, what the factors leave
    logs: Logs
    usable: Tensor  # [x + logs] not if it has a logarithm, never varies, or names a cluster
    coarse: Tensor  # columns that vary only between a few clusters: the pilot gives each a line, no more

    def __call__(self, x: Tensor) -> Tensor:
        logs = self.logs(x)
        factors = torch.addmm(self.axes[:, : len(x)] @ x - self.centre, self.axes[:, len(x) :], logs)
        return torch.cat([logs, factors])

    def inputs(self, x: Tensor) -> Inputs:
        """For rows [rows, x]."""
        columns = x.T.contiguous()
        return Inputs((columns, self(columns)))

    @cached_property
    def columns(self) -> list[int]:
        """The inputs that stand for X."""
        return self.usable.nonzero().flatten().tolist()

    @cached_property
    def skewed(self) -> list[int]:
        return self.logs.columns.tolist()

    @property
    def places(self) -> range:
        """The inputs that are factors."""
        return range(self.axes.shape[1], sum(self.axes.shape))

    def task(self, stream: ChunkStream, target: Target) -> Task:
        return Task(stream, target, [*self.columns, *self.places], {"factors": self.places})

    def network_columns(self) -> list[int]:
        own = (self.own_share > OWN_SHARE).tolist()
        return [column for column in self.columns if own[column] or len(own) <= FEW_COLUMNS] + list(self.places)


def find_factors(job: Job) -> Factors:
    """Factors are axes with a variance well past the Marchenko-Pastur edge of unrelated columns."""

    def compute() -> Factors:
        rows = job.store.sample(common_rows(job.store, with_s=False), with_s=False)
        logs = find_logs(rows.x.T)
        x = torch.cat([rows.x.T, logs(rows.x.T)])
        usable = (x.amin(1) < x.amax(1)).index_fill(0, logs.columns, False)
        coarse = torch.zeros_like(usable)
        if job.store.clustered:  # one cluster's indicator could only memorise it
            usable &= (sum_by(rows.cluster, (x.T != 0).float(), CLUSTERS) > 0).sum(0) > 1
            sizes = rows.cluster.bincount(minlength=CLUSTERS)
            if (sizes > 0).sum() < FEW_CLUSTERS:
                means = sum_by(rows.cluster, x.T.contiguous(), CLUSTERS) / sizes.clamp_min(1)[:, None]
                coarse = usable & ((x.T - means[rows.cluster]).abs().amax(0) < 1e-2)
                usable &= ~coarse
        mean = x.mean(1, keepdim=True)
        scale = torch.where(usable, spread(x)[:, 0].clamp_min(LEAST_SPREAD), torch.inf)
        variances, axes = principal_axes(x.sub_(mean).div_(scale[:, None]), MOST_FACTORS)
        real = variances > max(LEAST_VARIANCE, PAST_EDGE * (1 + (int(usable.sum()) / x.shape[1]) ** 0.5) ** 2)
        variances, axes = variances[real], axes[real]
        loadings = axes / scale / variances[:, None].sqrt()
        own_share = 1 - variances @ axes.square()
        return Factors(loadings, loadings @ mean, own_share, logs, usable, coarse.nonzero().flatten())

    return stage(job, "factors", Factors, compute)
