"""S as inputs: its columns and their leading principal components."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pipcfr_cli.surfaces.factors import principal_axes
from pipcfr_cli.surfaces.ground import FACTOR_CELLS, FACTOR_ROWS
from pipcfr_cli.surfaces.inputs import Batch
from pipcfr_cli.surfaces.task import Task
from pipcfr_cli.training.job import Job
from pipcfr_cli.training.stages import stage

COMPONENTS = 48


@dataclass(frozen=True)
class Later:
    axes: Tensor  # [components, s]; none where S is narrow

    @staticmethod
    def find(job: Job) -> "Later":
        def compute() -> Later:
            s = job.store.sample(min(FACTOR_ROWS, FACTOR_CELLS // job.store.shape.s)).s.T
            if len(s) <= COMPONENTS:
                return Later(s.new_zeros(0, len(s)))
            variances, axes = principal_axes(s - s.mean(1, keepdim=True), COMPONENTS)
            real = variances > 1e-5 * variances[0]
            return Later(axes[real] / variances[real, None].sqrt())

        return stage(job, "Summarising S", Later, compute)

    def __call__(self, batch: Batch) -> Tensor:
        s = batch.rows.s.T
        return torch.cat([self.axes @ s, s])

    def widen(self, task: Task) -> Task:
        """The task, with S among its inputs."""
        stream = task.stream.plus(self, needs_s=True)
        late = range(task.stream.width, stream.width)
        groups = task.groups | {"later": late[: len(self.axes) or None]}
        return replace(task, stream=stream, columns=[*task.columns, *late], groups=groups, late=late)
