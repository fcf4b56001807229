"""Which directions of S the treatment moves by an amount that depends on X. Matrices are [columns, rows]."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pipcfr_cli.surfaces.factors import principal_axes, sample_for_axes
from pipcfr_cli.surfaces.ground import Ground

MOST_RESPONSES = 3
COMPONENTS = 48  # of S
MODIFIERS = 40  # shapes of X along which a response may vary
PAIRED_COLUMNS = 24
MOST_LINES = 128  # with more X columns, only their factors are taken out of S
ROWS_A_COLUMN = 20
SKEW_ROWS = 4096
RIDGE = 0.01  # of S's largest variance: a faint direction is unlikely to be the one that Y follows
FLAT = 1e-4


@dataclass(frozen=True)
class Directions:
    """Blends of S, after columns with a long right tail are put on a log scale."""

    least: Tensor  # [s]
    floor: Tensor  # [s] a column's log is of its height above this; -inf where it is left as it is
    blends: Tensor  # [directions, s]
    likeness: Tensor  # [directions, s] each column's correlation with the blend

    def __call__(self, s: Tensor, direction: int) -> Tensor:
        return evened(s, self.least, self.floor) @ self.blends[direction]


def evened(s: Tensor, least: Tensor, floor: Tensor) -> Tensor:
    """For `s` [rows, s]."""
    logged = floor.isfinite()
    return torch.where(logged, torch.maximum(s, least).sub_(floor).log_(), s) if logged.any() else s


def spread(values: Tensor) -> Tensor:
    return (values - values.mean(1, keepdim=True)).square_().mean(1, keepdim=True).sqrt().clamp_min(1e-3)


def standardised(values: Tensor) -> Tensor:
    return (values - values.mean(1, keepdim=True)).div_(spread(values))


def unexplained(values: Tensor, known: Tensor) -> Tensor:
    """What a regression on `known` leaves of `values`."""
    gram = (known @ known.T).double()
    gram.diagonal().mul_(1 + 1e-5).add_(1e-3)
    return torch.addmm(values, torch.linalg.solve(gram, (known @ values.T).double()).T.float(), known, alpha=-1)


def whitening(centred: Tensor, most: int) -> Tensor:
    variances, axes = principal_axes(centred, most)
    return axes[variances > FLAT] / variances[variances > FLAT, None].sqrt()


def standing_out(shapes: Tensor, surprises: Tensor, white: Tensor) -> Tensor:
    """For each of `shapes`, by how many standard deviations the treatment's pull on S along it exceeds chance."""
    pulls = (surprises[:, None] * white) @ shapes.T  # [arms - 1, components, shapes]
    chance = (surprises.square() * white.square().mean(0)) @ shapes.square().T
    ratio, freedom = (pulls.square() / chance[:, None].clamp_min(1e-6)).mean((0, 1)), len(surprises) * len(white)
    return (ratio ** (1 / 3) - 1 + 2 / (9 * freedom)) * (4.5 * freedom) ** 0.5  # Wilson and Hilferty's normal score


def promising_shapes(x: Tensor, surprises: Tensor, white: Tensor) -> Tensor:
    """The lines, Vs and products of two columns along which the treatment's pull on S clearly changes."""
    scores = standing_out(x, surprises, white)
    paired = x[scores.argsort(descending=True)[:PAIRED_COLUMNS]].clamp(-2, 2)
    first, second = torch.triu_indices(len(paired), len(paired), 1, device=x.device)
    shapes = []
    for kind in (x, standardised(x.abs()), standardised(paired[first].mul_(paired[second]))):
        scores = standing_out(kind, surprises, white)
        top = scores.topk(min(MODIFIERS, len(scores)))
        shapes.append((kind[top.indices], top.values))
    best, scores = (torch.cat(side) for side in zip(*shapes, strict=True))
    top = scores.topk(min(MODIFIERS, x.shape[1] // ROWS_A_COLUMN, len(scores)))
    return best[top.indices[top.values > 3.5]]


def find_directions(ground: Ground) -> Directions:
    """Canonical correlation between S and the unexpected part of the treatment times simple functions of X."""
    arms, rows = ground.job.store.shape.arms, sample_for_axes(ground.job.store, with_s=True)
    x, factors, chances, *signals = ground.stream.batch(rows).inputs.blocks
    x, smooth = standardised(x), standardised(torch.cat([*signals, factors])[:MODIFIERS])
    given = (rows.arm == torch.arange(arms, device=x.device)[:, None]).float()
    surprises = given[1:] - chances.unflatten(0, (2, arms - 1)).sum(0)
    known = torch.cat([given, chances, smooth, x if len(x) <= min(MOST_LINES, len(rows) // 10) else x[:0]])

    first = rows.s[:SKEW_ROWS]
    least, middle = rows.s.amin(0), first.median(0).values
    skewed = (standardised(unexplained(first.T, known[:, :SKEW_ROWS])).pow(3).mean(1) > 1) & (middle > least)
    floor = torch.where(skewed, least - (middle - least) / 4, -torch.inf)
    raw = evened(rows.s, least, floor).T
    s = standardised(raw)
    left = unexplained(s, known)
    summary = whitening(left, min(COMPONENTS, len(rows) // ROWS_A_COLUMN))
    if not len(summary):
        return Directions(least, floor, summary, summary)

    white = summary @ left
    shapes = promising_shapes(x, surprises, white)
    modifiers, known = (surprises[:, None] * torch.cat([shapes, smooth])).flatten(0, 1), torch.cat([known, shapes])
    modifiers, white = unexplained(modifiers, known), unexplained(white, known)
    lengths = summary.square().sum(1)
    covariance = white @ white.T / len(rows) + (RIDGE * lengths / lengths.min()).diag()
    rewhiten = torch.linalg.inv(torch.linalg.cholesky(covariance))
    pulls = whitening(modifiers, len(modifiers)) @ (modifiers @ white.T) @ rewhiten.T / len(rows) ** 0.5
    _, strengths, turns = torch.linalg.svd(pulls, full_matrices=False)
    by_chance = len(modifiers) ** 0.5 + len(white) ** 0.5
    blends = turns[strengths > 1.5 * by_chance][:MOST_RESPONSES] @ rewhiten @ summary
    blends *= torch.where((blends @ s).pow(3).mean(1, keepdim=True) < 0, -1, 1)  # long tails up, as a log link has them
    return Directions(least, floor, blends / spread(raw).T, standardised(blends @ s) @ s.T / len(rows))
