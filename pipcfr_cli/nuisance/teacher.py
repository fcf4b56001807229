"""The teacher: Y from X, T and S. Its terms that use S are the paper's φ, and their sum is a control variate."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pipcfr_cli.engine import stage
from pipcfr_cli.nuisance.features import Features
from pipcfr_cli.regression import Chunk, Inputs, Surface, Target, Task, compare, learn, pick, principal_axes
from pipcfr_cli.regression.networks import FoldNetworks, learn_networks, worth_a_network

COMPONENTS = 48  # a wider S is summarised by this many principal components


def observed_outcome(chunk: Chunk) -> tuple[Tensor, Tensor]:
    return chunk.rows.y, chunk.rows.weight * chunk.rows.observed


@dataclass(frozen=True)
class PostFeatures:
    """Features with S added: its columns and, where they are many, their principal components first."""

    features: Features
    axes: Tensor  # [components, s]
    visible: Tensor | None = None  # [s, 1] if given, the other columns are taken as 0

    @staticmethod
    def over(features: Features) -> PostFeatures:
        store = features.job.store

        def find_axes() -> Tensor:
            if store.shape.s <= COMPONENTS:
                return torch.zeros(0, store.shape.s)
            s = features.stream.common(with_s=True).rows.s.T
            variances, axes = principal_axes(s - s.mean(1, keepdim=True), COMPONENTS)
            real = variances > 1e-5 * variances[0]
            return axes[real] / variances[real, None].sqrt()

        return PostFeatures(features, stage(features.job, "components of S", Tensor, find_axes))

    @property
    def summary(self) -> range:
        first = self.features.stream.width
        return range(first, first + (len(self.axes) or self.axes.shape[1]))

    @property
    def sees_all(self) -> bool:
        return self.visible is None or bool(self.visible.all())

    def block(self, chunk: Chunk) -> Tensor:
        s = chunk.rows.s.T.contiguous()
        s = s if self.visible is None else s * self.visible
        return torch.cat([self.axes @ s, s])

    def inputs(self, chunk: Chunk) -> Inputs:
        """Held-out inputs, from a chunk of these features or of any built on them."""
        blocks = chunk.inputs.blocks[: len(self.features.stream.steps) + 1]
        return Inputs((*blocks, self.block(chunk)), chunk.rows.fold)

    def task(self, target: Target, logistic: bool = False) -> Task:
        task = self.features.task(target, needs_s=True, logistic=logistic)
        stream = task.stream.plus(self.block)
        late = range(task.stream.width, stream.width)
        groups = task.groups | {"post": self.summary}
        return replace(task, stream=stream, columns=[*task.columns, *late], groups=groups, late=late)


@dataclass(frozen=True)
class Teacher:
    post: PostFeatures
    surface: Surface
    phi: Surface  # the terms that use S
    networks: FoldNetworks | None  # what a network on S adds, if anything
    network_weight: float

    def predict(self, chunk: Chunk) -> Tensor:
        """Y in each row's own arm, held out."""
        inputs = self.post.inputs(chunk)
        return pick(self.surface.means(inputs), chunk.rows.arm) + self._from_networks(inputs)

    def control_variate(self, chunk: Chunk) -> Tensor:
        inputs = self.post.inputs(chunk)
        return self.phi.means(replace(inputs, fold=None))[0] + self._from_networks(inputs)

    def _from_networks(self, inputs: Inputs) -> Tensor | float:
        return self.network_weight * self.networks(inputs)[0] if self.networks else 0.0


def learn_teacher(post: PostFeatures, name: str, target: Target = observed_outcome) -> Teacher:
    job = post.features.job
    job.announce(f"Learning {name}")
    # Any control variate leaves the effect as it is, so it need not be exact; what stands in for lost outcomes should.
    task = replace(post.task(target), on_all_rows=post.visible is not None)
    surface = learn(job, name, task)
    teacher = Teacher(post, surface, surface.using(post.summary.start), None, 0.0)
    if not worth_a_network(job, post.summary):
        return teacher

    def error(chunk: Chunk) -> tuple[Tensor, Tensor]:
        y, weight = target(chunk)
        return y - pick(surface.means(chunk.inputs), chunk.rows.arm), weight

    networks, _ = learn_networks(job, name, replace(task, target=error, by_arm=False), post.summary)

    def contrast(chunk: Chunk) -> tuple[Tensor, Tensor, Tensor]:
        residual, weight = error(chunk)
        return residual, networks(chunk.held_out)[0], weight * task.precision(chunk)

    found = compare(task.stream, contrast)
    return replace(teacher, networks=networks, network_weight=min(found.slope, 1.0)) if found.worthwhile else teacher
