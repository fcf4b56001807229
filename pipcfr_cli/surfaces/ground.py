"""The ground that a run's surfaces stand on: X, its factors, the chance of each arm, and the signals found so far."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from pipcfr_cli.surfaces.comparison import compare
from pipcfr_cli.surfaces.inputs import Batch, Inputs, Stream
from pipcfr_cli.surfaces.joint import Joint, learn_joint, worth_a_network
from pipcfr_cli.surfaces.learn import learn
from pipcfr_cli.surfaces.propensity import Propensity, fit_propensity
from pipcfr_cli.surfaces.surface import Surface, pick
from pipcfr_cli.surfaces.task import Hint, Target, Task
from pipcfr_cli.surfaces.terms import FREE, Family
from pipcfr_cli.training.job import Job

Signal = Joint | Surface


def signal_values(signal: Signal, inputs: Inputs) -> Tensor:
    """[arms, rows]: the arms' average, then each effect. A surface gives this twice: with its link and without."""
    if isinstance(signal, Joint):
        return signal(inputs)
    means = torch.stack([signal.means(inputs), signal.unbent.means(inputs)])
    return torch.cat([(signal.shares @ means)[:, None], means[:, 1:] - means[:, :1]], 1).flatten(0, 1)


@dataclass(frozen=True)
class Ground:
    """The stream's blocks are those of `Propensity.inputs`, then one for each signal."""

    job: Job
    propensity: Propensity
    stream: Stream
    hints: tuple[Hint, ...]
    signals: tuple[Signal, ...] = ()
    curves: dict[str, list[float]] = field(default_factory=dict)

    @staticmethod
    def lay(job: Job) -> "Ground":
        propensity, stream = fit_propensity(job)
        others = job.store.shape.arms - 1
        chances = range(stream.width - 2 * others, stream.width)
        # Leaving the chances unshrunk keeps the shrinkage of other terms from bringing confounding back.
        hints = [Hint(column, 0, True, FREE) for column in chances]
        for arm, column in enumerate(chances[:others], 1):
            hints += [
                Hint(column, 0, False, Family("cause", 3)),
                Hint(column, arm, False, Family("chance", 20, tier=arm)),
            ]
        return Ground(job, propensity, stream, tuple(hints))

    def plus(self, signal: Signal) -> "Ground":
        """Later surfaces decide a signal's weight on rows that it has not seen."""
        stream = self.stream.plus(lambda batch: signal_values(signal, batch.held_out))
        arms, hints = self.job.store.shape.arms, list(self.hints)
        for column in range(self.stream.width, stream.width):
            unbent, arm = divmod(column - self.stream.width, arms)
            for outside in (True, False) if isinstance(signal, Joint) else (not unbent,):
                hints += [Hint(column, slot, outside, Family(f"signal {slot}", 5), True) for slot in {0, arm}]
        return replace(self, stream=stream, hints=tuple(hints), signals=(*self.signals, signal))

    def task(self, target: Target, needs_s: bool = False, logistic: bool = False) -> Task:
        task = self.propensity.factors.task(replace(self.stream, with_s=needs_s), target)
        return replace(task, hints=self.hints, logistic=logistic)

    def learn(
        self, name: str, target: Target, needs_s: bool = False, logistic: bool = False
    ) -> tuple["Ground", Surface]:
        """A surface for the target. Where a network sees something that it misses, the network joins the ground as a
        signal, and the surface is learned again."""
        task = self.task(target, needs_s, logistic)
        surface = learn(self.job, f"Learning {name}", task)
        columns = self.propensity.factors.network_columns()
        if not worth_a_network(self.job, columns):
            return self, surface
        joint, curve = learn_joint(self.job, f"Training networks for {name}", task, columns)

        def contrast(batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
            (y, weight), fitted = target(batch), pick(surface.means(batch.held_out), batch.rows.arm)
            other = (joint(batch.held_out) * surface.codes.T[:, batch.rows.arm]).sum(0)
            return y - fitted, (other.sigmoid() if logistic else other) - fitted, weight

        ground = replace(self, curves=self.curves | {name: curve})
        found = compare(task.stream, contrast)
        if not found.worthwhile:
            return ground, surface
        ground = ground.plus(joint)
        return ground, learn(self.job, f"Learning {name} with its networks", ground.task(target, needs_s, logistic))
