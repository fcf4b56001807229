"""A level for each label, code, period or unit: random effects, fitted to residuals. Only training uses them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from pipcfr_cli.rows import Team

EVIDENT = 3.0  # standard errors by which rows of one group must be more alike than chance makes them
CELLS_A_GROUP = 256  # groups are found in a table by their hashes; this keeps them from sharing a cell
MOST_CELLS = 1 << 24
SWEEPS = 6  # of backfitting, where several groupings matter


class Residuals(NamedTuple):
    """Of some rows, on the CPU."""

    groups: Tensor  # [rows, groupings]
    values: Tensor  # [rows, targets]
    weight: Tensor


@dataclass(frozen=True)
class Level:
    grouping: int  # its column of `Rows.groups`
    sums: Tensor  # [cells, targets] of the weighted residuals that the other levels leave
    weights: Tensor  # [cells]
    pooling: float  # the weight of the prior at 0

    def cells(self, groups: Tensor) -> Tensor:
        return groups[:, self.grouping].long() % len(self.weights)

    def __call__(self, groups: Tensor) -> Tensor:
        cells = self.cells(groups)
        return self.sums[cells] / (self.weights[cells, None] + self.pooling)


@dataclass(frozen=True)
class Levels:
    parts: tuple[Level, ...]

    def __call__(self, groups: Tensor, targets: int) -> Tensor:
        """[rows, targets]"""
        return sum((part(groups) for part in self.parts), torch.zeros(len(groups), targets, device=groups.device))

    def without_own(self, rows: Residuals) -> Tensor:
        """The levels as the other rows of each group give them."""
        fitted = self(rows.groups, rows.values.shape[1])
        others = (part.weights[part.cells(rows.groups)] - rows.weight + part.pooling for part in self.parts)
        leverage = sum(rows.weight / weight.clamp_min(1e-6) for weight in others)
        return fitted - (rows.values - fitted) * torch.as_tensor(leverage).reshape(-1, 1)


class Likeness(NamedTuple):
    """How alike the rows of one group are."""

    groups: int
    evidence: float  # in standard errors
    share: float  # of the variance, that lies between groups


def likeness(groups: Tensor, values: Tensor, weight: Tensor) -> Likeness:
    """From the products of the residuals of every two rows in one group."""
    _, index = groups.unique(return_inverse=True)
    weight = weight.double()[:, None]
    pulls = weight * (values - (weight * values).sum(0) / weight.sum().clamp_min(1e-12))

    def pairs(each: Tensor) -> float:
        sums = each.new_zeros(int(index.max()) + 1, each.shape[1]).index_add_(0, index, each)
        return float(sums.square().sum() - each.square().sum())

    variance = float((pulls.square() / weight.clamp_min(1e-12)).sum() / weight.sum().clamp_min(1e-12))
    evidence = pairs(pulls) / max(2 * pairs(pulls.square()), 1e-12) ** 0.5
    return Likeness(int(index.max()) + 1, evidence, pairs(pulls) / max(pairs(weight) * variance, 1e-12))


def fit_levels(
    sample: Residuals, everything: Callable[[], Iterable[Residuals]], groupings: list[int], fixed: bool, team: Team
) -> Levels:
    """Levels for those of the `groupings` that matter in the sample. They are pooled as in a mixed model; or,
    if `fixed`, ever less as the evidence for them grows, towards fixed effects."""
    parts: list[Level] = []
    targets = sample.values.shape[1]

    def fitted(grouping: int, cells: int, pooling: float, others: list[Level]) -> Level:
        sums = torch.zeros(cells, targets + 1)
        for groups, values, weight in everything():
            left = values - Levels(tuple(others))(groups, targets)
            both = torch.cat([left, torch.ones(len(left), 1)], 1) * weight[:, None]
            sums.index_add_(0, groups[:, grouping].long() % cells, both)
        sums = team.sum(sums.to(team.device)).cpu()
        return Level(grouping, sums[:, :-1], sums[:, -1], pooling)

    while groupings:
        left = sample.values - Levels(tuple(parts))(sample.groups, targets)
        found = {grouping: likeness(sample.groups[:, grouping], left, sample.weight) for grouping in groupings}
        best = max(found, key=lambda grouping: found[grouping].evidence)
        if found[best].evidence < EVIDENT:
            break
        groupings = [grouping for grouping in groupings if grouping != best]
        share = min(max(found[best].share, 1e-4), 0.99)
        cells = min(CELLS_A_GROUP * found[best].groups, MOST_CELLS // (targets + 1)) | 1
        parts.append(fitted(best, cells, (1 - share) / share / (found[best].evidence ** 2 if fixed else 1), parts))
    for _ in range(SWEEPS if len(parts) > 1 else 0):
        for place, part in enumerate(parts):
            parts[place] = fitted(part.grouping, len(part.weights), part.pooling, parts[:place] + parts[place + 1 :])
    return Levels(tuple(parts))
