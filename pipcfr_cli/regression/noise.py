"""How the size of the noise varies between rows: a log-linear model of a power of the residuals."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pipcfr_cli.engine import Team
from pipcfr_cli.regression.ridge import Ridge, fit_ridge

POWER = 1.5  # squares would let one huge row set the model, and sizes would overrate rows that are mostly zero
LONGEST_STEP = 12.0  # that one row may ask for, in the logarithm
LOWEST, HIGHEST = -4.0, 9.0  # the log of a row's variance over a typical row's
STEPS, OFFSET = 3, 0.05  # Newton's steps; added before the first logarithm, so that a 0 stays finite


@dataclass(frozen=True)
class Noise:
    ridge: Ridge  # of the log of the mean of |residual| ** POWER
    typical: Tensor  # the mean of that

    def __call__(self, regressors: Tensor, fold: Tensor | None = None) -> Tensor:
        """[rows] the log of each row's variance over a typical row's."""
        return ((self.ridge(regressors, fold)[0] - self.typical) * (2 / POWER)).clamp(LOWEST, HIGHEST)


def fit_noise(
    groups: Sequence[Tensor], residual: Tensor, weight: Tensor, fold: Tensor | None = None, team: Team | None = None
) -> Noise:
    """A gamma regression by Newton's steps, from a start that logarithms give."""
    groups, regressors, size = [groups[0][:0], *groups], torch.cat(list(groups)), residual.abs() ** POWER

    def mean(values: Tensor) -> Tensor:
        sums = torch.stack([values @ weight, weight.sum()])
        total, mass = team.sum(sums) if team else sums
        return torch.where(mass > 0, total / mass, 0)

    size = size / torch.where((usual := mean(size)) > 0, usual, 1)
    wanted = (size + OFFSET).log() + 0.5
    for _ in range(STEPS - 1):
        fitted = fit_ridge(groups, wanted[None], weight, None, team=team)(regressors)[0].clamp(-15, 15)
        wanted = fitted + (size / fitted.exp() - 1).clamp_max(LONGEST_STEP)
    return Noise(fit_ridge(groups, wanted[None], weight, fold, team=team), mean(wanted))
