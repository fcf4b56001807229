"""Signed logarithms, which keep the long tail of a column from deciding a fit."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from pipcfr_cli.engine.transfers import uploaded_like
from pipcfr_cli.regression.inputs import in_order, sorting_order

SKEWED = 0.93  # a column's correlation with its normal scores, below which a logarithm is tried
LEAST_GAIN = 0.02  # in that correlation
UNITS = (1.0, 0.3, 0.1, 0.03, 0.01)  # in standard deviations: where the logarithm may take over from the line
ROWS = 4096  # enough to judge skew


@dataclass(frozen=True)
class Logs:
    """sign(z) log(1 + |z|) with z = (value - origin) / unit, standardised. All but `columns` are [columns, 1]."""

    columns: Tensor
    origin: Tensor
    unit: Tensor
    mean: Tensor
    spread: Tensor

    def __call__(self, values: Tensor) -> Tensor:
        """Of the skewed ones among `values` [columns, rows]."""
        return signed_log(values[self.columns].sub_(self.origin).div_(self.unit)).sub_(self.mean).div_(self.spread)

    def undone(self, logs: Tensor) -> Tensor:
        logs = logs * self.spread + self.mean
        return self.origin + self.unit * logs.abs().clamp_max(30).expm1().copysign(logs)

    def replaced(self, values: Tensor) -> Tensor:
        """All the columns, with the skewed ones as logarithms."""
        return values.index_copy(0, self.columns, self(values)) if len(self.columns) else values


def signed_log(values: Tensor) -> Tensor:
    return values.abs().log1p_().copysign_(values)


def spread(values: Tensor) -> Tensor:
    return (values - values.mean(-1, keepdim=True)).square_().mean(-1, keepdim=True).sqrt().clamp_min(1e-3)


def standardised(values: Tensor) -> Tensor:
    return (values - values.mean(-1, keepdim=True)).div_(spread(values))


def sorted_ranks(ordered: Tensor) -> Tensor:
    """From 0 to 1: the place of each value in its row of `ordered`, with ties in the middle."""
    rises = ordered.diff() > 0
    places = torch.arange(1, ordered.shape[1], device=ordered.device)
    below, above = (functional.pad(each * places, (1, 0)).cummax(1).values for each in (rises, rises.flip(1)))
    return 0.5 + (below - above.flip(1))[:, : ordered.shape[1]] / (2 * ordered.shape[1])


def ranks(values: Tensor) -> Tensor:
    """As `sorted_ranks`, of `values` [columns, rows] in any order."""
    order = sorting_order(values)
    return torch.empty_like(values).scatter_(1, order, sorted_ranks(values.gather(1, order)).to(values))


def find_logs(sample: Tensor, among: Tensor | None = None) -> Logs:
    """For each skewed column of `sample` [columns, rows], the logarithm that is most like its normal scores."""
    among = torch.arange(len(sample), device=sample.device) if among is None else among
    ordered = in_order(sample[among, :ROWS])
    scores = standardised(torch.special.ndtri(sorted_ranks(ordered)))
    plain = (standardised(ordered) * scores).mean(1)
    columns = ((plain < SKEWED) & (plain > 0)).nonzero().flatten()
    ordered, scores = ordered[columns], scores[columns]
    trim = max(ordered.shape[1] // 100, min(ordered.shape[1] // 2, 4))  # so that no extreme cell is kept
    origins = ordered[:, uploaded_like([trim, ordered.shape[1] // 2, -1 - trim], columns)].repeat_interleave(
        len(UNITS), 1
    )
    units = spread(ordered) * uploaded_like(UNITS, ordered).repeat(3)

    def logs(choice: Tensor) -> Tensor:
        return signed_log((ordered - origins.gather(1, choice)) / units.gather(1, choice))

    tried = (torch.full_like(columns, choice)[:, None] for choice in range(units.shape[1]))
    correlation, best = torch.stack([(standardised(logs(choice)) * scores).mean(1) for choice in tried]).max(0)
    best, better = best[:, None], (correlation > plain[columns] + LEAST_GAIN).nonzero().flatten()
    parts = among[columns], origins.gather(1, best), units.gather(1, best), logs(best).mean(1, True)
    return Logs(*(part[better] for part in (*parts, spread(logs(best)))))
