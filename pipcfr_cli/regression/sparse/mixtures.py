"""The priors of a surface's coefficients: for each family, a spike and slabs whose weights are learned from it."""

from collections.abc import Sequence

import numpy as np
from numpy import ndarray

from pipcfr_cli.regression.sparse.terms import Family

SLABS = 6  # on a grid of widths, as in adaptive shrinkage (Stephens, 2017)
DENSE_PENALTY = 2.0  # a dense family must fit this many more parameters' worth than noise would
LEAST_DENSE = 3.0  # the variance at which a dense family's spike starts, so that one that has collapsed can come back
LONE = 0.15  # the real terms to expect of a family whose tier has shown none, where 1 is usual
MOST_PROBABILITY = 0.8  # the spike is never ruled out


class Mixtures:
    """Arrays are [problems, coefficients], some after an axis of widths, and variances are in squared standard errors.

    The spike is at 0, except in a dense family, where it is a Gaussian of learned width.
    """

    def __init__(self, families: Sequence[Family], narrowest: float, widest: float, start: ndarray) -> None:
        names, self._candidates, dense, tier, self._least = map(np.array, zip(*families, strict=True))
        self._member, self._tier_member, self._in_tier = membership(names), membership(tier), tier >= 0
        self._variances = np.append(0, narrowest * (widest / narrowest) ** np.linspace(0, 1, SLABS))[:, None, None]
        self._spikes = np.zeros_like(start)
        for name in set(names[dense]):
            own = np.sort(start[:, names == name])
            self._spikes[:, names == name] = own[:, (own.shape[1] - 1) // 2, None].clip(LEAST_DENSE)
        self._in_slabs = np.zeros((SLABS, *start.shape))
        self._expected_terms = np.ones_like(start)
        self.included = np.zeros_like(start)  # the probability that each coefficient is in a slab

    def shares(self, estimate: ndarray, variance: ndarray) -> ndarray:
        """The share of each estimate that its posterior mean keeps. The mixtures then learn from the estimates."""
        prior, squares = self._spikes + self._variances, estimate**2
        total = prior + variance
        misfit = squares / total
        posterior = self._prior_probabilities() * np.exp((misfit.min(0) - misfit) / 2) / np.sqrt(total)
        posterior /= posterior.sum(0)
        shares = prior / total

        self._in_slabs, spiked = posterior[1:], posterior[0] * shares[0]
        self.included = self._in_slabs.sum(0)
        energy, fitted = shared_sum(spiked * shares[0] * squares, self._member), shared_sum(spiked, self._member)
        self._spikes = energy / (fitted + DENSE_PENALTY)  # MacKay's update
        none_in_tier = np.exp(self.included - shared_sum(self.included, self._tier_member))
        self._expected_terms = 1 - (1 - LONE) * none_in_tier * self._in_tier
        return self._least + (1 - self._least) * (posterior * shares).sum(0)

    def _prior_probabilities(self) -> ndarray:
        """Of the spike and of each slab. A coefficient's own estimate is left out."""
        expected = shared_sum(self._in_slabs, self._member) - self._in_slabs + self._expected_terms / SLABS
        slabs = expected / np.maximum(self._candidates, expected.sum(0) / MOST_PROBABILITY)
        return np.concatenate([1 - slabs.sum(0, keepdims=True), slabs])


def membership(labels: ndarray) -> ndarray:
    """[coefficients, distinct labels]"""
    return (labels[:, None] == np.unique(labels)).astype(float)


def shared_sum(values: ndarray, member: ndarray) -> ndarray:
    """For each coefficient, the sum of `values` over all with its label."""
    return values @ member @ member.T
