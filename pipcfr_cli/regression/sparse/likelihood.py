"""Passes over the rows: the sums that a surface is fitted from, with every row scaled to the same noise."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from pipcfr_cli.encoding.rows import CLUSTERS
from pipcfr_cli.engine.transfers import downloaded, uploaded, uploaded_like
from pipcfr_cli.regression.inputs import EPS, Chunk, pick, sum_by
from pipcfr_cli.regression.noise import Noise, fit_noise
from pipcfr_cli.regression.ridge import gram_by_fold, gram_of
from pipcfr_cli.regression.sparse.growth import PartialResidual
from pipcfr_cli.regression.sparse.surface import Surface, Values
from pipcfr_cli.regression.task import Task

STEP_SIZES = (1.0, 0.6, 0.3, 0.1, 0.03, 0.0)  # of the line search
STEP_SLACK = 60.0  # in chi-square: shrinkage may rightly make the fit a little worse
FIRST_CHUNKS = 2  # of the sample: enough for the noise and the line search
LEAST_VARIANCE = 0.02  # of a 0/1 target's, so that no row's weight explodes
HIGHEST = math.sinh(2)  # standard deviations of the mean, past which the noise changes no more
JITTER = 2e-5  # more than rounding can take from a Gram matrix's diagonal


class Cases(NamedTuple):
    chunk: Chunk
    arm: Tensor
    y: Tensor
    weight: Tensor


@dataclass
class Sums:
    """The surface made linear about its parameters: deviance(b) = constant - 2 score·b + b·precision·b."""

    precision: Tensor  # [parts, p, p]
    score: Tensor  # [parts, p]
    inflation: Tensor  # [p] by how much clusters, weights and uneven noise raise each score's variance
    deviance: float  # at the parameters
    rows: float
    inside_size: float  # the root mean square of the inside terms' sum
    parameters: Tensor

    def deviance_at(self, parameters: Tensor) -> float:
        step, middle = parameters - self.parameters, (parameters + self.parameters) / 2
        return self.deviance - 2 * float(step @ (self.score - self.precision @ middle).sum(0))


class Likelihood:
    def __init__(self, task: Task) -> None:
        store = task.stream.store
        self.task, self.team = task, store.team
        self.arms = store.shape.arms if task.by_arm else 1
        self.sample = list(task.stream.sampled(self.cases))
        sums = torch.zeros(self.arms, 4, dtype=torch.float64, device=self.team.device)
        for _, arm, y, weight in self.sample:
            sums += sum_by(arm, torch.stack([weight, weight * y, weight * y * y, weight.sign()], 1).double(), self.arms)
        mass, first, second, count = self.team.sum(sums).cpu().T
        total = max(float(mass.sum()), EPS)
        self.level = float(first.sum()) / total
        self.variance = max(float(second.sum()) / total - self.level**2, EPS)
        self.shares = uploaded(mass / total, self.team.device, torch.float32)
        self.codes = torch.eye(self.arms, device=self.team.device) - self.shares
        if self.arms > 2:
            shared = self.codes[:, 1:] * (1 if task.loadings is None else task.loadings)
            self.codes = torch.cat([self.codes, shared.sum(1, keepdim=True)], 1)
        self.codes[:, 0] = 1
        self.slots = self.codes.shape[1]
        self._weight_unit = total / max(float(count.sum()), 1) / task.trials
        self._mean_unit: Tensor | float = self.variance**0.5
        self._noise: Noise | None = None

    def cases(self, chunk: Chunk) -> Cases:
        return Cases(chunk, chunk.rows.arm * (self.arms > 1), *self.task.target(chunk))

    def sums(self, surface: Surface, by_fold: bool = False, rows: int = 0) -> Sums:
        """Over the sample, or over this many `rows` of the table."""
        size, stream = surface.parameters.shape[1], self.task.stream

        def of_cases(case: Cases) -> list[Tensor]:
            rows, (products, at, scale) = case.chunk.rows, self._factual(surface, case)
            both = products.new_empty(size + 1, len(rows))
            jacobian, residual = both[:-1], torch.mul(case.y - at.mean, scale, out=both[-1])
            surface.jacobian(products, at, case.arm, scale, out=jacobian)
            gram = gram_by_fold(both, rows.fold) if by_fold else gram_of(both)[None]
            by_cluster = [sum_by(rows.cluster, (jacobian * residual).T.contiguous(), CLUSTERS)] if clustered else []
            totals = torch.stack([case.weight.sign().sum(), at.inside.square() @ case.weight.sign()])
            return [gram, jacobian.square_() @ residual.square(), totals.double(), *by_cluster]

        clustered = stream.store.clustered
        beyond = rows and stream.sample_rows < stream.store.rows
        gram, robust, totals, *by_cluster = self.team.totals(
            stream.everything(lambda chunk: of_cases(self.cases(chunk)), rows)
            if beyond
            else self.team.map(of_cases, self.sample)
        )
        if clustered:
            robust = torch.maximum(robust, by_cluster[0].var(0) * CLUSTERS)
        gram, robust, totals, parameters = downloaded(gram, robust, totals, surface.parameters[0].double())
        precision, deviance = gram[:, :-1, :-1], float(gram[:, -1, -1].sum())
        count, inside = max(float(totals[0]), 1), float(totals[1])
        precision.diagonal(dim1=1, dim2=2).mul_(1 + JITTER)
        usual = precision.sum(0).diagonal() * (1.0 if self.task.logistic else deviance / count)
        score = gram[:, :-1, -1] + precision @ parameters
        inflation = (robust / usual.clamp_min(1e-30)).clamp_min(self.task.design_effect)
        return Sums(precision, score, inflation, deviance, count, (inside / count) ** 0.5, parameters)

    def step_size(self, surface: Surface, change: Tensor, noise: float) -> float:
        """The longest step that the link's curvature does not spoil."""
        sizes = uploaded_like(STEP_SIZES, change)
        trial = replace(surface, parameters=surface.parameters + sizes[:, None] * change)

        def of_cases(case: Cases) -> list[Tensor]:
            products, _, scale = self._factual(surface, case)
            means = pick(trial.values(products, slice(None)).mean.transpose(0, 1), case.arm)
            if not self.task.logistic:
                return [(case.y - means).square() @ scale.square() / noise]
            means = means.clamp(1e-6, 1 - 1e-6)
            log_likelihood = case.y * means.log() + (1 - case.y) * (-means).log1p()
            return [-2 * log_likelihood @ case.weight / self._weight_unit]

        deviances = self.team.totals(self.team.map(of_cases, self.sample[:FIRST_CHUNKS]))[0].nan_to_num(torch.inf)
        return STEP_SIZES[int((deviances <= deviances.min() + STEP_SLACK).int().argmax())]

    def refit_noise(self, surface: Surface) -> tuple[float, float]:
        """Learn how the noise varies from what the surface leaves.

        Returns the factor by which that changes the deviance, and how far it moves a typical row's log variance.
        """
        if self.task.logistic:
            return 1.0, 0.0
        cases = self.sample[:FIRST_CHUNKS]
        fitted = list(self.team.map(lambda case: (self._factual(surface, case)[1], case), cases))
        residual, weight = torch.cat([c.y - at.mean for at, c in fitted]), torch.cat([case.weight for case in cases])
        before = torch.cat([self._log_variance(*pair) for pair in fitted])
        heights = torch.cat([at.mean for at, _ in fitted]) - self.level
        spread, mass = self.team.sum(torch.stack([heights.square() @ weight, weight.sum()])).clamp_min(EPS)
        self._mean_unit = (spread / mass).clamp_min(1e-4 * self.variance).sqrt()
        drivers = [torch.cat(group, 1) for group in zip(*(self._drivers(*pair) for pair in fitted), strict=True)]
        self._noise = fit_noise(drivers, residual, weight, team=self.team)
        after, squares = self.task.noise_power * self._noise(torch.cat(drivers)), residual.square()
        sums = torch.stack([squares / before.exp(), squares / after.exp(), (after - before).abs()]) @ weight
        old, new, moved = (self.team.sum(sums) / mass).tolist()
        return new / old if old and new else 1.0, moved

    def noisy_rows(self, surface: Surface) -> float:
        """How many of the table's rows carry its squared residuals, in effect (Kish, 1965)."""

        def moments(case: Cases) -> list[Tensor]:
            squares = (case.y - self._factual(surface, case)[1].mean).double().square() * case.weight
            return [torch.stack([squares.sum(), squares.square().sum()])]

        stream, (first, second) = self.task.stream, self.team.totals(self.team.map(moments, self.sample))[0].tolist()
        return first**2 / max(second, EPS) * min(stream.store.rows, stream.enough_rows) / stream.sample_rows

    def residuals(self, surface: Surface, noise: float) -> list[PartialResidual]:
        """What the surface leaves in the sample."""

        def of_cases(case: Cases) -> PartialResidual:
            products, at, scale = self._factual(surface, case)
            scale, effect = scale / noise**0.5, at.mean - self.shares @ surface.values(products).mean[0]
            channels = surface.multipliers(at, case.arm)[0][: self.slots] * scale
            return PartialResidual(case.chunk.inputs, (case.y - at.mean) * scale, channels, effect * scale)

        return list(self.team.map(of_cases, self.sample))

    def seen(self, surface: Surface) -> Tensor:
        """[2, arms, 1] the least and most inside sum among each arm's own rows in the sample, or 0."""
        arms = torch.arange(self.arms, device=self.team.device)[:, None]

        def sides(case: Cases) -> Tensor:
            inside = surface.values(surface.basis.evaluate(case.chunk.inputs)).inside[0]
            return torch.stack(functional.pad(inside * ((arms == case.arm) & (case.weight > 0)), (0, 1)).aminmax(dim=1))

        return self.team.extremes(torch.cat(list(self.team.map(sides, self.sample))))[..., None]

    def _drivers(self, at: Values, case: Cases) -> list[Tensor]:
        """What the noise may depend on: the mean, the arm and the task's first guess."""
        scaled = ((at.mean - self.level) / self._mean_unit).clamp(-HIGHEST, HIGHEST)
        height = (scaled + (scaled.square() + 1).sqrt()).log()  # asinh, which torch works out ten times as slowly
        return [height[None], self.codes.T[1 : self.arms, case.arm], self.task.log_variance(case.chunk)[None]]

    def _log_variance(self, at: Values, case: Cases) -> Tensor:
        if self._noise is None:
            return torch.zeros_like(case.y)
        return self.task.noise_power * self._noise(torch.cat(self._drivers(at, case)))

    def _factual(self, surface: Surface, case: Cases) -> tuple[Tensor, Values, Tensor]:
        """The basis, the values in each row's own arm, and the root of its weight over its relative noise."""
        products = surface.basis.evaluate(case.chunk.inputs)
        at = surface.values(products).in_arm(case.arm)
        if self.task.logistic:
            variance = (at.mean * (1 - at.mean)).clamp_min(LEAST_VARIANCE * max(self.level * (1 - self.level), 1e-6))
        else:
            variance = self._log_variance(at, case).exp()
        return products, at, (case.weight / (self._weight_unit * variance)).sqrt()
