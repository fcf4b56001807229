"""Shrinkage: the posterior of a surface's parameters, from the sums of a pass. All of it is float64, on the CPU."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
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

    `start` is the first guess at `Posterior.prior`; 0 leaves a coefficient out. The loop is many tiny operations,
    which NumPy does several times as fast as torch.
    """
    unit = problem.precision.diagonal(dim1=1, dim2=2).clamp_min(TINY).rsqrt()
    gram, score = (problem.precision * unit[:, :, None] * unit[:, None]).numpy(), (problem.score * unit).numpy()
    widest = max(problem.rows, 100.0, float((score**2).max()))  # one term that explains as much as all the noise
    flat, free, used = 1e3 * widest, np.array([family == FREE for family in families]), start.numpy() > 0
    prior, learned = np.broadcast_to(np.where(free, flat, start.numpy()), score.shape), ~free & used
    mixtures = Mixtures(families, max(NARROWEST, problem.rows / LEAST_SHARE), widest, prior)
    pace, last_move, inflation = np.full_like(score, PACE), np.zeros_like(score), problem.inflation.numpy()
    for iteration in range(iterations + 1):
        prior = np.where(used, prior, TINY)
        covariance = posterior_covariance(gram, prior)
        mean, lost = np.einsum("kpq,kq->kp", covariance, score), covariance.diagonal(0, 1, 2) / prior
        kept = np.maximum(1 - lost, 1e-14)
        variance = prior * lost / kept
        share = mixtures.shares(mean / kept, variance * inflation)
        if iteration == iterations or (iteration > 4 and abs((share - kept) * learned).max() < TOLERANCE):
            break
        wanted = (variance * share / np.maximum(1 - share, EPS)).clip(1e-6, flat)
        move = np.log(wanted / prior) * learned
        # Terms that can stand in for each other swing together; a prior that turns back slows down.
        pace = np.where(move * last_move < 0, pace / 2, np.minimum(1.2 * pace, PACE))
        prior, last_move = prior * np.exp(pace * move.clip(-3, 5)), move
    found = Posterior(*map(torch.from_numpy, (mean, covariance, kept, mixtures.included, prior)))
    return replace(found, mean=found.mean * unit, covariance=found.covariance * unit[:, :, None] * unit[:, None])


def posterior_covariance(gram: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Solved by torch, so that the threads of two BLAS libraries do not compete."""
    system, diagonal = gram.copy(), np.arange(gram.shape[1])
    system[:, diagonal, diagonal] += 1e-6 * gram.diagonal(0, 1, 2) + (1 + 1e-6) / prior
    return torch.cholesky_inverse(torch.linalg.cholesky(torch.from_numpy(system))).numpy()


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
