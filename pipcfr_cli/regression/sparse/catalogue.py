"""The shapes that a column can take, read off a sample of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import torch
from torch import Tensor

from pipcfr_cli.engine.transfers import uploaded_like
from pipcfr_cli.regression.inputs import Chunk, Inputs, in_order, sorting_order
from pipcfr_cli.regression.sparse.terms import Spline

BINS = 64  # quantiles; every shape is scored from one histogram
KNOTS = (0, 3, 8, 15, 23, 31, 40, 48, 55, 60, 63)  # the bins at which ramps and Vs may have a knot
LINE_MARGIN = 0.5  # lines go on past the sample by this share of its range


@dataclass(frozen=True)
class Catalogue:
    """Every shape of one column; the first is its line."""

    shapes: list[Spline]
    edges: Tensor  # [BINS - 1]
    centres: Tensor  # [BINS] the mean of each bin
    table: Tensor  # [SHAPES, BINS] each shape at the centres; zeros past the last shape
    probability: Tensor  # [SHAPES] the prior probability of each
    orders: list[Tensor]  # for each chunk of the sample, its rows from the lowest bin to the highest
    counts: list[Tensor]  # [BINS] of its rows

    @property
    def column(self) -> int:
        return self.shapes[0].column


def binned(inputs: Inputs, live: Sequence[Catalogue]) -> Tensor:
    """[live, rows] each row's bin. The columns are in rising order."""
    values = inputs.take([each.column for each in live])
    return torch.searchsorted(uploaded_like(torch.stack([each.edges for each in live]), values), values)


def bounds() -> Tensor:
    """[shapes, 3] the bins of low, high and pivot; BINS and BINS + 1 stand for the line's ends."""
    ends = [BINS, *KNOTS[1:-1], BINS + 1]
    ramps = sorted(((low, high, low) for low, high in combinations(ends, 2)), key=lambda ramp: min(ramp) < BINS)
    vees = [(BINS, BINS + 1, knot) for knot in KNOTS[2:-2]]
    return torch.tensor([*ramps, *((k, k + 1, k) for k in range(BINS - 1)), *vees])


BOUNDS = bounds()


def lines(sample: Tensor) -> list[Spline]:
    """The straight shape of each column of `sample` [columns, rows]."""
    least, most = sample.aminmax(dim=1)
    low, high = least - LINE_MARGIN * (most - least), most + LINE_MARGIN * (most - least)
    spread = (sample - sample.mean(1, keepdim=True)).square().mean(1).sqrt()
    spread = torch.where(spread > 1e-4, spread, torch.inf)  # a constant column's line is 0
    numbers = torch.stack([low, high, low, sample.mean(1) - low, spread], 1)
    return [Spline(column, *row) for column, row in enumerate(numbers.tolist())]


def catalogue(line: Spline, head: Tensor, sample: Sequence[Chunk]) -> Catalogue:
    """The shapes are read off `head`, some of the column's values."""
    ordered = in_order(head)
    edges = ordered[torch.arange(1, BINS) * len(ordered) // BINS]
    if ordered[0] == edges[-1]:  # a rare flag still gets a bin of its own
        edges[-1] = (ordered[0] + ordered[-1]) / 2
    bins = torch.bucketize(ordered, edges)
    share = bins.bincount(minlength=BINS) / len(ordered)
    centres = bins.bincount(ordered, minlength=BINS) / (share * len(ordered))
    centres = centres.nan_to_num(-torch.inf).cummax(0).values  # an empty bin repeats the one before

    limits = torch.cat([centres, torch.tensor([line.low, line.high])])[BOUNDS]
    low, high, pivot = limits.T[..., None]
    table = (centres.clamp(low, high) - pivot).abs()
    mean = table @ share
    spread = ((table - mean[:, None]).square() @ share).sqrt()
    table = (table - mean[:, None]) / spread[:, None].clamp_min(1e-6)
    correlation = ((table * share) @ table.T).abs().tril(-1).amax(1)
    # A column with few values gives many shapes that are the same.
    distinct = (correlation < 0.9995) & (spread > 1e-5)
    distinct[0] = True
    numbers = torch.cat([limits, mean[:, None], spread[:, None]], 1)[distinct].tolist()
    shapes = [line, *(Spline(line.column, *row) for row in numbers[1:])]

    # Lines, ramps, steps and Vs are equally likely as kinds, however many of each there are.
    step = (BOUNDS[:, 1] == BOUNDS[:, 0] + 1) & (BOUNDS[:, 1] < BINS)
    kind = torch.where(BOUNDS[:, 2] != BOUNDS[:, 0], 3, torch.where(step, 2, 1))[distinct]
    kind[0] = 0
    probability = 1 / (kind.bincount()[kind] * len(kind.unique()))
    padding = torch.zeros_like(table[~distinct])
    table, probability = torch.cat([table[distinct], padding]), torch.cat([probability, padding[:, 0]])
    return Catalogue(shapes, edges, centres, table, probability, *rows_by_bin(line.column, edges, sample))


def rows_by_bin(column: int, edges: Tensor, sample: Sequence[Chunk]) -> tuple[list[Tensor], list[Tensor]]:
    """`Catalogue.orders`, in the 16 bits that a chunk's rows need, and `Catalogue.counts`."""
    columns = [chunk.inputs.take([column])[0] for chunk in sample]
    orders = [sorting_order(values) for values in columns]
    bounds = uploaded_like([*edges.tolist(), torch.inf], columns[0])
    ends = [
        torch.searchsorted(values[order], bounds, right=True) for values, order in zip(columns, orders, strict=True)
    ]
    return [order.short() for order in orders], [end.diff(prepend=end.new_zeros(1)) for end in ends]
