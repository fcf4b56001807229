"""The inputs of a run's surfaces: X, its factors, the propensities, and the features learned so far."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from pipcfr_cli.engine import Job, stage
from pipcfr_cli.nuisance.adjustment import Adjustment, fit_adjustment
from pipcfr_cli.nuisance.pilot import DEGREE, Pilot
from pipcfr_cli.nuisance.propensity import ADJUSTMENT, PILOT, PROPENSITIES, Propensity, fit_propensity
from pipcfr_cli.regression import Chunk, ChunkStream, Family, Hint, Inputs, Surface, Target, Task, compare, learn, pick
from pipcfr_cli.regression.networks import BRIEF, Effort, FoldNetworks, learn_networks, worth_a_network
from pipcfr_cli.regression.sparse.dictionary import ALL_LINES
from pipcfr_cli.regression.sparse.terms import FREE

TEMPERED = 0.4  # beside a rare event, the rows that never have it would otherwise set the shape of every effect

LearnedFeature = FoldNetworks | Surface


def learned_values(feature: LearnedFeature, inputs: Inputs) -> Tensor:
    """[arms, rows]: the arms' average, then each effect. A surface gives this twice: with its link and without."""
    if isinstance(feature, FoldNetworks):
        return feature(inputs)
    means = torch.stack([feature.means(inputs), feature.unlinked.means(inputs)])
    return torch.cat([feature.shares[None] @ means, means[:, 1:] - means[:, :1]], 1).flatten(0, 1)


def inputs_of(
    propensity: Propensity, learned: Sequence[LearnedFeature], x: Tensor, fold: Tensor | None = None
) -> Inputs:
    """For new rows [rows, x]; with `fold`, from the fits that left out each row's."""
    return with_learned(propensity.inputs(x, fold), learned)


def with_learned(inputs: Inputs, learned: Sequence[LearnedFeature]) -> Inputs:
    """The blocks that follow those of `Propensity.inputs`. The adjustment is 0: only training knows it."""
    inputs = inputs.plus(inputs.zeros(len(inputs.blocks[PROPENSITIES]) + 2))
    for feature in learned:
        inputs = inputs.plus(learned_values(feature, inputs))
    return inputs


@dataclass(frozen=True)
class Features:
    """The stream's blocks are those of `Propensity.inputs`, the adjustment, then one for each learned feature."""

    job: Job
    propensity: Propensity
    adjustment: Adjustment
    stream: ChunkStream
    hints: tuple[Hint, ...]
    noise: int  # the input that is the log of Y's variance
    learned: tuple[LearnedFeature, ...] = ()
    curves: dict[str, list[float]] = field(default_factory=dict)

    @staticmethod
    def fit(job: Job) -> Features:
        propensity, stream = fit_propensity(job)
        pilot = propensity.pilot
        adjustment = stage(job, "adjustment", Adjustment, lambda: fit_adjustment(stream, pilot))
        stream = stream.plus(lambda chunk: adjustment(pilot, chunk))
        expected, *prognosis = stream.places(PILOT)[: 1 + DEGREE]
        estimated, (*added, level, noise) = stream.places(PROPENSITIES), stream.places(ADJUSTMENT)
        # Leaving the propensities unshrunk keeps shrinkage from bringing confounding back (Hahn et al., 2020).
        hints = [Hint(column, 0, True, FREE, last=column in estimated) for column in (*estimated, *added)]
        for arm, column in enumerate(estimated, 1):
            hints.append(Hint(column, 0, False, Family("propensity", 3)))
            hints.append(Hint(column, arm, False, Family("effect by propensity", 20, tier=arm)))
        for outside in (True, False):
            hints.append(Hint(level, 0, outside, Family("level")))
            hints.append(Hint(expected, 0, outside, Family("pilot", 4), last=True))
        hints += [Hint(column, 0, True, Family("prognosis", 8, dense=True), last=True) for column in prognosis]
        skewed = propensity.factors.skewed[:ALL_LINES]
        hints += [Hint(column, 0, True, Family("amounts", len(skewed) + 1, dense=True)) for column in skewed]
        return Features(job, propensity, adjustment, stream, tuple(hints), noise)

    @property
    def pilot(self) -> Pilot:
        return self.propensity.pilot

    def propensities(self, chunk: Chunk) -> tuple[Tensor, Tensor]:
        """[arms, rows] the propensities, known or held out; and those with the levels of the row's groups."""
        known, added = chunk.rows.propensity.T, self.adjustment.propensities(chunk)
        propensities = known if len(known) else self.propensity.propensities(chunk.held_out)
        return propensities, propensities + torch.cat([-added.sum(0, keepdim=True), added])

    def plus(self, feature: LearnedFeature) -> Features:
        """Later surfaces decide a feature's weight on rows that it has not seen."""
        stream = self.stream.plus(lambda chunk: learned_values(feature, chunk.held_out))
        arms, hints = self.job.store.shape.arms, list(self.hints)
        # Where loadings tie the arms together, the strongest arm's effect may stand for that of all.
        leading = None if (loadings := self.job.loadings) is None or arms == 2 else 1 + int(loadings.abs().argmax())
        for column in range(self.stream.width, stream.width):
            unlinked, arm = divmod(column - self.stream.width, arms)
            slots = {0, arm} | ({arms} if arm == leading else set())
            for outside in (True, False) if isinstance(feature, FoldNetworks) else (not unlinked,):
                hints += [Hint(column, slot, outside, Family(f"learned {slot}", 5), True) for slot in slots]
        return replace(self, stream=stream, hints=tuple(hints), learned=(*self.learned, feature))

    def task(self, target: Target, needs_s: bool = False, logistic: bool = False, like_y: bool = True) -> Task:
        task = self.propensity.factors.task(replace(self.stream, with_s=needs_s), target)
        task = replace(task, hints=self.hints, logistic=logistic, loadings=self.job.loadings)
        if self.job.outcome.kind == "binary":
            return replace(task, noise_power=TEMPERED)
        return replace(task, noise=self.noise if like_y and not logistic else None)

    def learn(
        self,
        name: str,
        target: Target,
        needs_s: bool = False,
        logistic: bool = False,
        like_y: bool = True,
        key: str = "",
        effort: Effort = BRIEF,
    ) -> tuple[Features, Surface]:
        """A surface for the target. If networks see more, they become a feature and it is learned again."""
        self.job.announce(f"Learning {name}")
        task = self.task(target, needs_s, logistic, like_y)
        surface = learn(self.job, name, task)
        columns = self.propensity.factors.network_columns()
        if not worth_a_network(self.job, columns):
            return self, surface
        networks, curve = learn_networks(self.job, key or name, task, columns, effort)

        def contrast(chunk: Chunk) -> tuple[Tensor, Tensor, Tensor]:
            (y, weight), fitted = target(chunk), pick(surface.means(chunk.held_out), chunk.rows.arm)
            other = (networks(chunk.held_out) * surface.codes.T[: surface.arms, chunk.rows.arm]).sum(0)
            return y - fitted, (other.sigmoid() if logistic else other) - fitted, weight * task.precision(chunk)

        features = replace(self, curves=self.curves | {name: curve})
        found = compare(task.stream, contrast)
        if not found.worthwhile:
            return features, surface
        features = features.plus(networks)
        return features, learn(self.job, f"{name}, with networks", features.task(target, needs_s, logistic, like_y))
