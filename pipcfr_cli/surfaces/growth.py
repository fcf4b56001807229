"""Growth: which new terms would best explain what a surface leaves."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pipcfr_cli.rows import Team
from pipcfr_cli.surfaces.catalogue import BINS, Catalogue
from pipcfr_cli.surfaces.inputs import Inputs, sum_by
from pipcfr_cli.surfaces.terms import MAX_ORDER, Basis, Product, Shape, Term

PARENTS = 80
PROPOSALS = 24
LEAST_EVIDENCE = {1: 1.0, 2: 4.0, 3: 5.0}  # by the order of the term


@dataclass
class Leftover:
    """What a surface leaves in one batch, with every row scaled to unit noise."""

    inputs: Inputs
    residual: Tensor  # [rows]
    channels: Tensor  # [channels, rows] what multiplies a new term of each channel


def screen(leftovers: Sequence[Leftover], lines: Sequence[Shape], team: Team) -> Tensor:
    """[2, channels, lines] the chi-square of each column as a line, and as a V about its mean."""
    columns = torch.tensor([line.column for line in lines], dtype=torch.long)
    centre = torch.tensor([line.low + line.mean for line in lines], device=team.device)[:, None]
    sums = torch.zeros((), device=team.device)
    for left in leftovers:
        straight = left.inputs.take(columns).sub_(centre)
        folded = straight.abs()
        folded -= folded.mean(1, keepdim=True)
        weighted = (left.channels * left.residual).T
        parts = [straight @ weighted, folded @ weighted]
        sums = sums + torch.stack([*parts, *(shape.square_() @ weighted.square() for shape in (straight, folded))])
    score, variance = team.sum(sums).cpu().mT.split(2)
    return score.square() / variance.clamp_min(1e-9)


def parents(terms: Sequence[Term], lines: Sequence[Shape], slots: int) -> list[tuple[Product, int]]:
    """Products that new terms may extend, with their slots: `terms`, strongest first, their parts, and `lines`."""
    parts = [(term.product[:k] + term.product[k + 1 :], term.slot) for term in terms for k in range(len(term.product))]
    products = [term.product for term in terms if 0 < len(term.product) < MAX_ORDER]
    plain = [(line,) for line in lines]
    mixed = [product for pair in zip(products, plain, strict=False) for product in pair] + products + plain
    ranked = [((), slot) for slot in range(slots)] + parts[: PARENTS * 2 // 3]
    return list(dict.fromkeys(ranked + [(product, slot) for product in mixed for slot in range(slots)]))[:PARENTS]


def propose(
    leftovers: Iterable[Leftover], terms: Sequence[Term], live: Sequence[Catalogue], slots: int, team: Team
) -> list[tuple[Product, int]]:
    """The best extensions of the strongest `terms` by a shape of one `live` column, found from histograms."""
    stems = parents(terms, [column.shapes[0] for column in live], slots)
    live = sorted(live, key=lambda column: column.shapes[0].column)
    columns = torch.tensor([column.shapes[0].column for column in live])
    edges = torch.stack([column.edges for column in live]).to(team.device)
    basis, row = Basis.of([product for product, _ in stems], team.device)
    slot = torch.tensor([slot for _, slot in stems], device=team.device)
    sums = torch.zeros(len(live), BINS, 2 * len(stems), device=team.device)
    for left in leftovers:
        stem = basis.evaluate(left.inputs)[row].mul_(left.channels[slot])
        both = torch.cat([(stem * left.residual).T, stem.square_().T], 1)
        for k, bins in enumerate(torch.searchsorted(edges, left.inputs.take(columns))):
            sums[k] += sum_by(bins, both, BINS)
    score, mass = team.sum(sums).cpu().split(len(stems), 2)  # [live, bins, stems]

    # A shape is judged by what it adds to its stem, and to the shape that the stem already has on that column.
    rival = torch.zeros_like(mass)
    place, where = {stem: k for k, stem in enumerate(stems)}, {int(column): k for k, column in enumerate(columns)}
    for term in reversed(terms):
        for k, shape in enumerate(term.product):
            stem_place = place.get((term.product[:k] + term.product[k + 1 :], term.slot))
            if stem_place is not None and shape.column in where:
                centres = live[where[shape.column]].centres
                rival[where[shape.column], :, stem_place] = (centres.clamp(shape.low, shape.high) - shape.pivot).abs()
    table = torch.stack([column.table for column in live])
    total = mass.sum(1, keepdim=True).clamp_min(1e-9)
    rival -= (rival * mass).sum(1, keepdim=True) / total
    rival /= (rival.square() * mass).sum(1, keepdim=True).sqrt().clamp_min(1e-6)
    score = score - mass * (score.sum(1, keepdim=True) / total + rival * (rival * score).sum(1, keepdim=True))
    size = table.square() @ mass
    own = size - (table @ mass).square() / total - (table @ (mass * rival)).square()
    chi_square = (table @ score).square() / (own + 2e-3 * size + 1e-3 * total)
    chance = torch.stack([column.chance for column in live])[..., None]
    evidence = chi_square / 2 + chance.log()
    which, overall = (chi_square / 2 + 0.5 * chance.log()).argmax(1), evidence.logsumexp(1)  # [live, stems]
    shapes_tried = (chi_square.gather(1, which[:, None])[:, 0] / 2 - overall).exp()
    best = overall - torch.tensor([LEAST_EVIDENCE[len(product) + 1] for product, _ in stems])

    proposals: dict[tuple[tuple[int, ...], int], tuple[Product, int]] = {}
    top = best.flatten().topk(min(6 * PROPOSALS, best.numel()))
    for cell in top.indices[top.values > 0].tolist():
        k, stem_place = divmod(cell, len(stems))
        product, stem_slot = stems[stem_place]
        product = tuple(sorted((*product, live[k].shapes[int(which[k, stem_place])])))
        proposals.setdefault(
            (tuple(shape.column for shape in product), stem_slot),
            (product, stem_slot, float(shapes_tried[k, stem_place])),
        )
    return list(proposals.values())[:PROPOSALS]
