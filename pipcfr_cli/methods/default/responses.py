"""Which directions of S the treatment moves by an amount that depends on X. Matrices are [columns, rows]."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from pipcfr_cli.nuisance import Features
from pipcfr_cli.nuisance.propensity import LEARNED
from pipcfr_cli.nuisance.teacher import COMPONENTS
from pipcfr_cli.regression import Chunk, indicators, principal_axes, standardised
from pipcfr_cli.regression.inputs import strongest
from pipcfr_cli.regression.logs import ROWS, Logs, find_logs, spread

MOST_RESPONSES = 3  # each costs a surface and its networks
MODIFIERS, PAIRED_COLUMNS = 40, 24  # shapes of X along which a response may vary, and columns tried in pairs
MOST_LINES = 128  # with more X columns, only their factors are taken out of S
ROWS_A_COLUMN = 20  # small tables get fewer components and modifiers
CLEAR_SHAPE, CLEAR_DIRECTION = 3.5, 1.5  # in standard errors; times the largest singular value of pure noise
RIDGE = 0.01  # of S's largest variance: a faint direction is unlikely to be the one that Y follows
FLAT = 1e-4  # an axis with less variance is dropped


@dataclass(frozen=True)
class Directions:
    """Combinations of S, with its skewed columns as logarithms."""

    logs: Logs
    blends: Tensor  # [directions, s]
    correlation: Tensor  # [directions, s] each column's correlation with the direction

    def __call__(self, s: Tensor, direction: int) -> Tensor:
        return self.blends[direction] @ self.logs.replaced(s.T)


def unexplained(values: Tensor, known: Tensor) -> Tensor:
    """What a regression on `known` leaves of `values`."""
    gram = (known @ known.T).double()
    gram.diagonal().mul_(1 + 1e-5).add_(1e-3)
    return torch.addmm(values, torch.linalg.solve(gram, (known @ values.T).double()).T.float(), known, alpha=-1)


def whitening(centred: Tensor, most: int) -> Tensor:
    variances, axes = principal_axes(centred, most)
    return axes[variances > FLAT] / variances[variances > FLAT, None].sqrt()


def standing_out(shapes: Tensor, treatment_residual: Tensor, white: Tensor) -> Tensor:
    """For each of `shapes`, by how many standard deviations the treatment's effect on S along it exceeds noise."""
    moments = (treatment_residual[:, None] * white) @ shapes.T  # [arms - 1, components, shapes]
    variance = (treatment_residual.square() * white.square().mean(0)) @ shapes.square().T
    ratio = (moments.square() / variance[:, None].clamp_min(1e-6)).mean((0, 1))
    freedom = len(treatment_residual) * len(white)
    return (ratio ** (1 / 3) - 1 + 2 / (9 * freedom)) * (4.5 * freedom) ** 0.5  # Wilson and Hilferty's normal score


def promising_shapes(x: Tensor, treatment_residual: Tensor, white: Tensor) -> Tensor:
    """The lines, Vs and products of two columns along which the treatment's effect on S clearly changes."""
    scores = standing_out(x, treatment_residual, white)
    paired = x[scores.argsort(descending=True)[:PAIRED_COLUMNS]].clamp(-2, 2)
    first, second = torch.triu_indices(len(paired), len(paired), 1, device=x.device)
    shapes = []
    for kind in (x, standardised(x.abs()), standardised(paired[first].mul_(paired[second]))):
        scores = standing_out(kind, treatment_residual, white)
        top = strongest(scores, MODIFIERS, CLEAR_SHAPE)
        shapes.append((kind[top], scores[top]))
    best, scores = (torch.cat(side) for side in zip(*shapes, strict=True))
    return best[strongest(scores, min(MODIFIERS, x.shape[1] // ROWS_A_COLUMN), CLEAR_SHAPE)]


def find_directions(features: Features, has_s: Callable[[Chunk], Tensor]) -> Directions:
    """Canonical correlation (Hotelling, 1936) of S with the treatment's residual times simple functions of X."""
    arms, factors = features.job.store.shape.arms, features.propensity.factors
    chunk = features.stream.common(with_s=True)
    chunk = chunk.only(has_s(chunk) > 0)
    rows, blocks = chunk.rows, chunk.inputs.blocks
    x, summaries = (chunk.inputs.take(places) for places in (factors.columns, factors.places))
    x, smooth = standardised(x), standardised(torch.cat([*blocks[LEARNED:], summaries])[:MODIFIERS])
    given, propensities = indicators(rows.arm, arms), features.propensities(chunk)[1][1:]
    treatment_residual, loadings = given[1:] - propensities, features.job.loadings
    treatment_residual = treatment_residual if loadings is None else loadings[None] @ treatment_residual
    known = torch.cat([given, propensities, smooth, x if len(x) <= min(MOST_LINES, len(rows) // 10) else x[:0]])

    # A column that is skewed only because X is would lose its straight ties to the others as a logarithm.
    skew = standardised(unexplained(rows.s[:ROWS].T, known[:, :ROWS])).pow(3).mean(1)
    logs = find_logs(rows.s.T, among=(skew.abs() > 1).nonzero().flatten())
    raw = logs.replaced(rows.s.T)
    s = standardised(raw)
    left = unexplained(s, known)
    summary = whitening(left, min(COMPONENTS, len(rows) // ROWS_A_COLUMN))
    if not len(summary):
        return Directions(logs, summary, summary)

    white = summary @ left
    shapes = promising_shapes(x, treatment_residual, white)
    modifiers = (treatment_residual[:, None] * torch.cat([shapes, smooth])).flatten(0, 1)
    known = torch.cat([known, shapes])
    modifiers, white = unexplained(modifiers, known), unexplained(white, known)
    lengths = summary.square().sum(1)
    covariance = white @ white.T / len(rows) + (RIDGE * lengths / lengths.min()).diag()
    rewhiten = torch.linalg.inv(torch.linalg.cholesky(covariance))
    moments = whitening(modifiers, len(modifiers)) @ (modifiers @ white.T) @ rewhiten.T / len(rows) ** 0.5
    _, strengths, turns = torch.linalg.svd(moments, full_matrices=False)
    of_noise = len(modifiers) ** 0.5 + len(white) ** 0.5
    blends = turns[strengths > CLEAR_DIRECTION * of_noise][:MOST_RESPONSES] @ rewhiten @ summary
    blends *= torch.where((blends @ s).pow(3).mean(1, keepdim=True) < 0, -1, 1)  # long tails up, as a log link has them
    return Directions(logs, blends / spread(raw).T, standardised(blends @ s) @ s.T / len(rows))
