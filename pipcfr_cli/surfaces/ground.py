"""The ground that a run's surfaces stand on: X, its factors, the chance of each arm, and the signals found so far."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from pipcfr_cli.surfaces.adjustment import Adjustment, fit_adjustment
from pipcfr_cli.surfaces.comparison import compare
from pipcfr_cli.surfaces.dictionary import ALL_LINES
from pipcfr_cli.surfaces.inputs import Batch, Inputs, Stream, pick
from pipcfr_cli.surfaces.joint import Joint, learn_joint, worth_a_network
from pipcfr_cli.surfaces.learn import learn
from pipcfr_cli.surfaces.pilot import DEGREE, Pilot
from pipcfr_cli.surfaces.propensity import ADJUSTMENT, CHANCES, PILOT, Propensity, fit_propensity
from pipcfr_cli.surfaces.surface import Surface
from pipcfr_cli.surfaces.task import Hint, Target, Task
from pipcfr_cli.surfaces.terms import FREE, Family
from pipcfr_cli.training.job import Job
from pipcfr_cli.training.stages import stage

TEMPERED = 0.4  # beside a rare event, the rows that never have it would otherwise set the shape of every effect

Signal = Joint | Surface


def signal_values(signal: Signal, inputs: Inputs) -> Tensor:
    """[arms, rows]: the arms' average, then each effect. A surface gives this twice: with its link and without."""
    if isinstance(signal, Joint):
        return signal(inputs)
    means = torch.stack([signal.means(inputs), signal.unbent.means(inputs)])
    return torch.cat([(signal.shares @ means)[:, None], means[:, 1:] - means[:, :1]], 1).flatten(0, 1)


def inputs_of(propensity: Propensity, signals: Sequence[Signal], x: Tensor, fold: Tensor | None = None) -> Inputs:
    """For new rows [rows, x]; with `fold`, from the fits that left out each row's."""
    inputs = propensity.inputs(x, fold)
    for signal in signals:
        inputs = inputs.plus(signal_values(signal, inputs))
    return inputs


@dataclass(frozen=True)
class Ground:
    """The stream's blocks are those of `Propensity.inputs`, then one for each signal."""

    job: Job
    propensity: Propensity
    pilot: Pilot
    adjustment: Adjustment
    stream: Stream
    hints: tuple[Hint, ...]
    noise: int  # the input that is the log of Y's variance
    signals: tuple[Signal, ...] = ()
    curves: dict[str, list[float]] = field(default_factory=dict)

    @staticmethod
    def lay(job: Job) -> "Ground":
        propensity, pilot, stream = fit_propensity(job)

        def adjust() -> Adjustment:
            return fit_adjustment(stream, stream.common(with_s=False), pilot)

        adjustment = stage(job, "Finding the levels of groups", Adjustment, adjust)
        stream = stream.plus(lambda batch: adjustment(pilot, batch))
        expected, *prognosis = stream.places(PILOT)[: 1 + DEGREE]
        estimated, (*added, level, noise) = stream.places(CHANCES), stream.places(ADJUSTMENT)
        # Leaving the chances unshrunk keeps the shrinkage of other terms from bringing confounding back.
        hints = [Hint(column, 0, True, FREE, last=column in estimated) for column in (*estimated, *added)]
        for arm, column in enumerate(estimated, 1):
            hints += [
                Hint(column, 0, False, Family("cause", 3)),
                Hint(column, arm, False, Family("chance", 20, tier=arm)),
            ]
        for outside in (True, False):
            hints += [
                Hint(level, 0, outside, Family("level")),
                Hint(expected, 0, outside, Family("pilot", 4), last=True),
            ]
        hints += [Hint(column, 0, True, Family("prognosis", 8, dense=True), last=True) for column in prognosis]
        skewed = propensity.factors.skewed[:ALL_LINES]
        hints += [Hint(column, 0, True, Family("amounts", len(skewed) + 1, dense=True)) for column in skewed]
        return Ground(job, propensity, pilot, adjustment, stream, tuple(hints), noise)

    def chances(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """[arms, rows] the chance of each arm, known or held out; and that with the levels of the row's groups."""
        known, added = batch.rows.propensity.T, self.adjustment.chances(batch)
        chances = known if len(known) else self.propensity.chances(batch.held_out)
        return chances, chances + torch.cat([-added.sum(0, keepdim=True), added])

    def plus(self, signal: Signal) -> "Ground":
        """Later surfaces decide a signal's weight on rows that it has not seen."""
        stream = self.stream.plus(lambda batch: signal_values(signal, batch.held_out))
        arms, hints = self.job.store.shape.arms, list(self.hints)
        for column in range(self.stream.width, stream.width):
            unbent, arm = divmod(column - self.stream.width, arms)
            for outside in (True, False) if isinstance(signal, Joint) else (not unbent,):
                hints += [Hint(column, slot, outside, Family(f"signal {slot}", 5), True) for slot in {0, arm}]
        return replace(self, stream=stream, hints=tuple(hints), signals=(*self.signals, signal))

    def task(self, target: Target, needs_s: bool = False, logistic: bool = False, like_y: bool = True) -> Task:
        task = self.propensity.factors.task(replace(self.stream, with_s=needs_s), target)
        task = replace(task, hints=self.hints, logistic=logistic)
        if self.job.outcome.kind == "binary":
            return replace(task, noise_power=TEMPERED)
        return replace(task, noise=self.noise if like_y and not logistic else None)

    def learn(
        self, name: str, target: Target, needs_s: bool = False, logistic: bool = False, like_y: bool = True
    ) -> tuple["Ground", Surface]:
        """A surface for the target. Where a network sees something that it misses, the network joins the ground as a
        signal, and the surface is learned again."""
        task = self.task(target, needs_s, logistic, like_y)
        surface = learn(self.job, f"Learning {name}", task)
        columns = self.propensity.factors.network_columns()
        if not worth_a_network(self.job, columns):
            return self, surface
        joint, curve = learn_joint(self.job, f"Training networks for {name}", task, columns)

        def contrast(batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
            (y, weight), fitted = target(batch), pick(surface.means(batch.held_out), batch.rows.arm)
            other = (joint(batch.held_out) * surface.codes.T[: surface.arms, batch.rows.arm]).sum(0)
            return y - fitted, (other.sigmoid() if logistic else other) - fitted, weight * task.precision(batch)

        ground = replace(self, curves=self.curves | {name: curve})
        found = compare(task.stream, contrast)
        if not found.worthwhile:
            return ground, surface
        ground = ground.plus(joint)
        return ground, learn(
            self.job, f"Learning {name} with its networks", ground.task(target, needs_s, logistic, like_y)
        )
