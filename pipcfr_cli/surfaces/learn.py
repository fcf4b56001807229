"""Learning a surface: Gauss-Newton steps under shrinkage, with terms grown and pruned between them."""

import math
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from pipcfr_cli.surfaces.dictionary import Dictionary
from pipcfr_cli.surfaces.likelihood import Likelihood, Sums
from pipcfr_cli.surfaces.posterior import FIRST_PRIOR, Link, Posterior, Problem, shrink_with_link
from pipcfr_cli.surfaces.surface import Surface, logit
from pipcfr_cli.surfaces.task import Task
from pipcfr_cli.surfaces.terms import Basis, Family, Term
from pipcfr_cli.surfaces.uncertainty import with_uncertainty
from pipcfr_cli.training.job import Job
from pipcfr_cli.training.stages import stage

ROUNDS = 6
SETTLED = 5.0  # a step that moves the fit by less chi-square than this is the last
FEW_ROWS = 2000  # below this, further steps cost nothing
NOISE_FLOOR = 1e-5  # of the target's variance
LEAST_PRIOR = 0.3  # at which a solve starts, so that a term that was shrunk away can come back
REACH = 0.5  # how far the link may move in a step, as a share of its scale
UNEVEN = 0.6  # in the log of a row's variance
SURE = 0.9  # a chance of being real


@dataclass(frozen=True)
class Draft:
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
    misfits: tuple[float, float] = (math.inf, math.inf)  # before the last step, and what that step promised

    def having(self, families: dict[Term, Family]) -> "Draft":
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
        draft, moved = self.with_new_noise(self.start(first))
        if moved > UNEVEN and self.task.noise is not None:
            # A few loud rows decided that fit. Nor could they check a link, which would act most on them.
            draft, _ = self.with_new_noise(self.start(first, reach=0))
        for round_ in range(ROUNDS):
            draft = self.pruned(self.with_new_noise(draft)[0] if round_ % 2 else draft)
            leftovers = self.likelihood.leftovers(self.surface(draft), draft.noise)
            strength = {term: draft.strength[term] for term in draft.families}
            draft = self.step(draft.having(draft.families | self.dictionary.grow(strength, leftovers)))
            if draft.moved < SETTLED:
                break
            draft = self.settled(self.pruned(draft), self.patience - 1)
        return self.finish(self.settled(draft.having(self.pruned(draft).families | seeds), self.task.logistic * 2))

    def with_new_noise(self, draft: Draft) -> tuple[Draft, float]:
        change, moved = self.likelihood.refit_noise(self.surface(draft))
        return replace(draft, noise=draft.noise * change, misfits=(math.inf, math.inf)), moved

    def start(self, seeds: dict[Term, Family], reach: float = REACH) -> Draft:
        """Fit the seeds; or, where it is clearly better, first let the arms differ only by their links."""
        likelihood, logistic = self.likelihood, self.task.logistic
        level = {next(iter(seeds)): logit(likelihood.level) if logistic else likelihood.level}
        blank = Draft(
            seeds, level, torch.zeros(2 * self.arms).double(), 1.0 if logistic else likelihood.variance, reach=reach
        )
        draft = self.settled(blank, 1 + self.patience)
        if logistic or self.arms == 1 or not reach:
            return draft
        shared = blank.having({term: family for term, family in seeds.items() if not (family.dense and term.slot)})
        shared = self.settled(shared, 3 * self.patience)
        gain = self.task.stream.sample_rows * math.log(draft.noise / shared.noise)
        gain += sum(draft.kept.values()) - sum(shared.kept.values())
        return self.settled(shared.having(seeds), self.patience) if gain > 10 else draft

    def settled(self, draft: Draft, steps: int) -> Draft:
        for _ in range(steps):
            if (draft := self.step(draft)).moved < SETTLED:
                break
        return draft

    def pruned(self, draft: Draft) -> Draft:
        def stays(term: Term, family: Family) -> bool:
            return draft.kept[term] > 0.01 if family.dense else draft.kept[term] > 0.05 or term in self.dictionary.seeds

        families = {term: family for term, family in draft.families.items() if stays(term, family)}
        return replace(draft, families=families, coefficients={term: draft.coefficients[term] for term in families})

    def surface(self, draft: Draft) -> Surface:
        basis, row = Basis.of([term.product for term in draft.families], self.device)
        slots = self.likelihood.slots
        channel = torch.tensor([term.slot + slots * term.outside for term in draft.families], device=self.device)
        numbers = [draft.coefficients.get(term, 0.0) for term in draft.families] + draft.link.tolist()
        parameters, likelihood = torch.tensor([numbers], device=self.device), self.likelihood
        limits = torch.tensor([-torch.inf, torch.inf], device=self.device)[:, None, None].expand(2, self.arms, 1)
        return Surface(basis, row, channel, likelihood.codes, self.task.logistic, likelihood.level, parameters, limits)

    def step(self, draft: Draft) -> Draft:
        surface = self.surface(draft)
        sums = self.likelihood.sums(surface, self.likelihood.sample)
        before, promised = draft.misfits
        if sums.misfit - promised > 0.5 * max(before - promised, 0) + 2 * draft.noise:
            draft = replace(draft, reach=draft.reach / 3)
        draft, posterior = self.solve(draft, sums)
        mean, parameters = posterior.mean[0], self.moved(surface, posterior.mean, draft.noise).parameters[0]
        change = mean - sums.parameters

        def by_term(values: Tensor) -> dict[Term, float]:
            return dict(zip(draft.families, values.tolist(), strict=False))

        return replace(
            draft,
            coefficients=by_term(parameters),
            link=parameters[len(draft.families) :].cpu().double(),
            priors=by_term(posterior.prior[0]),
            kept=by_term(posterior.kept[0]),
            strength=by_term(mean.square() / posterior.covariance[0].diagonal().clamp_min(1e-300)),
            misfits=(sums.misfit, sums.misfit_at(mean)),
            moved=float(change @ sums.precision[0] @ change) / draft.noise,
        )

    def moved(self, surface: Surface, goals: Tensor, noise: float) -> Surface:
        """The surface with a fit for each of `goals`, as far towards them as the first can safely go."""
        changes = goals.to(surface.parameters) - surface.parameters
        size = self.likelihood.step_size(surface, changes[0], noise)
        return replace(surface, parameters=surface.parameters + size * changes)

    def solve(self, draft: Draft, sums: Sums) -> tuple[Draft, Posterior]:
        """The posterior, and the draft with the noise that it leaves."""
        floor = max(NOISE_FLOOR * self.likelihood.variance, 0.02 * sums.misfit / sums.rows)
        start = torch.tensor([draft.priors.get(term, FIRST_PRIOR) for term in draft.families]).double()
        for iterations in (1, 12):  # the first only finds the noise
            posterior = self.posterior(draft, sums, start.clamp_min(LEAST_PRIOR), iterations)
            if not self.task.logistic:
                freedom = max(sums.rows - float(posterior.kept.sum()), 1.0)
                draft = replace(draft, noise=max(sums.misfit_at(posterior.mean[0]) / freedom, floor))
        return draft, posterior

    def posterior(self, draft: Draft, sums: Sums, start: Tensor, iterations: int, folds: bool = False) -> Posterior:
        """From all rows, or from all but each fold."""
        precision, score = sums.precision.sum(0, keepdim=True), sums.score.sum(0, keepdim=True)
        if folds:
            precision, score = precision - sums.precision, score - sums.score
        problem = Problem(precision / draft.noise, score / draft.noise, sums.inflation, sums.rows)
        bend = 1 / max(sums.inside_size, 0.15 * self.likelihood.variance**0.5)
        link = Link(draft.link, torch.tensor([bend] * (self.arms + 1) + [3.0] * (self.arms - 1)).double(), draft.reach)
        return shrink_with_link(problem, list(draft.families.values()), link, start, iterations)

    def finish(self, draft: Draft) -> Surface:
        """One more step, on all rows, and on all but each fold."""
        surface, likelihood, stream = self.surface(draft), self.likelihood, self.task.stream
        whole = stream.sample_rows == stream.store.rows
        sums = likelihood.sums(
            surface, likelihood.sample if whole else map(likelihood.cases, stream.everything()), True
        )
        draft, posterior = self.solve(draft, sums)

        # A term of the effect that was picked with a fold's help is left out of the folds' fits unless it is sure.
        picked = torch.tensor([term.slot > 0 and term not in self.dictionary.seeds for term in draft.families])
        start = torch.where(picked & (posterior.included[0] < SURE), 0, posterior.prior[0].clamp_min(LEAST_PRIOR))
        folds = self.posterior(draft, sums, start, iterations=6, folds=True)

        surface = self.moved(surface, torch.cat([posterior.mean, folds.mean]), draft.noise)
        surface = surface.limited(likelihood.seen(surface))
        surface = with_uncertainty(surface, posterior.covariance[0], sums, stream)
        chi_square = surface.parameters.square().amax(0).cpu() * sums.precision.sum(0).diagonal() / draft.noise
        return surface.only((chi_square[: len(draft.families)] > 1e-3).to(self.device))


def learn(job: Job, name: str, task: Task) -> Surface:
    return stage(job, name, Surface, lambda: Learner(task).learn())
