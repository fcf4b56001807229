"""The propensity of each arm, from X; and the inputs that every later surface starts from."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pipcfr_cli.engine import Job, stage
from pipcfr_cli.nuisance.pilot import DEGREE, Pilot, assignments, design_effect, fit_pilot
from pipcfr_cli.regression import Chunk, ChunkStream, Family, Hint, Inputs, Surface, learn
from pipcfr_cli.regression.factors import Factors, find_factors

X, FACTORS, PILOT, PROPENSITIES, ADJUSTMENT, LEARNED = range(6)  # the blocks of the inputs


@dataclass(frozen=True)
class Propensity:
    factors: Factors
    surfaces: tuple[Surface, ...]  # one for two arms, else one an arm
    pilot: Pilot

    @property
    def shares(self) -> Tensor:
        """[arms] the average propensities."""
        levels = [surface.level for surface in self.surfaces]
        return self.surfaces[0].codes.new_tensor(levels if len(levels) > 1 else [1 - levels[0], *levels])

    def propensities(self, inputs: Inputs) -> Tensor:
        """[arms, rows]"""
        propensities = torch.cat([surface.means(inputs) for surface in self.surfaces])
        if len(propensities) == 1:
            return torch.cat([1 - propensities, propensities])
        return propensities / propensities.sum(0).clamp_min(1e-30)

    def from_all_rows(self, inputs: Inputs) -> Tensor:
        """[arms, rows]. Surfaces take these as an input: held-out propensities would bring their noise into the
        outcome's model, and noise that the two models share is bias in the scores."""
        return self._given_odds(Inputs(inputs.blocks[:PILOT]), inputs.blocks[PILOT][-len(self.surfaces) :])

    def _given_odds(self, inputs: Inputs, odds: Tensor) -> Tensor:
        """From X and its factors, and the log odds: all that the surfaces use of the pilot."""
        return self.propensities(inputs.plus(torch.cat([inputs.zeros(1 + DEGREE), odds])))

    def inputs(self, x: Tensor, fold: Tensor | None = None) -> Inputs:
        """The blocks before the adjustment, for new rows [rows, x]."""
        inputs = replace(self.factors.inputs(x), fold=fold)
        inputs = inputs.plus(self.pilot(inputs))
        return inputs.plus((self.propensities(inputs) if fold is None else self.from_all_rows(inputs))[1:])

    def predict(self, x: Tensor) -> Tensor:
        """[arms, rows] for rows [rows, x]."""
        inputs = self.factors.inputs(x)
        return self._given_odds(inputs, self.pilot.odds(self.pilot.treatment(inputs)))


def unanswered(support: Tensor) -> Tensor:
    """[arms - 1, rows] how far each effect is extrapolated, 0 to 1. `support` is each propensity over its floor."""
    return 1 - support[1:].minimum(support[:1]).clamp_max(1).square()


def fit_propensity(job: Job) -> tuple[Propensity, ChunkStream]:
    """The model, and a stream of its blocks up to the propensities."""
    job.announce("Learning who is treated")
    store, factors, arms = job.store, find_factors(job), job.store.shape.arms
    stream = ChunkStream.over(store).plus(lambda chunk: factors(chunk.inputs.blocks[X]), of_x=True)
    sample, first = stream.common(with_s=False), stream.width
    pilot = stage(job, "pilot", Pilot, lambda: fit_pilot(sample, factors, arms, store.clustered))
    stream = stream.plus(lambda chunk: pilot(chunk.held_out), of_x=True)
    inflation = design_effect(sample.rows, arms) if store.clustered else 1.0

    def assignment(place: int) -> Surface:
        def target(chunk: Chunk) -> tuple[Tensor, Tensor]:
            return assignments(chunk.rows, arms)[place], chunk.rows.weight

        hints = [Hint(first + 1 + DEGREE + place, 0, False, Family("pilot", 8), last=True)]
        task = replace(factors.task(stream, target), by_arm=False, logistic=True, hints=hints, design_effect=inflation)
        return learn(job, f"propensity {place}", task)

    propensity = Propensity(factors, tuple(map(assignment, range(len(pilot.shares)))), pilot)
    return propensity, stream.plus(lambda chunk: propensity.from_all_rows(chunk.inputs)[1:], of_x=True)
