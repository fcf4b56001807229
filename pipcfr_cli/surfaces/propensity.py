"""The chance of each arm, from X."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pipcfr_cli.surfaces.factors import Factors, find_factors
from pipcfr_cli.surfaces.inputs import Batch, Inputs, Stream
from pipcfr_cli.surfaces.learn import learn
from pipcfr_cli.surfaces.surface import Surface
from pipcfr_cli.training.checkpoint import State
from pipcfr_cli.training.job import Job
from pipcfr_cli.training.stages import flatten, rebuild


@dataclass(frozen=True)
class Propensity:
    factors: Factors
    surfaces: tuple[Surface, ...]  # one for two arms, else one an arm

    @property
    def shares(self) -> Tensor:
        """[arms] the average chances."""
        levels = [surface.level for surface in self.surfaces]
        return self.surfaces[0].codes.new_tensor(levels if len(levels) > 1 else [1 - levels[0], *levels])

    def chances(self, inputs: Inputs) -> Tensor:
        """[arms, rows], from X and its factors."""
        chances = torch.cat([surface.means(inputs) for surface in self.surfaces])
        if len(chances) == 1:
            return torch.cat([1 - chances, chances])
        return chances / chances.sum(0).clamp_min(1e-30)

    def as_inputs(self, inputs: Inputs, known: Tensor) -> Tensor:
        """The estimated chances of all arms but the control; then how far the `known` ones lie from them, or 0."""
        estimated = self.chances(replace(inputs, fold=None))[1:]
        return torch.cat([estimated, known.T[1:] - estimated if known.shape[1] else torch.zeros_like(estimated)])

    def inputs(self, x: Tensor) -> Inputs:
        """X, its factors and the chances, for new rows [rows, x]."""
        inputs = self.factors.inputs(x)
        return inputs.plus(self.as_inputs(inputs, x[:, :0]))

    def predict(self, x: Tensor) -> Tensor:
        """[rows, arms]"""
        return self.chances(self.factors.inputs(x)).T

    def state(self) -> State:
        return flatten(self)

    @staticmethod
    def load(state: State) -> "Propensity":
        return rebuild(Propensity, state)


def fit_propensity(job: Job) -> tuple[Propensity, Stream]:
    """The model, and a stream of its `inputs`. Where the chances are known, it learns to predict those."""
    factors, arms = find_factors(job), job.store.shape.arms
    stream = Stream.over(job.store).plus(lambda batch: factors(batch.inputs.blocks[0]))

    def assignment(arm: int) -> Surface:
        def target(batch: Batch) -> tuple[Tensor, Tensor]:
            rows = batch.rows
            return rows.propensity[:, arm] if rows.propensity.shape[1] else (rows.arm == arm).float(), rows.weight

        task = replace(factors.task(stream, target), by_arm=False, logistic=True)
        return learn(job, "Learning who is treated" + f" with arm {arm + 1}" * (arms > 2), task)

    propensity = Propensity(factors, tuple(map(assignment, [1] if arms == 2 else range(arms))))
    return propensity, stream.plus(lambda batch: propensity.as_inputs(batch.inputs, batch.rows.propensity))
