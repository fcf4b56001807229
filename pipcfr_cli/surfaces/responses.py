"""Which directions of S the treatment moves by an amount that depends on X."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pipcfr_cli.surfaces.factors import principal_axes, sample_for_axes
from pipcfr_cli.surfaces.ground import Ground
import os, json
K = json.loads(os.environ.get("KNOBS", "{}"))

COMPONENTS = 48
MOST_RESPONSES = K.get("most", 3)
MODIFIERS = 40
PAIRED_COLUMNS = 24


@dataclass(frozen=True)
class Directions:
    """Blends of S, after columns with a long right tail are put on a log scale."""

    floor: Tensor  # [s] a column's log is of its height above this; -inf where it is left as it is
    least: Tensor  # [s]
    blends: Tensor  # [directions, s]
    likeness: Tensor  # [directions, s] each column's correlation with the blend

    def __call__(self, s: Tensor) -> Tensor:
        """[directions, rows]"""
        return self.blends @ even_out(s, self.floor, self.least).T


def even_out(s: Tensor, floor: Tensor, least: Tensor) -> Tensor:
    logged = floor.isfinite()
    return torch.where(logged, (torch.maximum(s, least) - floor).log_(), s) if logged.any() else s


def unexplained(values: Tensor, known: Tensor) -> Tensor:
    """What a regression on `known` [columns, rows] leaves of `values` [columns, rows]."""
    gram = (known @ known.T).double()
    gram.diagonal().mul_(1 + 1e-5).add_(1e-3)
    return values - torch.linalg.solve(gram, (known @ values.T).double()).T.float() @ known


def whitening(centred: Tensor, most: int, least: float) -> Tensor:
    variances, axes = principal_axes(centred, most)
    return axes[variances > least] / variances[variances > least, None].sqrt()


def standardised(values: Tensor) -> Tensor:
    values = values - values.mean(1, keepdim=True)
    return values / values.square().mean(1, keepdim=True).sqrt().clamp_min(1e-3)


def stands_out(shapes: Tensor, surprises: Tensor, white: Tensor) -> Tensor:
    """For each of `shapes`, by how many standard deviations the treatment's pull on S along it exceeds chance."""
    size = white.square().mean(0)
    chi_square = sum(
        (shapes @ (white * surprise).T).square().sum(1) / (shapes.square() @ (size * surprise.square())).clamp_min(1e-6)
        for surprise in surprises
    )
    freedom = len(white) * len(surprises)
    return ((chi_square / freedom) ** (1 / 3) - 1 + 2 / (9 * freedom)) * (4.5 * freedom) ** 0.5  # Wilson-Hilferty


def find_directions(ground: Ground) -> Directions:
    """Canonical correlation between S and the unexpected part of the treatment times simple functions of X."""
    shape = ground.job.store.shape
    rows = sample_for_axes(ground.job.store, with_s=True)
    x, factors, chances, *signals = ground.stream.batch(rows).inputs.blocks
    smooth = standardised(torch.cat([factors, *signals]))
    least, middle = rows.s.amin(0), rows.s[:4096].median(0).values
    skewed = (standardised(rows.s[:4096].T).pow(3).mean(1) > 1) & (middle > least)
    floor = torch.where(skewed, least - (middle - least) / 4, -torch.inf)
    s = even_out(rows.s, floor, least).T
    spread = s.std(1, keepdim=True, correction=0).clamp_min(1e-3)
    s, x = standardised(s), standardised(x)

    given = (rows.arm == torch.arange(shape.arms, device=x.device)[:, None]).float()
    surprises = given[1:] - chances.view(2, shape.arms - 1, -1).sum(0)
    known = torch.cat([given, chances, smooth, x[: len(x) if len(x) <= min(128, len(rows) // 10) else 0]])
    left = unexplained(s, known)
    summary = whitening(left, min(COMPONENTS, len(rows) // 20), 1e-4)
    white = summary @ left

    strength = stands_out(x, surprises, white)
    paired = x[strength.argsort(descending=True)[:PAIRED_COLUMNS]].clamp(-2, 2)
    first, second = torch.triu_indices(len(paired), len(paired), 1, device=x.device)
    bent = standardised(torch.cat([x.abs(), paired[first] * paired[second]]))
    strength = torch.cat([strength, stands_out(bent, surprises, white)])
    top = strength.topk(min(MODIFIERS, len(rows) // 20, len(strength)))
    shapes = torch.cat([x, bent])[top.indices[top.values > 3.5]]
    modifiers = (surprises[:, None] * torch.cat([shapes, smooth[:48]])).flatten(0, 1)
    known = torch.cat([known, shapes])
    modifiers, white = unexplained(modifiers, known), unexplained(white, known)
    rewhiten = whitening(white, len(white), 1e-4)
    pulls = whitening(modifiers, len(modifiers), 1e-4) @ modifiers @ (rewhiten @ white).T / len(rows) ** 0.5
    _, strengths, turns = torch.linalg.svd(pulls, full_matrices=False)
    real = strengths > 1.5 * (len(modifiers) ** 0.5 + len(white) ** 0.5)
    if K.get("show"): print("strengths", strengths[:6], len(modifiers), len(white))
    blends = turns[real][:MOST_RESPONSES] @ rewhiten @ summary
    blends *= torch.where((blends @ s).pow(3).mean(1, keepdim=True) < 0, -1, 1)
    return Directions(floor, least, blends / spread.T, standardised(blends @ s) @ s.T / len(rows))
