"""Segments: the box of rows, bounded on several columns at once, in which an effect stands out most.

Growth adds one centred shape at a time, so it would need dozens of terms for a rule with five conditions.
"""

from collections.abc import Sequence

import numpy as np
import torch

from pipcfr_cli.engine import Team
from pipcfr_cli.regression.inputs import sum_by
from pipcfr_cli.regression.sparse.catalogue import BINS, Catalogue, binned
from pipcfr_cli.regression.sparse.growth import PartialResidual
from pipcfr_cli.regression.sparse.terms import MOST_CONDITIONS, Product, Spline

Condition = tuple[int, int, bool]  # a place in the live columns, a bin, and whether the rows lie above it

LEAST_GAIN = 20.0  # in chi-square, for one more condition
SEARCHED_CHUNKS = 2  # bounds the cost


def find_segment(residuals: Sequence[PartialResidual], live: Sequence[Catalogue], slot: int, team: Team) -> Product:
    """Conditions are added one by one while they help, and each is then moved to its best place given the others."""
    live = sorted(live, key=lambda each: each.column)
    residuals = residuals[:SEARCHED_CHUNKS]
    bins = torch.cat([binned(part.inputs, live) for part in residuals], 1).T.contiguous()
    channel = torch.cat([part.channels[slot] for part in residuals])
    moments = torch.stack([channel * torch.cat([part.residual + part.effect for part in residuals]), channel.square()])
    score, mass = team.sum(moments.sum(1)).cpu()
    starts = BINS * torch.arange(len(live), device=team.device)

    def best_beside(conditions: Sequence[Condition]) -> tuple[float, Condition]:
        inside = torch.ones_like(channel, dtype=torch.bool)
        for place, cut, above in conditions:
            inside &= (bins[:, place] > cut) == above
        rows = inside.nonzero().flatten()
        cells = (bins[rows] + starts).flatten()
        sums = [sum_by(cells, each.repeat_interleave(len(live)), BINS * len(live)) for each in moments[:, rows]]
        below = team.sum(torch.stack(sums, 1)).cpu().view(len(live), BINS, 2).cumsum(1)
        sides = torch.stack([below, below[:, -1:] - below])[:, :, :-1]
        size = sides[..., 1] * (1 - sides[..., 1] / mass)
        chi_square = (sides[..., 0] - sides[..., 1] * score / mass).square() / (size + 1e-3 * mass)
        side, place, cut = map(int, np.unravel_index(int(chi_square.argmax()), chi_square.shape))
        return float(chi_square.max()), (place, cut, bool(side))

    conditions: list[Condition] = []
    reached = 0.0
    while len(conditions) < MOST_CONDITIONS and (found := best_beside(conditions))[0] > reached + LEAST_GAIN:
        reached, conditions = found[0], [*conditions, found[1]]
    for _ in range(len(conditions) * (len(conditions) > 1)):
        conditions = [*conditions[1:], best_beside(conditions[1:])[1]]
    return tuple(sorted({step(live[place], cut, above) for place, cut, above in conditions}))


def step(column: Catalogue, cut: int, above: bool) -> Spline:
    """1 on its side of the cut, and 0 on the other."""
    centres = column.centres
    low = float(centres[cut])
    high = float(centres[centres > low].min()) if (centres > low).any() else low + 1
    return Spline(column.column, low, high, low if above else high, 0.0, high - low)
