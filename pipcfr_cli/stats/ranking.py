"""AUTOC, Qini and the gain curve, as grf defines them, from sums over bins of the predicted effect.

A bin holds one distinct prediction where there are at most `BINS` of them, so small tables are ranked exactly.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import digamma

from pipcfr_cli.stats.results import Interval
from pipcfr_cli.stats.tally import Gather, interval

BINS = 1024
UNITS = 500  # half-samples draw from at most this many sets of whole clusters
HALF_SAMPLES = 200  # for the standard errors, as in grf
CURVE_SHARES = np.linspace(0, 1, 21)


@dataclass
class Ranks:
    autoc: Interval
    qini: Interval
    gain_curve: list[Interval]


class Ranking:
    """Rows are ranked within their fold, since each fold's model has a level of its own."""

    def __init__(self, effect: np.ndarray, fold: np.ndarray, folds: int, tolerance: float) -> None:
        """`effect` and `fold` are a sample that sets the bins. Effects within `tolerance` differ only by rounding."""
        self._edges, self._shares = [], []
        for index in range(folds):
            descending = np.sort(-effect[fold == index])
            marks = descending[np.linspace(0, len(descending) - 1, min(BINS, len(descending))).round().astype(int)]
            edges = ((marks[1:] + marks[:-1]) / 2)[np.diff(marks) > tolerance]
            above = np.concatenate([[0], descending.searchsorted(edges), [len(descending)]])
            self._edges.append(edges)
            self._shares.append((above[1:] + above[:-1]) / 2 / max(len(descending), 1))
        self._sums = np.zeros((3, folds, UNITS // folds, max(map(len, self._shares))))  # rows, weight, score

    def add(
        self, effect: np.ndarray, fold: np.ndarray, cluster: np.ndarray, weight: np.ndarray, score: np.ndarray
    ) -> np.ndarray:
        """Count these rows, and give each one's place in its fold, from 0 (the highest effect) to 1."""
        _, folds, units, _ = self._sums.shape
        bins, place = np.zeros(len(effect), int), np.zeros(len(effect))
        for index in range(folds):
            here = fold == index
            bins[here] = self._edges[index].searchsorted(-effect[here])
            place[here] = self._shares[index][bins[here]]
        cell = np.ravel_multi_index((fold, cluster // folds % units, bins), self._sums.shape[1:])
        for sums, values in zip(self._sums, (np.ones_like(weight), weight, weight * score), strict=True):
            np.add.at(sums.reshape(-1), cell, values)
        return place

    def pool(self, gather: Gather) -> None:
        self._sums = np.sum(gather(self._sums), 0)

    def measure(self) -> Ranks:
        """It needs rows from at least two clusters."""
        present = self._sums[1].sum(-1) > 0  # [folds, units]
        units = int(present.sum())
        chosen = np.ones((1 + HALF_SAMPLES, *present.shape))  # the whole table, then the half-samples
        halves = np.tile(np.arange(units) < units // 2, (HALF_SAMPLES, 1))
        chosen[1:, present] = np.random.default_rng(0).permuted(halves, axis=1)
        rows, weight, score = chosen.transpose(1, 0, 2) @ self._sums  # each [folds, samples, bins]

        by_fold = np.stack([_measures(*sums) for sums in zip(rows, weight, score, strict=True)])
        fold_weight = weight.sum(-1, keepdims=True)
        measures = (by_fold * fold_weight).sum(0) / fold_weight.sum(0)  # [samples, measures]
        errors = measures[1:].std(0, ddof=1)
        autoc, qini, *curve = (interval(*pair, units - 1) for pair in zip(measures[0], errors, strict=True))
        return Ranks(autoc, qini, curve)


def _measures(rows: np.ndarray, weight: np.ndarray, score: np.ndarray) -> np.ndarray:
    """[samples, AUTOC, Qini and the gain curve] from [samples, bins] sums, the highest effects first.

    Tied rows share their bin's score and weight evenly, which gives the sums over them in closed form.
    """
    total = weight.sum(1, keepdims=True).clip(min=np.finfo(float).tiny)
    share, score = weight / total, score / total
    lead = score - share * score.sum(1, keepdims=True)  # centred, so that TOC is lead so far / share so far
    share_before, lead_before = share.cumsum(1) - share, lead.cumsum(1) - lead

    filled = share > 0
    step = np.where(filled, share, 1) / rows.clip(min=1)  # one row's share
    first = share_before / step + 1
    harmonic = digamma(first + rows) - digamma(first)  # sum of step / share so far
    slope = lead / np.where(filled, share, 1)
    autoc = (filled * (lead + (lead_before - slope * share_before) * harmonic)).sum(1)
    qini = (share * lead_before + lead * (share + step) / 2).sum(1)
    curve = [
        np.interp(CURVE_SHARES, np.append(x, 1), np.append(y, 0))
        for x, y in zip(share_before, lead_before, strict=True)
    ]
    return np.column_stack([autoc, qini, curve])
