"""The priors of a surface's coefficients: for each family, a spike and slabs whose weights are learned from it."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from pipcfr_cli.regression.sparse.terms import Family

SLABS = 6  # on a grid of widths, as in adaptive shrinkage (Stephens, 2017)
DENSE_PENALTY = 2.0  # a dense family must fit this many more parameters' worth than noise would
LEAST_DENSE = 3.0  # the variance at which a dense family's spike starts, so that one that has collapsed can come back
LONE = 0.15  # the real terms to expect of a family whose tier has shown none, where 1 is usual
MOST_PROBABILITY = 0.8  # the spike is never ruled out


class Mixtures:
    """Tensors are [problems, coefficients, ...], and variances are in squared standard errors.

    The spike is at 0, except in a dense family, where it is a Gaussian of learned width.
    """

    def __init__(self, families: Sequence[Family], narrowest: float, widest: float, start: Tensor) -> None:
        dense = {family.name: family.dense for family in families}
        self._member = torch.tensor([[family.name == name for name in dense] for family in families]).double()
        self._tier = torch.tensor([family.tier for family in families])
        self._same_tier = (self._tier[:, None] == self._tier).fill_diagonal_(False).double()
        self._candidates = torch.tensor([family.candidates for family in families], dtype=torch.float64)
        self._least = torch.tensor([family.least for family in families], dtype=torch.float64)
        slabs = torch.logspace(math.log10(narrowest), math.log10(widest), SLABS, dtype=torch.float64)
        self._variances = torch.cat([slabs.new_zeros(1), slabs])
        typical = torch.where(self._member.T > 0, start[:, None], torch.nan).nanmedian(2).values
        self._spikes = typical.clamp_min(LEAST_DENSE) * torch.tensor(list(dense.values()))  # [problems, families]
        self._in_slabs = start.new_zeros(*start.shape, SLABS)
        self._expected_terms = torch.ones_like(start)

    @property
    def included(self) -> Tensor:
        """The probability that each coefficient is in a slab."""
        return self._in_slabs.sum(2)

    def shares(self, estimate: Tensor, variance: Tensor) -> Tensor:
        """The share of each estimate that its posterior mean keeps. The mixtures then learn from the estimates."""
        prior = (self._spikes @ self._member.T)[..., None] + self._variances
        total = prior + variance[..., None]
        log_likelihood = -(total.log() + estimate.square()[..., None] / total) / 2
        posterior = (self._prior_probabilities().log() + log_likelihood).softmax(2)
        shares = prior / total

        self._in_slabs, spiked = posterior[..., 1:], posterior[..., 0] * shares[..., 0]
        energy = (spiked * shares[..., 0] * estimate.square()) @ self._member
        self._spikes = energy / (spiked @ self._member + DENSE_PENALTY)  # MacKay's update
        none_in_tier = (-self.included @ self._same_tier).exp()
        self._expected_terms = torch.where(self._tier < 0, 1.0, 1 - (1 - LONE) * none_in_tier)
        return self._least + (1 - self._least) * (posterior * shares).sum(2)

    def _prior_probabilities(self) -> Tensor:
        """Of the spike and of each slab. A coefficient's own estimate is left out."""
        others = self._member @ (self._member.T @ self._in_slabs) - self._in_slabs
        expected = others + self._expected_terms[..., None] / SLABS
        slabs = expected / torch.maximum(self._candidates, expected.sum(2) / MOST_PROBABILITY)[..., None]
        return torch.cat([1 - slabs.sum(2, keepdim=True), slabs], 2)
