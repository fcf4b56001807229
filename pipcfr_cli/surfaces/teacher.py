"""The teacher: Y from X, T and S. Its terms that use S are the paper's φ, and their sum is a row's luck."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pipcfr_cli.surfaces.comparison import compare
from pipcfr_cli.surfaces.factors import principal_axes
from pipcfr_cli.surfaces.ground import Ground
from pipcfr_cli.surfaces.inputs import Batch, Inputs, pick
from pipcfr_cli.surfaces.joint import Joint, learn_joint, worth_a_network
from pipcfr_cli.surfaces.learn import learn
from pipcfr_cli.surfaces.surface import Surface
from pipcfr_cli.surfaces.task import Target, Task
from pipcfr_cli.training.stages import stage

COMPONENTS = 48


def observed_outcome(batch: Batch) -> tuple[Tensor, Tensor]:
    return batch.rows.y, batch.rows.weight * batch.rows.observed


@dataclass(frozen=True)
class Later:
    """A ground with S added: its columns and, where they are many, their leading principal components first."""

    ground: Ground
    axes: Tensor  # [components, s]
    visible: Tensor | None = None  # [s, 1] if given, the other columns are taken as 0

    @staticmethod
    def over(ground: Ground) -> "Later":
        store = ground.job.store

        def find_axes() -> Tensor:
            if store.shape.s <= COMPONENTS:
                return torch.zeros(0, store.shape.s)
            s = ground.stream.common(with_s=True).rows.s.T
            variances, axes = principal_axes(s - s.mean(1, keepdim=True), COMPONENTS)
            real = variances > 1e-5 * variances[0]
            return axes[real] / variances[real, None].sqrt()

        return Later(ground, stage(ground.job, "Summarising S", Tensor, find_axes))

    @property
    def summary(self) -> range:
        first = self.ground.stream.width
        return range(first, first + (len(self.axes) or self.axes.shape[1]))

    @property
    def sees_all(self) -> bool:
        return self.visible is None or bool(self.visible.all())

    def block(self, batch: Batch) -> Tensor:
        s = batch.rows.s.T if self.visible is None else batch.rows.s.T * self.visible
        return torch.cat([self.axes @ s, s])

    def inputs(self, batch: Batch) -> Inputs:
        """Held-out inputs, from a batch of this ground or of one built on it."""
        blocks = batch.inputs.blocks[: len(self.ground.stream.steps) + 1]
        return Inputs((*blocks, self.block(batch)), batch.rows.fold)

    def task(self, target: Target, logistic: bool = False) -> Task:
        task = self.ground.task(target, needs_s=True, logistic=logistic)
        stream = task.stream.plus(self.block)
        late = range(task.stream.width, stream.width)
        groups = task.groups | {"later": self.summary}
        return replace(task, stream=stream, columns=[*task.columns, *late], groups=groups, late=late)


@dataclass(frozen=True)
class Teacher:
    later: Later
    surface: Surface
    phi: Surface  # the terms that use S
    joint: Joint | None  # what a network on S adds, if anything
    joint_weight: float

    def predict(self, batch: Batch) -> Tensor:
        """Y in each row's own arm, held out."""
        inputs = self.later.inputs(batch)
        return pick(self.surface.means(inputs), batch.rows.arm) + self._jointly(inputs)

    def luck(self, batch: Batch) -> Tensor:
        inputs = self.later.inputs(batch)
        return self.phi.means(replace(inputs, fold=None))[0] + self._jointly(inputs)

    def _jointly(self, inputs: Inputs) -> Tensor | float:
        return self.joint_weight * self.joint(inputs)[0] if self.joint else 0.0


def learn_teacher(later: Later, name: str, target: Target = observed_outcome) -> Teacher:
    job, task = later.ground.job, later.task(target)
    surface = learn(job, f"Learning {name}", task)
    teacher = Teacher(later, surface, surface.using(later.summary.start), None, 0.0)
    if not worth_a_network(job, later.summary):
        return teacher

    def error(batch: Batch) -> tuple[Tensor, Tensor]:
        y, weight = target(batch)
        return y - pick(surface.means(batch.inputs), batch.rows.arm), weight

    joint, _ = learn_joint(
        job, f"Training networks for {name}", replace(task, target=error, by_arm=False), later.summary
    )

    def contrast(batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        left, weight = error(batch)
        return left, joint(batch.held_out)[0], weight * task.precision(batch)

    found = compare(task.stream, contrast)
    return replace(teacher, joint=joint, joint_weight=min(found.slope, 1.0)) if found.worthwhile else teacher
