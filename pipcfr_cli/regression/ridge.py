"""Ridge regression on a sample, with a prior variance for each group of regressors learned from the evidence."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pipcfr_cli.core.settings import FOLDS
from pipcfr_cli.engine import Team
from pipcfr_cli.engine.transfers import downloaded, uploaded_like
from pipcfr_cli.regression.inputs import EPS, applied, indicators, pick

UPDATES, FIRST_SHARE = 5, 0.3  # of the prior variances; each group starts at this share of the noise
PROOF = 1.0  # a group must fit this many more parameters' worth than noise would
FLAT = 1e4  # the prior variance, over the noise, of a feature that is not shrunk
STRIPS, LEAST_STRIP = 8, 32  # of a Gram matrix, and the rows of one; thinner ones multiply slowly


@dataclass(frozen=True)
class Ridge:
    coefficients: Tensor  # [fits, targets, regressors]: from all rows, then leaving out each fold
    intercepts: Tensor  # [fits, targets, 1]
    variances: Tensor  # [regressors] of their prior, over the noise

    def __call__(self, regressors: Tensor, fold: Tensor | None = None) -> Tensor:
        """[targets, rows]; with `fold`, from the fits that left each row's fold out."""
        if fold is None:
            return torch.addmm(self.intercepts[0], self.coefficients[0], regressors)
        return pick(applied(self.coefficients[1:], regressors) + self.intercepts[1:], fold)

    def only(self, regressors: slice | Tensor) -> Ridge:
        """The fit where the other regressors are 0."""
        return Ridge(self.coefficients[..., regressors], self.intercepts, self.variances[regressors])


def gram_of(columns: Tensor) -> Tensor:
    """`columns @ columns.T` in float64. A CPU makes only the lower triangle, in strips, and in float32; a GPU's long
    float32 sums could be too rough for Cholesky."""
    if columns.is_cuda:
        return (precise := columns.double()) @ precise.T
    lower, height = columns.new_empty(len(columns), len(columns)), max(LEAST_STRIP, len(columns) // STRIPS)
    for start in range(0, len(columns), height):
        lower[start : start + height, : start + height] = columns[start : start + height] @ columns[: start + height].T
    return (lower.tril() + lower.tril(-1).T).double()


def gram_by_fold(columns: Tensor, fold: Tensor) -> Tensor:
    """[FOLDS, columns, columns] in float64."""
    if columns.is_cuda:  # picking a fold's rows would wait for their number
        return torch.stack([gram_of(columns * own) for own in indicators(fold, FOLDS)])
    return torch.stack([gram_of(columns.index_select(1, (fold == own).nonzero()[:, 0])) for own in range(FOLDS)])


def with_folds_left_out(by_fold: Tensor) -> Tensor:
    """[1 + FOLDS, ...] the sum of all folds, then of all but each."""
    total = by_fold.sum(0, keepdim=True)
    return torch.cat([total, total - by_fold])


def fit_ridge(
    groups: Sequence[Tensor],
    targets: Tensor,
    weight: Tensor,
    fold: Tensor | None,
    design_effect: float = 1.0,
    team: Team | None = None,
    variances: Tensor | None = None,
) -> Ridge:
    """`groups` are blocks of [regressors, rows], and the first is not shrunk. Without `fold` there is just one fit.

    The folds share their means: a fold's own would run against its rows, and a later model could learn from that.
    `design_effect` rows count as one. With a `team`, each process brings rows of its own. `variances` fix the prior.
    """
    team = team or Team(weight.device)
    both, width = torch.cat([*groups, targets]), sum(map(len, groups))
    mass, squares = team.sum(torch.stack([weight.sum(), weight.square().sum()])).double().clamp_min(1e-15)
    rows, means = (mass**2 / squares / design_effect).clamp_min(2), team.sum(both @ weight) / mass
    both.sub_(means[:, None]).mul_((weight * (rows / mass)).sqrt())
    grams = gram_of(both)[None] if fold is None else with_folds_left_out(gram_by_fold(both, fold))
    grams, rows = downloaded(team.sum(grams), rows)
    sizes = [len(group) for group in groups]
    root = (prior_variances(grams[0], sizes, float(rows)) if variances is None else variances.cpu().double()).sqrt()
    factor = torch.linalg.cholesky(whitened(grams[:, :width, :width], root))
    solution = root[:, None] * torch.cholesky_solve(root[:, None] * grams[:, :width, width:], factor)
    coefficients, variances = uploaded_like(solution.mT, both), uploaded_like(root.square(), both)
    return Ridge(coefficients, (means[width:] - coefficients @ means[:width])[..., None], variances)


def whitened(gram: Tensor, root: Tensor) -> Tensor:
    """The posterior precision of coefficients that are in units of their prior's `root`."""
    system = gram * (root[..., :, None] * root[..., None, :])
    system.diagonal(dim1=-2, dim2=-1).mul_(1 + 1e-4).add_(1)  # more than float32 sums can take from the diagonal
    return system


def prior_variances(gram: Tensor, sizes: list[int], rows: float) -> Tensor:
    """[regressors] over the noise, by MacKay's (1992) updates. The targets, which come last in `gram`, share them."""
    width = sum(sizes)
    member = torch.block_diag(*(torch.ones(size, 1) for size in sizes)).double()
    cross, totals = gram[:width, width:], gram.diagonal()[width:].clamp_min(EPS)
    variances = FIRST_SHARE * rows / (gram.diagonal()[:width] @ member).clamp_min(1e-3 * rows)
    for _ in range(UPDATES):
        variances[0] = FLAT / rows**0.5
        root = (member @ variances).sqrt()
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(whitened(gram[:width, :width], root)))
        mean = root[:, None] * (inverse @ (root[:, None] * cross))
        noise = torch.maximum(totals - (mean * cross).sum(0), 1e-4 * totals) / rows
        fitted = (1 - inverse.diagonal()) @ member
        variances = ((mean.square() / noise).mean(1) @ member / (fitted + PROOF)).clamp(EPS, FLAT)
    variances[0] = FLAT / rows**0.5
    return member @ variances
