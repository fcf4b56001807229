"""The chance of each arm, from X; and the inputs that every later surface starts from."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from pipcfr_cli.surfaces.factors import Factors, find_factors
from pipcfr_cli.surfaces.inputs import Batch, Inputs, Stream
from pipcfr_cli.surfaces.learn import learn
from pipcfr_cli.surfaces.pilot import DEGREE, Pilot, assignments, design_effect, fit_pilot
from pipcfr_cli.surfaces.surface import Surface
from pipcfr_cli.surfaces.task import Hint
from pipcfr_cli.surfaces.terms import Family
from pipcfr_cli.training.checkpoint import State
from pipcfr_cli.training.job import Job
from pipcfr_cli.training.stages import flatten, rebuild, stage

X, FACTORS, PILOT, CHANCES, ADJUSTMENT, SIGNALS = range(6)  # the blocks of the inputs


@dataclass(frozen=True)
class Propensity:
    factors: Factors
    surfaces: tuple[Surface, ...]  # one for two arms, else one an arm
    pilot: Pilot | None = None  # None in a model of format 1

    @property
    def shares(self) -> Tensor:
        """[arms] the average chances."""
        levels = [surface.level for surface in self.surfaces]
        return self.surfaces[0].codes.new_tensor(levels if len(levels) > 1 else [1 - levels[0], *levels])

    def chances(self, inputs: Inputs) -> Tensor:
        """[arms, rows]"""
        chances = torch.cat([surface.means(inputs) for surface in self.surfaces])
        if len(chances) == 1:
            return torch.cat([1 - chances, chances])
        return chances / chances.sum(0).clamp_min(1e-30)

    def from_all_rows(self, inputs: Inputs) -> Tensor:
        """[arms, rows] from X and its factors. These are the chances that surfaces take as an input: held-out ones
        would bring their noise into the outcome's model, and noise that the two models share is bias in the scores."""
        inputs = Inputs(inputs.blocks[:PILOT])
        if self.pilot:  # of which only the odds matter here
            inputs = inputs.plus(functional.pad(self.pilot.odds(inputs), (0, 0, 1 + DEGREE, 0)))
        return self.chances(inputs)

    def inputs(self, x: Tensor, fold: Tensor | None = None) -> Inputs:
        """Every block before the signals, for new rows [rows, x]. The adjustment is 0: only training knows it."""
        inputs = replace(self.factors.inputs(x), fold=fold)
        inputs = inputs.plus(self.pilot(inputs) if self.pilot else x.T[:0])
        chances = (self.chances(inputs) if fold is None else self.from_all_rows(inputs))[1:]
        return inputs.plus(chances).plus(chances.new_zeros(len(chances) + 2 * bool(self.pilot), len(x)))

    def predict(self, x: Tensor) -> Tensor:
        """[rows, arms]"""
        return self.from_all_rows(self.factors.inputs(x)).T

    def state(self) -> State:
        return flatten(self)

    @staticmethod
    def load(state: State) -> "Propensity":
        return rebuild(Propensity, state)


def fit_propensity(job: Job) -> tuple[Propensity, Pilot, Stream]:
    """The model, and a stream of its blocks up to the chances."""
    store, factors, arms = job.store, find_factors(job), job.store.shape.arms
    stream = Stream.over(store).plus(lambda batch: factors(batch.inputs.blocks[X]))
    sample, first = stream.common(with_s=False), stream.width
    pilot = stage(job, "Smoothing", Pilot, lambda: fit_pilot(sample, factors, arms, store.clustered))
    stream = stream.plus(lambda batch: pilot(batch.held_out))
    inflation = design_effect(sample.rows, arms) if store.clustered else 1.0

    def assignment(place: int) -> Surface:
        def target(batch: Batch) -> tuple[Tensor, Tensor]:
            return assignments(batch.rows, arms)[place], batch.rows.weight

        hints = [Hint(first + 1 + DEGREE + place, 0, False, Family("pilot", 8), last=True)]
        task = replace(factors.task(stream, target), by_arm=False, logistic=True, hints=hints, design_effect=inflation)
        return learn(job, "Learning the chance of " + (f"arm {place + 1}" if arms > 2 else "treatment"), task)

    propensity = Propensity(factors, tuple(map(assignment, range(len(pilot.shares)))), pilot)
    return propensity, pilot, stream.plus(lambda batch: propensity.from_all_rows(batch.inputs)[1:])
