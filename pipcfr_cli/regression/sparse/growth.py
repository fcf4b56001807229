"""Growth: which new terms would best explain a surface's residuals, as in MARS (Friedman, 1991)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from pipcfr_cli.engine import Team
from pipcfr_cli.engine.transfers import uploaded
from pipcfr_cli.regression.inputs import Inputs, strongest
from pipcfr_cli.regression.sparse.catalogue import BINS, Catalogue
from pipcfr_cli.regression.sparse.terms import MAX_ORDER, Basis, Product, Spline, Term

STEMS, PROPOSALS = 80, 24  # in one round; they bound its cost
LEAST_EVIDENCE = {1: 1.0, 2: 4.0, 3: 5.0}  # the log Bayes factor that earns a trial, by the order of the term
ROUNDING = 1e-4  # of a line's variance: all that is left of a V that is flat, as an even flag's is

Stem = tuple[Product, int]
"""A product that one more shape may extend, and its slot."""


class Proposal(NamedTuple):
    product: Product
    slot: int
    shapes_tried: float  # in effect: the best shape's Bayes factor over the average of its column's


@dataclass
class PartialResidual:
    """What a surface leaves in one chunk, with every row scaled to unit noise."""

    inputs: Inputs
    residual: Tensor  # [rows]
    channels: Tensor  # [channels, rows] what multiplies a new term of each channel
    effect: Tensor  # [rows] the part of the fit that differs between the arms


def screen(residuals: Sequence[PartialResidual], lines: Sequence[Spline], team: Team) -> Tensor:
    """[2, channels, lines] the chi-square of each column as a line, and as a V about its mean."""
    columns = [line.column for line in lines]
    centre = uploaded([line.low + line.mean for line in lines], team.device)[:, None]

    def sums(part: PartialResidual) -> list[Tensor]:
        weighted = (part.channels * part.residual).T
        squares, shape = weighted.square(), part.inputs.take(columns).sub_(centre)  # one wide copy, changed in place
        line_score = shape @ weighted
        mean = shape.abs_().mean(1, keepdim=True)
        vee_score, cross = shape @ weighted - mean * weighted.sum(0), shape @ squares
        line_variance = shape.square_() @ squares
        vee_variance = line_variance - 2 * mean * cross + mean.square() * squares.sum(0)
        vee_variance = vee_variance.maximum(ROUNDING * line_variance)
        return [torch.stack([line_score, vee_score, line_variance, vee_variance])]

    score, variance = team.totals(team.map(sums, residuals))[0].cpu().mT.split(2)
    return score.square() / variance.clamp_min(1e-9)


def cuts(term: Term) -> list[tuple[Stem, Spline]]:
    """Each way to take one shape off the term."""
    return [((term.product[:k] + term.product[k + 1 :], term.slot), shape) for k, shape in enumerate(term.product)]


def choose_stems(terms: Sequence[Term], lines: Sequence[Spline], slots: Sequence[int]) -> list[Stem]:
    """The constant; the parts of `terms`, whose shapes may then be bettered; and `terms` and `lines` by turns."""
    parts = [stem for term in terms if len(term.product) <= MAX_ORDER for stem, _ in cuts(term)]
    products = [term.product for term in terms if 0 < len(term.product) < MAX_ORDER]
    plain = [(line,) for line in lines]
    mixed = [product for pair in zip(products, plain, strict=False) for product in pair] + products + plain
    ranked = [((), slot) for slot in slots] + parts[: STEMS * 2 // 3]
    return list(dict.fromkeys(ranked + [(product, slot) for product in mixed for slot in slots]))[:STEMS]


def histograms(residuals: Sequence[PartialResidual], stems: list[Stem], live: list[Catalogue], team: Team) -> Tensor:
    """[2, live, bins, stems] sums of stem times residual, and of stem squared. They give every shape's score."""
    basis, row = Basis.of([product for product, _ in stems], team.device)
    slot = uploaded([slot for _, slot in stems], team.device)

    def sums(place: int) -> list[Tensor]:
        part = residuals[place]
        stem = basis.evaluate(part.inputs).index_select(0, row).mul_(part.channels.index_select(0, slot))
        both = torch.cat([stem * part.residual, stem.square_()]).T.contiguous()
        rows = torch.cat([each.orders[place] for each in live])
        counts = torch.cat([each.counts[place] for each in live])
        return [functional.embedding_bag(rows.long(), both, counts.cumsum(0) - counts, mode="sum")]

    (found,) = team.totals(team.map(sums, range(len(residuals))))
    return torch.stack(found.cpu().unflatten(0, (len(live), BINS)).split(len(stems), 2))


def rivals(terms: Sequence[Term], stems: Sequence[Stem], live: Sequence[Catalogue]) -> Tensor:
    """[live, bins, stems] the strongest shape that each stem already has on each column, or 0."""
    found = torch.zeros(len(live), BINS, len(stems))
    stem_place = {stem: k for k, stem in enumerate(stems)}
    column_place = {each.column: k for k, each in enumerate(live)}
    for stem, shape in (cut for term in reversed(terms) for cut in cuts(term)):
        if stem in stem_place and shape.column in column_place:
            k = column_place[shape.column]
            found[k, :, stem_place[stem]] = (live[k].centres.clamp(shape.low, shape.high) - shape.pivot).abs()
    return found


def chi_squares(score: Tensor, mass: Tensor, rival: Tensor, table: Tensor) -> Tensor:
    """[live, shapes, stems] what each shape of the `table` adds to its stem and its rival."""
    total = mass.sum(1, keepdim=True).clamp_min(1e-9)
    rival = rival - (rival * mass).sum(1, keepdim=True) / total
    rival /= (rival.square() * mass).sum(1, keepdim=True).sqrt().clamp_min(1e-6)
    score = score - mass * (score.sum(1, keepdim=True) / total + rival * (rival * score).sum(1, keepdim=True))
    size = table.square() @ mass
    own = size - (table @ mass).square() / total - (table @ (mass * rival)).square()
    return (table @ score).square() / (own + 2e-3 * size + 1e-3 * total)


def propose(
    residuals: Sequence[PartialResidual], terms: list[Term], live: list[Catalogue], slots: list[int], team: Team
) -> list[Proposal]:
    """The best extensions by a shape of one `live` column. Both they and `terms` come strongest first."""
    stems = choose_stems(terms, [column.shapes[0] for column in live], slots)
    live = sorted(live, key=lambda each: each.column)
    score, mass = histograms(residuals, stems, live, team)
    fit = chi_squares(score, mass, rivals(terms, stems, live), torch.stack([column.table for column in live])) / 2
    log_prior = torch.stack([column.probability for column in live]).log()[..., None]
    best, evidence = (fit + log_prior / 2).argmax(1), (fit + log_prior).logsumexp(1)  # [live, stems]
    shapes_tried = (fit.gather(1, best[:, None])[:, 0] - evidence).exp()
    margin = evidence - torch.tensor([LEAST_EVIDENCE[len(product) + 1] for product, _ in stems])

    proposals: dict[tuple[int, ...], Proposal] = {}  # one for each slot and set of columns
    for cell in strongest(margin, 6 * PROPOSALS, 0).tolist():
        k, place = divmod(cell, len(stems))
        stem, slot = stems[place]
        product = tuple(sorted((*stem, live[k].shapes[int(best[k, place])])))
        key = slot, *(shape.column for shape in product)
        proposals.setdefault(key, Proposal(product, slot, float(shapes_tried[k, place])))
    return list(proposals.values())[:PROPOSALS]
