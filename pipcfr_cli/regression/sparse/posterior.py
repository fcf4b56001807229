"""Shrinkage: the posterior of a surface's parameters, from the sums of a pass. All of it is float64, on the CPU."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from pipcfr_cli.regression.inputs import EPS
from pipcfr_cli.regression.sparse.mixtures import Mixtures
from pipcfr_cli.regression.sparse.terms import FREE, Family

FIRST_PRIOR = 30.0  # in squared standard errors
PACE, TOLERANCE = 0.7, 0.01  # the damping of the priors' updates; the change in shrinkage that ends them
TINY = 1e-9  # the prior variance of a term that is left out
NARROWEST, LEAST_SHARE = 9.0, 3000  # a slab is three standard errors wide, and explains 1 / 3000 of the noise
LEAST_KEPT = 0.1  # of its estimate: a link parameter that keeps less is 0, which makes scoring faster
STIFFNESS = 0.005  # holds a link parameter still where the terms could do its work just as well


@dataclass(frozen=True)
class Problem:
    """The likelihoods exp(score·b - b·precision·b / 2) of several problems, to be solved side by side."""

    precision: Tensor  # [problems, p, p]
    score: Tensor  # [problems, p]
    inflation: Tensor  # [p] by how much the likelihood understates each estimate's variance
    rows: float


@dataclass(frozen=True)
class Posterior:
    """Each tensor has a leading axis of problems."""

    mean: Tensor
    covariance: Tensor
    kept: Tensor  # the share of each coefficient's own estimate that shrinkage keeps
    included: Tensor  # the probability that a coefficient is in a slab
    prior: Tensor  # the Gaussian variances that stand in for the priors, in squared standard errors


@dataclass(frozen=True)
class Link:
    """A surface's Box-Cox parameters and proportional effects."""

    now: Tensor
    scale: Tensor  # the size at which each changes the link greatly
    reach: float  # how far they may move, as a share of that


def shrink(problem: Problem, families: Sequence[Family], start: Tensor, iterations: int) -> Posterior:
    """Each coefficient is judged by its estimate with all the others fitted but no prior of its own, and is given the
    Gaussian prior that shrinks this estimate as its family's mixture would; then the whole is solved again, much as
    in expectation propagation (Minka, 2001).

    `start` is the first guess at `Posterior.prior`; 0 leaves a coefficient out.
    """
    unit = problem.precision.diagonal(dim1=1, dim2=2).clamp_min(TINY).rsqrt()
    gram, score = problem.precision * unit[:, :, None] * unit[:, None], problem.score * unit
    widest = max(problem.rows, 100.0, float(score.square().max()))  # one term that explains as much as all the noise
    flat, free = 1e3 * widest, torch.tensor([family == FREE for family in families])
    prior, learned = torch.where(free, flat, start).expand_as(score), ~free & (start > 0)
    mixtures = Mixtures(families, max(NARROWEST, problem.rows / LEAST_SHARE), widest, prior)
    pace, last_move = torch.full_like(score, PACE), torch.zeros_like(score)
    for iteration in range(iterations + 1):
        prior = torch.where(start > 0, prior, TINY)
        root = prior.sqrt()
        system = gram * (root[:, :, None] * root[:, None])
        system.diagonal(dim1=1, dim2=2).mul_(1 + 1e-6).add_(1)
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(system))
        mean = root * (inverse @ (root * score)[..., None])[..., 0]
        lost = inverse.diagonal(dim1=1, dim2=2)
        kept = (1 - lost).clamp_min(1e-14)
        variance = prior * lost / kept
        share = mixtures.shares(mean / kept, variance * problem.inflation)
        if iteration == iterations or (iteration > 4 and ((share - kept) * learned).abs().max() < TOLERANCE):
            break
        wanted = (variance * share / (1 - share).clamp_min(EPS)).clamp(1e-6, flat)
        move = (wanted / prior).log() * learned
        # Terms that can stand in for each other swing together; a prior that turns back slows down.
        pace = torch.where(move * last_move < 0, pace / 2, (1.2 * pace).clamp_max(PACE))
        prior, last_move = prior * (pace * move.clamp(-3, 5)).exp(), move
    scale = root * unit
    return Posterior(mean * unit, inverse * (scale[:, :, None] * scale[:, None]), kept, mixtures.included, prior)


def shrink_with_link(problem: Problem, families: list[Family], link: Link, start: Tensor, iterations: int) -> Posterior:
    """The mean and covariance are of the terms and then the link; the rest is of the terms alone.

    Terms are judged with the link held still: made linear, it could stand in for the very terms that it acts on.
    Then the link moves, no further than its reach, and the terms follow.
    """
    terms, rest = slice(len(families)), slice(len(families), None)
    precision, score, arms = problem.precision, problem.score, len(link.now) // 2
    cross = precision[:, terms, rest]
    held = replace(problem, precision=precision[:, terms, terms], inflation=problem.inflation[terms])
    found = shrink(replace(held, score=score[:, terms] - cross @ link.now), families, start, iterations)

    if not link.reach:
        covariance = functional.pad(found.covariance, (0, 2 * arms, 0, 2 * arms))
        return replace(found, mean=torch.cat([found.mean, link.now.expand(len(score), -1)], 1), covariance=covariance)

    follow = found.covariance @ cross
    stiffness = STIFFNESS * precision[:, rest, rest].diagonal(dim1=1, dim2=2)
    own = precision[:, rest, rest] - cross.mT @ follow + (stiffness + link.scale.pow(-2)).diag_embed()
    gradient = score[:, rest] - (follow.mT @ score[:, terms, None])[..., 0] + stiffness * link.now
    kinds = [Family("common Box-Cox", 3)] + [Family("link", 10)] * (2 * arms - 1)
    first = torch.full_like(link.now, FIRST_PRIOR)
    moved = shrink(Problem(own, gradient, problem.inflation[rest], problem.rows), kinds, first, min(iterations, 6))

    used, step = moved.kept > LEAST_KEPT, link.reach * link.scale
    wanted = (moved.mean * used).clamp(link.now - step, link.now + step).clamp(-1.5 * link.scale, 1.5 * link.scale)
    uncertain = moved.covariance * used[:, None] * used[..., None]
    spill = follow @ uncertain
    blocks = [[found.covariance + spill @ follow.mT, -spill], [-spill.mT, uncertain]]
    mean = torch.cat([found.mean - (follow @ (wanted - link.now)[..., None])[..., 0], wanted], 1)
    return replace(found, mean=mean, covariance=torch.cat([torch.cat(row, 2) for row in blocks], 1))
