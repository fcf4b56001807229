"""The terms of a surface: products of a few simple shapes, each of one input."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import imul
from typing import NamedTuple

import torch
from torch import Tensor

from pipcfr_cli.engine.transfers import downloaded, uploaded
from pipcfr_cli.regression.inputs import Inputs

MAX_ORDER = 3  # of a term that is grown shape by shape
MOST_CONDITIONS = 6  # of a segment


class Spline(NamedTuple):
    """(|clamp(input, low, high) - pivot| - mean) / spread: a line, hinge, ramp or step, or with an inner pivot a V."""

    column: int
    low: float
    high: float
    pivot: float
    mean: float
    spread: float


Product = tuple[Spline, ...]  # sorted; empty for the constant


class Family(NamedTuple):
    """Terms that share a prior. The more `candidates` they were picked from, the more evidence each needs."""

    name: str
    candidates: float = 2
    dense: bool = False  # whether many small coefficients are plausible
    tier: int = -1  # families of one tier are likelier to hold real terms once another of them does
    least: float = 0.0  # the share of its estimate that a term keeps even in the spike


FREE = Family("free")  # not shrunk


class Term(NamedTuple):
    product: Product
    slot: int  # 0 acts on every arm alike; a > 0 on the contrast of arm a; of several treatments, the last on all
    outside: bool  # added after the link, not before


@dataclass(frozen=True)
class Basis:
    """Distinct products, ready to evaluate."""

    columns: Tensor  # [shapes], rising
    shapes: Tensor  # [5, shapes, 1]: the numbers of each Spline
    pairs: Tensor  # [2, products of two] rows of the values to multiply
    triples: Tensor  # [3, products of three]
    segments: Tensor  # [MOST_CONDITIONS, longer products], padded with the row of ones

    @staticmethod
    def of(products: Sequence[Product], device: torch.device) -> tuple[Basis, Tensor]:
        """The basis, and the row of `evaluate` that holds each product."""
        shapes = sorted({shape for product in products for shape in product})
        pairs, triples = (sorted({product for product in products if len(product) == order}) for order in (2, 3))
        longer = sorted({product for product in products if len(product) > 3})
        ordered = [(), *((shape,) for shape in shapes), *pairs, *triples, *longer]
        row = {product: k for k, product in enumerate(ordered)}

        def factors(chosen: list[Product], order: int) -> Tensor:
            rows = [[row[shape,] for shape in product] + [0] * (order - len(product)) for product in chosen]
            return uploaded(rows, device, torch.long).view(-1, order).T.contiguous()

        numbers = uploaded([shape[1:] for shape in shapes], device).view(-1, 5).T.contiguous()[..., None]
        columns = torch.tensor([shape.column for shape in shapes], dtype=torch.long)
        basis = Basis(columns, numbers, factors(pairs, 2), factors(triples, 3), factors(longer, MOST_CONDITIONS))
        return basis, uploaded([row[product] for product in products], device, torch.long)

    @cached_property
    def products(self) -> list[Product]:
        """What each row of `evaluate` holds."""
        numbers, *parts = (part.T.tolist() for part in downloaded(self.shapes[..., 0], *self._factors))
        shapes = [Spline(column, *row) for column, row in zip(self._columns, numbers, strict=True)]
        factors = [rows for part in parts for rows in part]
        return [(), *((shape,) for shape in shapes), *(tuple(shapes[k - 1] for k in rows if k) for rows in factors)]

    @cached_property
    def _columns(self) -> list[int]:
        return self.columns.tolist()

    @cached_property
    def _factors(self) -> list[Tensor]:
        return [part for part in (self.pairs, self.triples, self.segments) if part.shape[1]]

    def __len__(self) -> int:
        return 1 + len(self.columns) + sum(part.shape[1] for part in self._factors)

    def evaluate(self, inputs: Inputs) -> Tensor:
        """[len(self), rows]"""
        low, high, pivot, mean, spread = self.shapes
        splines = inputs.take(self._columns).clamp_min_(low).clamp_max_(high).sub_(pivot).abs_().sub_(mean).div_(spread)
        factors = torch.cat([inputs.zeros(1) + 1, splines])
        products = [reduce(imul, (factors.index_select(0, rows) for rows in part)) for part in self._factors]
        return torch.cat([factors, *products]) if products else factors
