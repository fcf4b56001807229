"""A level for each label, code, period or unit: random effects, fitted to residuals. Only training uses them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from pipcfr_cli.engine import Team
from pipcfr_cli.regression.inputs import EPS, indicators, sum_by

EVIDENT = 3.0  # standard errors by which rows of one group must be more alike than at random
CELLS_A_GROUP, MOST_CELLS = 256, 1 << 24  # of a hash table, so that groups seldom share a cell
SMALL_GROUP, FEW_GROUPS = 15, 200  # rows of a group, and groups that inputs could tell apart; see `leverage`
SWEEPS = 6  # of backfitting, where several groupings matter


class Residuals(NamedTuple):
    """Of some rows, on the CPU."""

    groups: Tensor  # [rows, groupings]
    values: Tensor  # [rows, targets]
    weight: Tensor


@dataclass(frozen=True)
class RandomEffect:
    grouping: int  # its column of `Rows.groups`
    sums: Tensor  # [cells, targets] of the weighted residuals that the other levels leave
    weights: Tensor  # [cells]
    pooling: float  # the weight of the prior at 0

    def cells(self, groups: Tensor) -> Tensor:
        return groups[:, self.grouping].long() % len(self.weights)

    def leverage(self, rows: Residuals) -> Tensor:
        """Of each row on its own level; 0 where a model could tell the groups apart by other inputs, since it would
        then read the row's own residual off a level that omits it."""
        weight = self.weights[self.cells(rows.groups)]
        hidden = (weight < SMALL_GROUP) & (len(self.weights) > CELLS_A_GROUP * FEW_GROUPS)
        return hidden * rows.weight / (weight - rows.weight + self.pooling).clamp_min(1e-6)

    def __call__(self, groups: Tensor) -> Tensor:
        cells = self.cells(groups)
        return self.sums[cells] / (self.weights[cells, None] + self.pooling)


@dataclass(frozen=True)
class RandomEffects:
    parts: tuple[RandomEffect, ...]

    def __call__(self, groups: Tensor, targets: int) -> Tensor:
        """[rows, targets]"""
        return sum((part(groups) for part in self.parts), torch.zeros(len(groups), targets, device=groups.device))

    def without_own(self, rows: Residuals) -> Tensor:
        """The levels, which in a small group are as its other rows give them."""
        fitted, leverage = self(rows.groups, rows.values.shape[1]), sum(part.leverage(rows) for part in self.parts)
        return fitted - (rows.values - fitted) * torch.as_tensor(leverage, device=fitted.device).reshape(-1, 1)


class Intraclass(NamedTuple):
    """How alike the rows of one group are."""

    groups: int
    evidence: float  # in standard errors
    share: float  # of the variance, that lies between groups


def group_sums(groups: Tensor, values: Tensor) -> Tensor:
    """[groups, ...] of `values` [rows, ...], in float64."""
    labels, index = groups.unique(return_inverse=True)
    return sum_by(index, values.double(), len(labels))


def intraclass_correlation(groups: Tensor, values: Tensor, weight: Tensor) -> Intraclass:
    """From the products of the residuals of every two rows in one group."""
    weight = weight.double()[:, None]
    scores = weight * (values - (weight * values).sum(0) / weight.sum().clamp_min(EPS))

    def pairs(each: Tensor) -> float:
        return float(group_sums(groups, each).square().sum() - each.square().sum())

    variance = float((scores.square() / weight.clamp_min(EPS)).sum() / weight.sum().clamp_min(EPS))
    evidence = pairs(scores) / max(2 * pairs(scores.square()), EPS) ** 0.5
    return Intraclass(len(groups.unique()), evidence, pairs(scores) / max(pairs(weight) * variance, EPS))


def cross_correlation(groups: Tensor, first: Tensor, second: Tensor) -> float:
    """By how many standard errors one row's `first` goes with the `second` of the other rows of its group."""
    sums = group_sums(groups, torch.stack([first, second, first * second], 1))
    products = sums[:, 0] * sums[:, 1] - sums[:, 2]
    return float(products.sum().abs() / products.norm().clamp_min(EPS))


def effect_variance(groups: Tensor, arm: Tensor, residual: Tensor, arms: int) -> Tensor:
    """[arms - 1] how much the groups' own effects vary, beyond what their noise gives; 0 unless that is evident."""
    powers = torch.stack([torch.ones_like(residual), residual, residual.square()], 1)
    count, total, squares = group_sums(groups, indicators(arm, arms).T[..., None] * powers[:, None]).unbind(2)
    mean, inverse = total / count.clamp_min(1), 1 / count.clamp_min(1)
    noise = (squares - total * mean) * inverse / (count - 1).clamp_min(1)
    weight = ((count[:, 1:] > 1) & (count[:, :1] > 1)) / (inverse[:, 1:] + inverse[:, :1])
    excess = weight * ((mean[:, 1:] - mean[:, :1]).square() - noise[:, 1:] - noise[:, :1])
    return torch.where(excess.sum(0) > EVIDENT * excess.norm(dim=0), excess.sum(0) / weight.sum(0), 0).float()


def fit_levels(
    sample: Residuals,
    everything: Callable[[], Iterable[Residuals]],
    groupings: list[int],
    team: Team,
    outcome: Tensor | None = None,
) -> RandomEffects:
    """Levels for those of the `groupings` that matter in the sample, pooled as in a mixed model.

    Levels of the treatment come with the sample's residuals of the `outcome`. They also matter where the other rows'
    outcomes predict a row's treatment, and they are pooled ever less as the evidence grows, towards fixed effects.
    """
    parts: list[RandomEffect] = []
    targets, weight = sample.values.shape[1], sample.weight

    def fitted(grouping: int, cells: int, pooling: float, others: list[RandomEffect]) -> RandomEffect:
        sums = torch.zeros(cells, targets + 1)
        for groups, values, mass in everything():
            residual = values - RandomEffects(tuple(others))(groups, targets)
            both = torch.cat([residual, torch.ones(len(residual), 1)], 1) * mass[:, None]
            sums.index_add_(0, groups[:, grouping].long() % cells, both)
        sums = team.sum(sums.to(team.device)).cpu()
        return RandomEffect(grouping, sums[:, :-1], sums[:, -1], pooling)

    while groupings:
        residual = sample.values - RandomEffects(tuple(parts))(sample.groups, targets)
        found = {k: intraclass_correlation(sample.groups[:, k], residual, weight) for k in groupings}
        if outcome is not None:
            for grouping, alike in found.items():
                tied = cross_correlation(sample.groups[:, grouping], residual.sum(1) * weight, outcome * weight)
                if tied > max(alike.evidence, EVIDENT):
                    found[grouping] = alike._replace(evidence=tied, share=0.5)
        best = max(found, key=lambda grouping: found[grouping].evidence)
        groups, evidence, share = found[best]
        if evidence < EVIDENT:
            break
        groupings, share = [grouping for grouping in groupings if grouping != best], min(max(share, 1e-4), 0.99)
        cells = min(CELLS_A_GROUP * groups, MOST_CELLS // (targets + 1)) | 1
        parts.append(fitted(best, cells, (1 - share) / share / (1 if outcome is None else evidence**2), parts))
    for _ in range(SWEEPS if len(parts) > 1 else 0):
        for place, part in enumerate(parts):
            parts[place] = fitted(part.grouping, len(part.weights), part.pooling, parts[:place] + parts[place + 1 :])
    return RandomEffects(tuple(parts))
