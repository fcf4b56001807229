"""Intervals in bounded memory: rows are summed by cluster, and each cluster is left out in turn (the jackknife)."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from pipcfr_cli.encoding.rows import CLUSTERS
from pipcfr_cli.stats.results import NORMAL_975, Interval

Means = dict[str, np.ndarray]
Gather = Callable[[Any], list[Any]]  # gives every process's value

BORROWED_FREEDOM = 30  # the degrees of freedom that the whole table's noise counts for in a small arm


class Allowance(NamedTuple):
    """What the rows' own spread may hide of a statistic's variance."""

    added: float = 0.0  # for extrapolation and the models' bias
    borrowed: float = 0.0  # the variance, were the rows of a small arm as noisy as all the rows


NO_ALLOWANCE = Allowance()


def interval(estimate: float, error: float, freedom: float, skewness: float = 0.0, added: float = 0.0) -> Interval:
    """The 95% interval by Student's t.

    On the side of a long tail it reaches at least as far as the Cornish-Fisher expansion asks, and on the other
    it falls back towards the normal interval. `added` is a variance.
    """
    quantile = float(stdtrit(freedom, 0.975))
    correction = skewness * (2 * NORMAL_975**2 + 1) / 6
    quantiles = (max(quantile + min(tilt, 0), NORMAL_975 + max(tilt, 0)) for tilt in (-correction, correction))
    below, above = (math.hypot(each * error, NORMAL_975 * math.sqrt(added)) for each in quantiles)
    return Interval(estimate=estimate, low=estimate - below, high=estimate + above)


class Tally:
    """Sums of named quantities by group and cluster."""

    def __init__(self, groups: int = 1) -> None:
        self.groups = groups
        self._sums: defaultdict[str, np.ndarray] = defaultdict(lambda: np.zeros(groups * CLUSTERS))

    def add(self, cluster: np.ndarray, group: np.ndarray | int = 0, /, **quantities: np.ndarray) -> None:
        """Each quantity is [rows]. `weight` must be among them, for `mean` divides by it."""
        cell = group * CLUSTERS + cluster
        for name, values in quantities.items():
            np.add.at(self._sums[name], cell, values.astype(np.float64, copy=False))

    def pool(self, gather: Gather) -> None:
        shares, self._sums = gather(dict(self._sums)), defaultdict(self._sums.default_factory)
        for name, sums in (item for share in shares for item in share.items()):
            self._sums[name] += sums

    def _by_cluster(self, name: str, group: int | None = None) -> np.ndarray:
        """[CLUSTERS] sums of one group, or of all."""
        sums = self._sums[name].reshape(self.groups, CLUSTERS)
        return sums.sum(0) if group is None else sums[group]

    def total(self, name: str, group: int | None = None) -> float:
        return float(self._by_cluster(name, group).sum())

    def clusters(self, name: str) -> int:
        """How many have some of this quantity."""
        return int(np.count_nonzero(self._by_cluster(name)))

    def mean(self, name: str, group: int | None = None, allowance: Allowance = NO_ALLOWANCE) -> Interval | None:
        return self.jackknife(lambda means: means[name], group, allowance)

    def ratio(self, top: str, bottom: str, limit: float, added: float = 0.0) -> Interval:
        """The θ at which the score top - θ * bottom has mean 0, and all that it does not rule out (Fieller, 1954).

        Where the bottom may be 0 that is unbounded, so all is held within `limit`. `added` is a variance of the top.
        """
        a, b, both = self.mean(top), self.mean(bottom), self.jackknife(lambda mean: mean[top] + mean[bottom])
        if not (a and b and both and b.estimate):
            return Interval(estimate=0, low=-limit, high=limit)
        covariance, z = (both.variance - a.variance - b.variance) / 2, NORMAL_975**2
        square, cross = b.estimate**2 - z * b.variance, a.estimate * b.estimate - z * covariance
        reach = math.sqrt(max(cross**2 - square * (a.estimate**2 - z * (a.variance + added)), 0))
        ends = [(cross - reach) / square, (cross + reach) / square] if square > 0 else [-limit, limit]
        low, _, high = np.sort([a.estimate / b.estimate, *ends]).clip(-limit, limit)
        return Interval(estimate=np.clip(a.estimate / b.estimate, low, high), low=low, high=high)

    def jackknife(
        self, statistic: Callable[[Means], np.ndarray], group: int | None = None, allowance: Allowance = NO_ALLOWANCE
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
        found = interval(float(values[0]), math.sqrt(own), freedom, skewness, allowance.added)
        # A small arm that happens to miss the long tail looks both lower and steadier than it is.
        shrunk = (freedom * own + BORROWED_FREEDOM * allowance.borrowed) / (freedom + BORROWED_FREEDOM)
        return found.spanning(interval(found.estimate, math.sqrt(shrunk), math.inf, added=allowance.added))
