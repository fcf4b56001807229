"""The ground that every surface of a run stands on: X, its factors, and the chance of each arm."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pipcfr_cli.surfaces.factors import Factors
from pipcfr_cli.surfaces.inputs import Batch, Inputs, Stream
from pipcfr_cli.surfaces.learn import learn
from pipcfr_cli.surfaces.surface import Surface
from pipcfr_cli.surfaces.task import Hint, Target, Task
from pipcfr_cli.surfaces.terms import FREE, Family
from pipcfr_cli.training.checkpoint import State
from pipcfr_cli.training.job import Job
from pipcfr_cli.training.stages import flatten, rebuild, stage

FACTOR_CELLS = 12_000_000
FACTOR_ROWS = 20_000


@dataclass(frozen=True)
class Propensity:
    """The chance of each arm, from X."""

    factors: Factors
    surfaces: tuple[Surface, ...]  # one for two arms, else one an arm

    def chances(self, inputs: Inputs) -> Tensor:
        """[arms, rows], from X and its factors."""
        chances = torch.cat([surface.predict(inputs).mean for surface in self.surfaces])
        if len(chances) == 1:
            return torch.cat([1 - chances, chances])
        return chances / chances.sum(0).clamp_min(1e-30)

    def inputs(self, x: Tensor) -> Inputs:
        """The inputs of `Ground.stream`, for rows [rows, x] whose chances are not known."""
        columns = x.T.contiguous()
        inputs = Inputs((columns, self.factors(columns)))
        chances = self.chances(inputs)[1:]
        return inputs.plus(torch.cat([chances, torch.zeros_like(chances)]))

    def predict(self, x: Tensor) -> Tensor:
        """[rows, arms]"""
        columns = x.T.contiguous()
        return self.chances(Inputs((columns, self.factors(columns)))).T

    def state(self) -> State:
        return flatten(self)

    @staticmethod
    def load(state: State) -> "Propensity":
        return rebuild(Propensity, state)


@dataclass(frozen=True)
class Ground:
    """The stream's blocks are X; the factors and their units; and the estimated chances of the arms but the control,
    with how far the known chances lie from them."""

    job: Job
    propensity: Propensity
    stream: Stream
    template: Task

    @staticmethod
    def lay(job: Job) -> "Ground":
        store, arms = job.store, job.store.shape.arms

        def find_factors() -> Factors:
            rows = min(FACTOR_ROWS, FACTOR_CELLS // max(store.shape.x, 1))
            return Factors.find(store.sample(rows, with_s=False).x.T, job.settings.seed)

        factors = stage(job, "Finding factors", Factors, find_factors)
        stream = Stream.over(store).plus(lambda batch: factors(batch.inputs.blocks[0]))
        columns = range(store.shape.x + len(factors.axes))
        groups = {"factors": columns[store.shape.x :], "units": range(len(columns), stream.width)}
        blank = Task(stream, lambda batch: (batch.rows.y, batch.rows.weight), columns, groups)

        def assignment(arm: int) -> Surface:
            def target(batch: Batch) -> tuple[Tensor, Tensor]:
                rows = batch.rows
                return rows.propensity[:, arm] if rows.propensity.shape[1] else (rows.arm == arm).float(), rows.weight

            task = replace(blank, target=target, by_arm=False, logistic=True)
            return learn(job, f"Learning who gets arm {arm}", task)

        propensity = Propensity(factors, tuple(map(assignment, [1] if arms == 2 else range(arms))))

        def chances(batch: Batch) -> Tensor:
            estimated, known = propensity.chances(replace(batch.inputs, fold=None))[1:], batch.rows.propensity.T[1:]
            return torch.cat([estimated, known - estimated if len(known) else torch.zeros_like(estimated)])

        # Leaving the chances unshrunk keeps the shrinkage of other terms from bringing confounding back.
        first = stream.width
        hints = [Hint(column, 0, True, FREE) for column in range(first, first + 2 * (arms - 1))]
        hints += [Hint(first + arm - 1, arm, False, Family("chance", 20, tier=arm)) for arm in range(1, arms)]
        stream = stream.plus(chances)
        return Ground(job, propensity, stream, replace(blank, stream=stream, hints=hints))

    def task(self, target: Target, stream: Stream | None = None, hints: Sequence[Hint] = (), logistic: bool = False) -> Task:
        """To learn `target` from this ground, or from a longer stream whose further inputs have `hints`."""
        base = self.template
        return replace(base, stream=stream or self.stream, target=target, hints=[*base.hints, *hints], logistic=logistic)
