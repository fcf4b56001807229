"""Passes over the rows: the sums that a surface is fitted from, with every row scaled to the same noise."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from pipcfr_cli.encoding.encoded import CLUSTERS
from pipcfr_cli.settings import FOLDS
from pipcfr_cli.surfaces.growth import Leftover
from pipcfr_cli.surfaces.inputs import Batch, sum_by
from pipcfr_cli.surfaces.surface import Surface, Values, pick
from pipcfr_cli.surfaces.task import Task

STEP_SIZES = (1.0, 0.6, 0.3, 0.1, 0.03, 0.0)
STEP_SLACK = 60.0  # in chi-square: shrinkage may rightly make the fit a little worse
JITTER = 2e-5  # more than rounding can take from a Gram matrix's diagonal


class Cases(NamedTuple):
    batch: Batch
    arm: Tensor
    y: Tensor
    weight: Tensor


@dataclass
class Sums:
    """The surface made linear about its parameters: misfit(b) = constant - 2 score·b + b·precision·b."""

    precision: Tensor  # [parts, p, p]
    score: Tensor  # [parts, p]
    inflation: Tensor  # [p] by how much clusters, weights and uneven noise raise each score's variance
    misfit: float  # at the parameters
    rows: float
    inside_size: float  # the root mean square of the inside terms' sum
    parameters: Tensor

    def misfit_at(self, parameters: Tensor) -> float:
        step, middle = parameters - self.parameters, (parameters + self.parameters) / 2
        return self.misfit - 2 * float(step @ (self.score - self.precision @ middle).sum(0))


class Likelihood:
    def __init__(self, task: Task) -> None:
        store = task.stream.store
        self.task, self.team = task, store.team
        self.arms = store.shape.arms if task.by_arm else 1
        self.sample = [self.cases(batch) for batch in task.stream.sample]
        sums = torch.zeros(self.arms, 4, dtype=torch.float64, device=self.team.device)
        for _, arm, y, weight in self.sample:
            sums += sum_by(arm, torch.stack([weight, weight * y, weight * y * y, weight.sign()], 1).double(), self.arms)
        mass, first, second, count = self.team.sum(sums).T
        total = max(float(mass.sum()), 1e-12)
        self.level = float(first.sum()) / total
        self.variance = max(float(second.sum()) / total - self.level**2, 1e-12)
        self.shares = (mass / total).float()
        self.codes = torch.eye(self.arms, device=self.team.device) - self.shares
        self.codes[:, 0] = 1
        self._weight_unit = total / max(float(count.sum()), 1)
        self._mean_unit = self.variance**0.5
        self._unevenness = torch.zeros(self.arms, device=self.team.device)  # of log noise, by the mean and by arm

    def cases(self, batch: Batch) -> Cases:
        return Cases(batch, batch.rows.arm * (self.arms > 1), *self.task.target(batch))

    def sums(self, surface: Surface, cases: Iterable[Cases], by_fold: bool = False) -> Sums:
        size, device, clustered = surface.parameters.shape[1], self.team.device, self.task.stream.store.clustered
        gram = torch.zeros(FOLDS if by_fold else 1, size + 1, size + 1, dtype=torch.float64, device=device)
        robust, totals = torch.zeros(size, device=device), torch.zeros(2, dtype=torch.float64, device=device)
        by_cluster = torch.zeros(CLUSTERS * clustered, size, device=device)
        for case in cases:
            rows, products = case.batch.rows, surface.basis.evaluate(case.batch.inputs)
            at, scale = self._factual(surface, products, case)
            both = products.new_empty(size + 1, len(rows))
            jacobian, residual = both[:-1], torch.mul(case.y - at.mean, scale, out=both[-1])
            surface.jacobian(products, at, case.arm, scale, out=jacobian)
            if by_fold:
                ordered = both.T.contiguous().index_select(0, rows.fold.argsort(stable=True))
                for total, part in zip(gram, ordered.split(rows.fold.bincount(minlength=FOLDS).tolist()), strict=True):
                    total += part.T @ part
            else:
                gram[0] += both @ both.T
            if clustered:
                by_cluster += sum_by(rows.cluster, (jacobian * residual).T.contiguous(), CLUSTERS)
            robust += jacobian.square_() @ residual.square()
            totals += torch.stack([case.weight.sign().sum(), at.inside.square() @ case.weight.sign()])
        gram, robust, (count, inside) = self.team.sum(gram).cpu(), self.team.sum(robust), self.team.sum(totals).tolist()
        if clustered:
            robust = torch.maximum(robust, self.team.sum(by_cluster).var(0) * CLUSTERS)
        precision, misfit, count = gram[:, :-1, :-1], float(gram[:, -1, -1].sum()), max(count, 1)
        precision.diagonal(dim1=1, dim2=2).mul_(1 + JITTER)
        usual = precision.sum(0).diagonal() * (1.0 if self.task.logistic else misfit / count)
        parameters = surface.parameters[0].cpu().double()
        score = gram[:, :-1, -1] + precision @ parameters
        inflation = (robust.cpu() / usual.clamp_min(1e-30)).clamp_min(1)
        return Sums(precision, score, inflation, misfit, count, (inside / count) ** 0.5, parameters)

    def step_size(self, surface: Surface, change: Tensor, noise: float) -> float:
        """The longest step that the link's curvature does not spoil."""
        sizes = torch.tensor(STEP_SIZES, device=change.device)
        trial = replace(surface, parameters=surface.parameters + sizes[:, None] * change)
        misfits = torch.zeros_like(sizes)
        for case in self.sample[:3]:
            products = surface.basis.evaluate(case.batch.inputs)
            means = pick(trial.fitted_means(products, slice(None)).transpose(0, 1), case.arm)
            if self.task.logistic:
                means = means.clamp(1e-6, 1 - 1e-6)
                misfits -= (
                    2 * (case.y * means.log() + (1 - case.y) * (-means).log1p()) @ case.weight / self._weight_unit
                )
            else:
                misfits += (case.y - means).square() @ self._factual(surface, products, case)[1].square() / noise
        misfits = self.team.sum(misfits).nan_to_num(torch.inf)
        return STEP_SIZES[int((misfits <= misfits.min() + STEP_SLACK).int().argmax())]

    def leftovers(self, surface: Surface, noise: float) -> list[Leftover]:
        """What the surface leaves in the sample. It also shows how the noise varies, which is refitted here."""
        leftovers, sums = [], torch.zeros(5, self.arms, device=self.team.device)
        for case in self.sample:
            at, scale = self._factual(surface, surface.basis.evaluate(case.batch.inputs), case)
            scale = scale / noise**0.5
            residual, channels = (case.y - at.mean) * scale, surface.multipliers(at, case.arm)[0][: self.arms] * scale
            leftovers.append(Leftover(case.batch.inputs, residual, channels))
            used, drivers = case.weight.sign(), self._drivers(at, case.arm)
            drivers -= (drivers @ used / used.sum().clamp_min(1))[:, None]
            excess = drivers * (residual.square() - used)
            sums[:3] += torch.stack([excess.sum(1), excess.square().sum(1), drivers.square() @ used])
            sums[3:] += torch.stack([(at.mean - self.level).square() @ used, used.sum()])[:, None]
        score, variance, size, spread, count = self.team.sum(sums)
        size = size.clamp_min(1e-6)
        wanted = self._unevenness + 0.7 * (score / size).clamp(-1, 1)
        trust = (1 - 4 * variance / (size * wanted).square().clamp_min(1e-12)).clamp_min(0)
        self._unevenness = (wanted * trust).clamp(-1.5, 1.5)
        self._mean_unit = max(float(spread[0] / count[0].clamp_min(1)) ** 0.5, 0.01 * self.variance**0.5)
        return leftovers

    def seen(self, surface: Surface) -> Tensor:
        """[2, arms, 1] the least and most inside sum among each arm's own rows in the sample, or 0."""
        sides: list[Tensor] = []
        arms = torch.arange(self.arms, device=self.team.device)[:, None]
        for case in self.sample:
            inside = surface.values(surface.basis.evaluate(case.batch.inputs)).inside[0]
            sides += functional.pad(inside * ((arms == case.arm) & (case.weight > 0)), (0, 1)).aminmax(dim=1)
        everywhere = torch.cat(self.team.gather(torch.stack(sides).cpu()))
        return torch.stack(everywhere.aminmax(dim=0))[..., None].to(self.team.device)

    def _drivers(self, at: Values, arm: Tensor) -> Tensor:
        """[arms, rows] what the noise may depend on."""
        height = ((at.mean - self.level) / self._mean_unit).asinh().clamp(-2, 2)
        return torch.cat([height[None], self.codes.T[1:, arm]])

    def _factual(self, surface: Surface, products: Tensor, case: Cases) -> tuple[Values, Tensor]:
        """The values in each row's own arm, and the root of its weight over its relative noise."""
        at = Values(*(pick(part[0], case.arm) for part in surface.values(products)))
        if self.task.logistic:
            variance = (at.mean * (1 - at.mean)).clamp_min(0.02 * max(self.level * (1 - self.level), 1e-6))
        else:
            variance = (self._unevenness @ self._drivers(at, case.arm)).exp()
        return at, (case.weight / (self._weight_unit * variance)).sqrt()
