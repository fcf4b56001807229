"""Learning a surface: Gauss-Newton steps under shrinkage, with terms grown and pruned between them."""

import math
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from pipcfr_cli.engine import Job, stage
from pipcfr_cli.engine.transfers import uploaded
from pipcfr_cli.regression.sparse.dictionary import Dictionary
from pipcfr_cli.regression.sparse.likelihood import Likelihood, Sums
from pipcfr_cli.regression.sparse.posterior import FIRST_PRIOR, Link, Posterior, Problem, shrink_with_link
from pipcfr_cli.regression.sparse.surface import Surface, logit
from pipcfr_cli.regression.sparse.terms import Basis, Family, Term
from pipcfr_cli.regression.sparse.uncertainty import with_uncertainty
from pipcfr_cli.regression.task import Task

ROUNDS = 6  # of growth, at most
SETTLED = 5.0  # a step that moves the fit by less chi-square than this is the last
FEW_ROWS = 2000  # below this, further steps cost nothing
NOISE_FLOOR = 1e-5  # of the target's variance
LEAST_PRIOR = 0.3  # at which a solve starts, so that a term that was shrunk away can come back
REACH = 0.5  # how far the link may move in a step, as a share of its scale
UNEVEN = 0.6  # in the log of a row's variance
ROWS_FOR_LINK = 700  # that carry the noise; in customers' spending, often only some dozens do
SURE = 0.9  # the inclusion probability from which a searched term stays in the folds' fits
PRUNED_DENSE, PRUNED = 0.01, 0.05  # a term that keeps less of its estimate is dropped
CLEARLY_BETTER = 10.0  # in chi-square


@dataclass(frozen=True)
class Iterate:
    """A surface in the making."""

    families: dict[Term, Family]
    coefficients: dict[Term, float]
    link: Tensor
    noise: float
    priors: dict[Term, float] = field(default_factory=dict)
    kept: dict[Term, float] = field(default_factory=dict)  # the share of its own estimate that shrinkage leaves
    strength: dict[Term, float] = field(default_factory=dict)  # chi-square
    moved: float = math.inf  # by the last step, in chi-square
    reach: float = REACH
    deviances: tuple[float, float] = (math.inf, math.inf)  # before the last step, and what that step promised

    def having(self, families: dict[Term, Family]) -> Iterate:
        return replace(self, families=families)


class Learner:
    def __init__(self, task: Task) -> None:
        self.task, self.likelihood = task, Likelihood(task)
        self.arms, self.device = self.likelihood.arms, self.likelihood.team.device
        self.dictionary = Dictionary(task, self.arms, self.likelihood.slots)
        self.patience = 5 if task.stream.sample_rows < FEW_ROWS else 1

    def learn(self) -> Surface:
        seeds = self.dictionary.seeds
        first = {term: family for term, family in seeds.items() if term not in self.dictionary.last}
        iterate, moved = self.with_new_noise(self.start(first))
        if moved > UNEVEN and self.task.noise is not None:
            # The noisiest rows decided that fit, and a link needs many of them to check it.
            checked = self.likelihood.noisy_rows(self.surface(iterate)) > ROWS_FOR_LINK
            iterate, _ = self.with_new_noise(self.start(first, reach=REACH * checked))
        for round_ in range(ROUNDS):
            iterate = self.pruned(self.with_new_noise(iterate)[0] if round_ % 2 else iterate)
            residuals = self.likelihood.residuals(self.surface(iterate), iterate.noise)
            strength = {term: iterate.strength[term] for term in iterate.families}
            iterate = self.step(iterate.having(iterate.families | self.dictionary.grow(strength, residuals)))
            if iterate.moved < SETTLED:
                break
            iterate = self.settled(self.pruned(iterate), self.patience - 1)
        return self.finish(self.settled(iterate.having(self.pruned(iterate).families | seeds), self.task.logistic * 2))

    def with_new_noise(self, iterate: Iterate) -> tuple[Iterate, float]:
        change, moved = self.likelihood.refit_noise(self.surface(iterate))
        return replace(iterate, noise=iterate.noise * change, deviances=(math.inf, math.inf)), moved

    def start(self, seeds: dict[Term, Family], reach: float = REACH) -> Iterate:
        """Fit the seeds; or, where it is clearly better, first let the arms differ only by their links."""
        likelihood, logistic = self.likelihood, self.task.logistic
        level = {next(iter(seeds)): logit(likelihood.level) if logistic else likelihood.level}
        noise = 1.0 if logistic else likelihood.variance
        blank = Iterate(seeds, level, torch.zeros(2 * self.arms).double(), noise, reach=reach)
        iterate = self.settled(blank, 1 + self.patience)
        if logistic or self.arms == 1 or not reach:
            return iterate
        shared = blank.having({term: family for term, family in seeds.items() if not (family.dense and term.slot)})
        shared = self.settled(shared, 3 * self.patience)
        gain = self.task.stream.sample_rows * math.log(iterate.noise / shared.noise)
        gain += sum(iterate.kept.values()) - sum(shared.kept.values())
        return self.settled(shared.having(seeds), self.patience) if gain > CLEARLY_BETTER else iterate

    def settled(self, iterate: Iterate, steps: int) -> Iterate:
        for _ in range(steps):
            if (iterate := self.step(iterate)).moved < SETTLED:
                break
        return iterate

    def pruned(self, iterate: Iterate) -> Iterate:
        def stays(term: Term, family: Family) -> bool:
            kept = iterate.kept[term]
            return kept > PRUNED_DENSE if family.dense else kept > PRUNED or term in self.dictionary.seeds

        families = {term: family for term, family in iterate.families.items() if stays(term, family)}
        return replace(iterate, families=families, coefficients={term: iterate.coefficients[term] for term in families})

    def surface(self, iterate: Iterate) -> Surface:
        basis, row = Basis.of([term.product for term in iterate.families], self.device)
        slots = self.likelihood.slots
        channel = uploaded([term.slot + slots * term.outside for term in iterate.families], self.device)
        numbers = [iterate.coefficients.get(term, 0.0) for term in iterate.families] + iterate.link.tolist()
        parameters, likelihood = uploaded([numbers], self.device), self.likelihood
        limits = uploaded([-torch.inf, torch.inf], self.device)[:, None, None].expand(2, self.arms, 1)
        return Surface(basis, row, channel, likelihood.codes, self.task.logistic, likelihood.level, parameters, limits)

    def step(self, iterate: Iterate) -> Iterate:
        surface = self.surface(iterate)
        sums = self.likelihood.sums(surface)
        before, promised = iterate.deviances
        if sums.deviance - promised > 0.5 * max(before - promised, 0) + 2 * iterate.noise:
            iterate = replace(iterate, reach=iterate.reach / 3)
        iterate, posterior = self.solve(iterate, sums)
        mean, parameters = posterior.mean[0], self.moved(surface, sums, posterior.mean, iterate)[0]
        change = mean - sums.parameters

        def by_term(values: Tensor) -> dict[Term, float]:
            return dict(zip(iterate.families, values.tolist(), strict=False))

        return replace(
            iterate,
            coefficients=by_term(parameters),
            link=parameters[len(iterate.families) :].double(),
            priors=by_term(posterior.prior[0]),
            kept=by_term(posterior.kept[0]),
            strength=by_term(mean.square() / posterior.covariance[0].diagonal().clamp_min(1e-300)),
            deviances=(sums.deviance, sums.deviance_at(mean)),
            moved=float(change @ sums.precision[0] @ change) / iterate.noise,
        )

    def moved(self, surface: Surface, sums: Sums, goals: Tensor, iterate: Iterate) -> Tensor:
        """Parameters for each of `goals`, as far towards them as the first can safely go."""
        now = sums.parameters.float()
        changes = goals.float() - now
        if self.task.logistic or iterate.link.any() or goals[0, len(surface.row) :].any():  # else the step is exact
            changes *= self.likelihood.step_size(surface, uploaded(changes[0], self.device), iterate.noise)
        return now + changes

    def solve(self, iterate: Iterate, sums: Sums) -> tuple[Iterate, Posterior]:
        """The posterior, and the iterate with the noise that it leaves."""
        floor = max(NOISE_FLOOR * self.likelihood.variance, 0.02 * sums.deviance / sums.rows)
        start = torch.tensor([iterate.priors.get(term, FIRST_PRIOR) for term in iterate.families]).double()
        for iterations in (12,) if self.task.logistic else (1, 12):  # the first of two only finds the noise
            posterior = self.posterior(iterate, sums, start.clamp_min(LEAST_PRIOR), iterations)
            if not self.task.logistic:
                freedom = max(sums.rows - float(posterior.kept.sum()), 1.0)
                iterate = replace(iterate, noise=max(sums.deviance_at(posterior.mean[0]) / freedom, floor))
        return iterate, posterior

    def posterior(self, iterate: Iterate, sums: Sums, start: Tensor, iterations: int, folds: bool = False) -> Posterior:
        """From all rows, or from all but each fold."""
        precision, score = sums.precision.sum(0, keepdim=True), sums.score.sum(0, keepdim=True)
        if folds:
            precision, score = precision - sums.precision, score - sums.score
        problem = Problem(precision / iterate.noise, score / iterate.noise, sums.inflation, sums.rows)
        box_cox = 1 / max(sums.inside_size, 0.15 * self.likelihood.variance**0.5)
        scale = torch.tensor([box_cox] * (self.arms + 1) + [3.0] * (self.arms - 1)).double()
        link = Link(iterate.link, scale, iterate.reach)
        return shrink_with_link(problem, list(iterate.families.values()), link, start, iterations)

    def finish(self, iterate: Iterate) -> Surface:
        """One more step, on as many rows as can matter, and on all but each fold of them."""
        surface, likelihood, stream = self.surface(iterate), self.likelihood, self.task.stream
        sums = likelihood.sums(surface, by_fold=True, rows=stream.enough_rows * self.task.on_all_rows)
        iterate, posterior = self.solve(iterate, sums)

        # A term of the effect that was picked with a fold's help is left out of the folds' fits unless it is sure.
        picked = torch.tensor([term.slot > 0 and term not in self.dictionary.seeds for term in iterate.families])
        start = torch.where(picked & (posterior.included[0] < SURE), 0, posterior.prior[0].clamp_min(LEAST_PRIOR))
        folds = self.posterior(iterate, sums, start, iterations=6, folds=True)

        parameters = self.moved(surface, sums, torch.cat([posterior.mean, folds.mean]), iterate)
        surface = replace(surface, parameters=uploaded(parameters, self.device))
        surface = surface.limited(likelihood.seen(surface))
        surface = with_uncertainty(surface, posterior.covariance[0], sums, stream)
        chi_square = parameters.square().amax(0) * sums.precision.sum(0).diagonal() / iterate.noise
        return surface.only(chi_square[: len(iterate.families)] > 1e-3)


def learn(job: Job, name: str, task: Task) -> Surface:
    return stage(job, name, Surface, lambda: Learner(task).learn())
