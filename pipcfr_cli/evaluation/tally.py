"""Intervals in bounded memory: rows are summed by cluster, and each cluster is left out in turn (the jackknife)."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from pipcfr_cli.encoding.encoded import CLUSTERS
from pipcfr_cli.evaluation.result import Interval
from pipcfr_cli.rows import Team

Means = dict[str, np.ndarray]

BORROWED_FREEDOM = 30
NORMAL = 1.95996
STUDENT_975 = {math.inf: NORMAL, 30: 2.0423, 10: 2.2281, 5: 2.5706, 3: 3.1824, 2: 4.3027, 1.5: 6.0167, 1: 12.7062}


class Doubts(NamedTuple):
    """What the rows' own spread may hide of a statistic's variance."""

    added: float = 0.0  # for extrapolation and misfit
    borrowed: float = 0.0  # the variance, were the rows of a small arm as noisy as all the rows


NO_DOUBTS = Doubts()


def interval(estimate: float, error: float, freedom: float, skewness: float = 0.0, added: float = 0.0) -> Interval:
    """The 95% interval by Student's t, whose logarithm is nearly straight in 1 / degrees of freedom.

    On the side of a long tail it reaches at least as far as the Cornish-Fisher expansion asks, and on the other
    it falls back towards the normal interval. `added` is a variance.
    """
    quantile = math.exp(np.interp(1 / freedom, [1 / key for key in STUDENT_975], np.log(list(STUDENT_975.values()))))
    correction = skewness * (2 * NORMAL**2 + 1) / 6
    quantiles = (max(quantile + min(tilt, 0), NORMAL + max(tilt, 0)) for tilt in (-correction, correction))
    below, above = (math.hypot(each * error, NORMAL * math.sqrt(added)) for each in quantiles)
    return Interval(estimate=estimate, low=estimate - below, high=estimate + above)


def pooled(sums: np.ndarray, team: Team) -> np.ndarray:
    """The sum over all processes."""
    return team.sum(torch.from_numpy(sums).to(team.device)).cpu().numpy()


class Tally:
    """Sums of named quantities by group and cluster."""

    def __init__(self, groups: int = 1) -> None:
        self.groups = groups
        self._sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(groups * CLUSTERS))

    def add(self, cluster: np.ndarray, group: np.ndarray | int = 0, /, **quantities: np.ndarray) -> None:
        """Each quantity is [rows]. `weight` must be among them, for `mean` divides by it."""
        cell = group * CLUSTERS + cluster
        for name, values in quantities.items():
            np.add.at(self._sums[name], cell, values.astype(np.float64, copy=False))

    def pool(self, team: Team) -> None:
        names = max(team.gather(list(self._sums)), key=len)  # a process with no rows has seen none
        self._sums = {name: pooled(self._sums[name], team) for name in names}

    def _by_cluster(self, name: str, group: int | None = None) -> np.ndarray:
        """[CLUSTERS] sums of one group, or of all."""
        sums = self._sums[name].reshape(self.groups, CLUSTERS)
        return sums.sum(0) if group is None else sums[group]

    def total(self, name: str, group: int | None = None) -> float:
        return float(self._by_cluster(name, group).sum())

    def clusters(self, name: str) -> int:
        """How many have some of this quantity."""
        return int(np.count_nonzero(self._by_cluster(name)))

    def mean(self, name: str, group: int | None = None, doubts: Doubts = NO_DOUBTS) -> Interval | None:
        return self.jackknife(lambda means: means[name], group, doubts)

    def jackknife(
        self, statistic: Callable[[Means], np.ndarray], group: int | None = None, doubts: Doubts = NO_DOUBTS
    ) -> Interval | None:
        """The interval for a smooth function of the quantities' means; None where the clusters do not allow one."""
        present = self._by_cluster("weight", group) > 0
        clusters = int(present.sum())
        if clusters < 2:
            return None
        sums = {name: self._by_cluster(name, group)[present] for name in self._sums}
        totals = {name: values.sum() - np.append(0, values) for name, values in sums.items()}  # first, of all clusters
        with np.errstate(all="ignore"):
            values = statistic({name: total / totals["weight"] for name, total in totals.items()})
        if not np.isfinite(values).all():
            return None
        influence = values[1:].mean() - values[1:]
        squares = influence**2
        spread = squares.sum()
        # Satterthwaite: where a few clusters carry the variance, as with a rare arm or outcome, it is itself uncertain.
        unevenness = ((squares / spread) ** 2).sum() - 1 / clusters if spread else 0
        freedom = 1 / max(unevenness / 2, 1 / (clusters - 1))
        skewness = ((influence / math.sqrt(spread)) ** 3).sum() if spread else 0
        own = spread * (1 - 1 / clusters)
        found = interval(float(values[0]), math.sqrt(own), freedom, skewness, doubts.added)
        # A small arm that happens to miss the long tail looks both lower and steadier than it is.
        shrunk = (freedom * own + BORROWED_FREEDOM * doubts.borrowed) / (freedom + BORROWED_FREEDOM)
        return found.spanning(interval(found.estimate, math.sqrt(shrunk), math.inf, added=doubts.added))
