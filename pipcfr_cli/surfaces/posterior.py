"""Shrinkage: the posterior of a linear model's coefficients under spike-and-slab priors learned by family."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pipcfr_cli.surfaces.terms import FREE, Family

SLABS = 6
DENSE_DOUBT = 2.0  # a dense family must fit this many more parameters' worth than chance would
DAMPING = 0.7
TINY = 1e-9
LONE = 0.15  # the real terms to expect of a family whose tier has shown none, where 1 is usual


@dataclass
class Posterior:
    """Each tensor has a leading axis of problems, solved side by side."""

    mean: Tensor
    covariance: Tensor
    kept: Tensor  # the share of each coefficient's own estimate that shrinkage keeps
    included: Tensor  # the chance that a coefficient is in the slab
    prior: Tensor  # the Gaussian variances that stand in for the priors, in squared standard errors


def shrink(
    precision: Tensor,
    score: Tensor,
    families: Sequence[Family],
    rows: float,
    inflation: Tensor,
    start: Tensor,
    iterations: int,
) -> Posterior:
    """Solve the likelihood exp(score·b - b·precision·b / 2), given as [problems, p, p] and [problems, p].

    Each coefficient in turn is judged by its estimate with all the others fitted but no prior of its own, and is
    given the Gaussian prior that shrinks this estimate as its family's mixture would. `inflation` says by how much
    the likelihood understates each estimate's variance. `start` is the first guess at `Posterior.prior`; 0 leaves a
    coefficient out.
    """
    unit = precision.diagonal(dim1=1, dim2=2).clamp_min(TINY).rsqrt()
    gram, score = precision * unit[:, :, None] * unit[:, None], score * unit
    distinct = {family.name: family for family in families}
    member = torch.tensor([[family.name == name for name in distinct] for family in families], dtype=gram.dtype)
    tier = torch.tensor([family.tier for family in families])
    kin = ((tier[:, None] == tier) & ~torch.eye(len(tier), dtype=torch.bool)).to(gram.dtype)
    free = torch.tensor([family == FREE for family in families])
    candidates = torch.tensor([family.candidates for family in families], dtype=gram.dtype)
    widest = max(rows, 100.0)  # one coefficient that explains as much as all the noise
    widest = max(widest, float(score.square().max()))
    slabs = torch.logspace(math.log10(max(9.0, rows / 3000)), math.log10(widest), SLABS, dtype=gram.dtype)
    slabs = torch.cat([slabs.new_zeros(1), slabs])

    allowed = start > 0
    prior = torch.where(free, 1e3 * widest, start).expand_as(score)
    belief = score.new_zeros(*score.shape, SLABS + 1)
    dense = torch.tensor([3.0 * family.dense for family in distinct.values()], dtype=gram.dtype).expand(len(score), -1)
    typical = torch.where(member.T > 0, prior[:, None], torch.nan).nanmedian(2).values
    dense = torch.where(dense > 0, typical.clamp_min(3.0), 0)
    pace, last_move = torch.full_like(score, DAMPING), torch.zeros_like(score)
    for iteration in range(iterations + 1):
        prior = torch.where(allowed, prior, TINY)
        root = prior.sqrt()
        system = gram * (root[:, :, None] * root[:, None])
        system.diagonal(dim1=1, dim2=2).mul_(1 + 1e-6).add_(1)
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(system))
        mean = root * (inverse @ (root * score)[..., None])[..., 0]
        left = inverse.diagonal(dim1=1, dim2=2)
        kept = (1 - left).clamp_min(1e-14)
        variance, estimate = prior * left / kept, mean / kept

        signal = (dense @ member.T)[..., None] + slabs
        total = signal + (variance * inflation)[..., None]
        found = belief[..., 1:]
        hope = torch.where(tier < 0, 1.0, 1 - (1 - LONE) * (-(found.sum(2) @ kin)).exp() if iteration else 1.0)
        expected = member @ (member.T @ found) - found + hope[..., None] / SLABS
        chance = expected / torch.maximum(candidates, 1.25 * expected.sum(2))[..., None]
        chance = torch.cat([1 - chance.sum(2, keepdim=True), chance], 2)
        belief = (chance.log() - (total.log() + estimate.square()[..., None] / total) / 2).softmax(2)
        shares = signal / total
        spiked = belief[..., 0] * shares[..., 0]
        energy, fitted = (spiked * shares[..., 0] * estimate.square()) @ member, spiked @ member
        dense = energy / (fitted + DENSE_DOUBT)
        share = (belief * shares).sum(2)
        wanted = (variance * share / (1 - share).clamp_min(1e-12)).clamp(1e-6, 1e3 * widest)
        wanted = torch.where(free, prior, wanted)
        if iteration == iterations or (iteration > 4 and ((share - kept) * ~free * allowed).abs().max() < 0.01):
            break
        move = (wanted / prior).log()
        pace = torch.where(move * last_move < 0, pace / 2, (1.2 * pace).clamp_max(DAMPING))
        prior, last_move = prior * (pace * move.clamp(-3, 5)).exp(), move
    scale = root * unit
    return Posterior(mean * unit, inverse * (scale[:, :, None] * scale[:, None]), kept, 1 - belief[..., 0], prior)
