"""The default estimator: PIPCFR with guards. docs/estimator.md explains it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pipcfr_cli.methods.base import Contribution, Fit, Prediction, Response
from pipcfr_cli.methods.centring import centred
from pipcfr_cli.methods.distilling import Distillation
from pipcfr_cli.nuisance import Nuisance, outcome_target, restored
from pipcfr_cli.rows import Rows
from pipcfr_cli.surfaces.blend import Blend, mix, weigh
from pipcfr_cli.surfaces.ground import Ground
from pipcfr_cli.surfaces.inputs import Batch, Inputs, pick
from pipcfr_cli.surfaces.learn import learn
from pipcfr_cli.surfaces.noise import Noise
from pipcfr_cli.surfaces.patterns import ArmNoise, Pattern, SmoothBasis, clearest_blend, fit_pattern, tamed
from pipcfr_cli.surfaces.responses import Directions, find_directions
from pipcfr_cli.surfaces.student import Student
from pipcfr_cli.surfaces.surface import Surface
from pipcfr_cli.surfaces.teacher import Later, Teacher, learn_teacher, observed_outcome
from pipcfr_cli.training.checkpoint import State
from pipcfr_cli.training.job import Job
from pipcfr_cli.training.stages import flatten, rebuild, stage

USEFUL_TEACHER = 0.01  # the share of noise that it must remove

Weight = Callable[[Batch], Tensor]


@dataclass(frozen=True)
class Guarded:
    student: Student

    def predict(self, x: Tensor, fold: Tensor | None = None) -> Prediction:
        """With `fold`, from the fits that left out each row's fold."""
        outcomes, variance = self.student.outcomes(self.student.inputs(x, fold))
        return Prediction(outcomes.T, variance.T.sqrt())

    def state(self) -> State:
        return flatten(self.student)


@dataclass(frozen=True)
class Found:
    """A response, and its correlation with each column of S."""

    surface: Surface
    likeness: Tensor


def load(state: State) -> Guarded:
    return Guarded(rebuild(Student, state))


def fit(job: Job, nuisance: Nuisance) -> Fit:
    ground, plain, y = nuisance.ground, Blend.sum_of(nuisance.plain), nuisance.y
    later, contribution = Later.over(ground) if job.store.shape.s else None, None
    found = stage(job, "Finding patterns", Smooth, lambda: find_patterns(nuisance, later))
    noise = ArmNoise(ground.pilot, found.noise)
    distillations = [Distillation(nuisance, ground, plain, found.patterns[:1])]
    if later:
        ground, blend, contribution = learn_from_s(nuisance, later.axes)
        distillations.append(Distillation(nuisance, ground, blend, found.patterns))

    job.progress("Averaging the rival estimates", 0, None)
    for batch in replace(ground.stream, with_s=nuisance.needs_s).everything():
        outcome = y.values(batch), y.weight(batch), noise(batch)
        for distillation in distillations:
            distillation.add(batch, *outcome)
    students = [distillation.student() for distillation in distillations]
    student, averages = centred(students[-1], nuisance, ground.stream, noise)
    estimator = Guarded(student)
    if contribution:
        without, with_s = (each.outcomes(ground.stream.head_inputs())[1].sqrt().mean() for each in students)
        contribution.narrowing = float(1 - with_s / without.clamp_min(1e-12))

    def held_out(rows: Rows) -> Prediction:
        return estimator.predict(rows.x, rows.fold)

    return Fit(estimator, held_out, ground.curves, contribution, averages=averages.tolist())


@dataclass(frozen=True)
class Smooth:
    noise: Noise  # of Y
    patterns: tuple[Pattern, ...]  # of Y alone, then of Y and S


def find_patterns(nuisance: Nuisance, later: Later | None) -> Smooth:
    ground, y = nuisance.ground, nuisance.y
    sample, basis = ground.stream.common(with_s=True), SmoothBasis.of(ground.pilot.outcome.leading)
    rows, means = sample.rows, nuisance.outcomes(sample)
    noise = ArmNoise.fit(ground.pilot, sample, y.values(sample) - pick(means, rows.arm), y.weight(sample))
    seen = rows.weight * rows.observed
    outcome = tamed(((rows.y - (ground.chances(sample)[0] * means).sum(0)) * rows.observed)[None], seen)
    patterns = [fit_pattern(ground, sample, basis, outcome[0], seen)]
    if later:
        weight = y.weight_with_s(sample)
        blended = clearest_blend(ground, sample, later.block(sample)[: len(later.summary)], outcome, weight)
        patterns.append(fit_pattern(ground, sample, basis, blended, weight))
    return Smooth(noise.noise, tuple(patterns))


def learn_from_s(nuisance: Nuisance, axes: Tensor) -> tuple[Ground, Blend, Contribution]:
    """Up to three estimates, each weighed against those before: without S, with the responses, and without luck."""
    job, y, blend = nuisance.ground.job, nuisance.y, Blend.sum_of(nuisance.plain)
    ground, responses = learn_responses(nuisance.ground, nuisance.plain, y.weight_with_s)
    outcome = ground.task(lambda batch: (y.values(batch), y.weight(batch)))
    if responses:
        task = ground.task(outcome_target(job, y), nuisance.needs_s, job.outcome.kind == "binary")
        informed = Blend.sum_of(restored(job, learn(job, "Learning the outcome from its responses", task)))
        blend = mix(blend, informed, weigh(ground, outcome, blend, informed))

    teacher = learn_teacher(Later(ground, axes), "the outcome from S")
    removed, weight = noise_removed(ground, blend, teacher), 0.0
    put_back = [0.0] * (nuisance.plain.arms - 1)
    if removed > USEFUL_TEACHER:
        ground, calm, luck = learn_both_parts(ground, teacher, y.weight_with_s)
        weight = weigh(ground, outcome, blend, Blend.sum_of(calm, luck), head_start=1)
        blend = mix(blend, Blend.sum_of(calm, luck), weight)
        put_back = (weight * size(Blend.sum_of(luck).effects(ground.stream.head_inputs()))).tolist()
    accounts = account_for(responses, blend, ground.stream.head_inputs())
    return ground, blend, Contribution(noise_removed=removed * bool(weight), responses=accounts, put_back=put_back)


def learn_responses(ground: Ground, plain: Surface, weight: Weight) -> tuple[Ground, list[Found]]:
    """The ground with each response as a signal. One that is no clearer than Y's own effect would only echo it."""
    directions = stage(ground.job, "Finding the responses", Directions, lambda: find_directions(ground, weight))
    bar, found = 4 + 1.5 * clarity(plain, ground), []
    for k, likeness in enumerate(directions.likeness):

        def target(batch: Batch, k: int = k) -> tuple[Tensor, Tensor]:
            return directions(batch.rows.s, k), weight(batch)

        longer, response = ground.learn(f"direction {k + 1} of S", target, needs_s=True, like_y=False)
        if clarity(response, longer) > bar:
            ground = longer.plus(response)
            found.append(Found(response, likeness))
    return ground, found


def clarity(surface: Surface, ground: Ground) -> float:
    """How much the effect varies with X, over the variance of its error."""
    blend, sample = Blend.sum_of(surface), ground.stream.head_inputs()
    return float(
        blend.effects(sample).var(1, correction=0).mean() / blend.with_variance(sample)[1].mean().clamp_min(1e-12)
    )


def noise_removed(ground: Ground, without: Blend, teacher: Teacher) -> float:
    team = ground.job.store.team
    sums = torch.zeros(2, device=team.device)
    for batch in ground.stream.sample:
        y, weight = observed_outcome(batch)
        rivals = [pick(without.means(batch.held_out), batch.rows.arm), teacher.predict(batch)]
        sums += (y - torch.stack(rivals)).square() @ weight
    before, after = team.sum(sums).tolist()
    return max(1 - after / before, 0) if before else 0.0


def learn_both_parts(ground: Ground, teacher: Teacher, weight: Weight) -> tuple[Ground, Surface, Surface]:
    """Surfaces for Y less its luck, and for the luck. The two add up to Y whatever the teacher has taken."""

    def less_luck(batch: Batch) -> tuple[Tensor, Tensor]:
        y, weight = observed_outcome(batch)
        return y - teacher.luck(batch), weight

    # Luck is made of S, so the responses of S very likely carry over to it.
    task = ground.task(lambda batch: (teacher.luck(batch), weight(batch)), needs_s=True).expecting_signals()
    luck = learn(ground.job, "Learning the effect on luck", task)
    return *ground.learn("the outcome without luck", less_luck, needs_s=True), luck


def size(effects: Tensor) -> Tensor:
    return effects.square().mean(-1).sqrt()


def account_for(responses: list[Found], blend: Blend, sample: Inputs) -> list[Response]:
    """A response's weight is its coefficient in a regression of the final effects on all the responses."""
    if not responses:
        return []
    effects = torch.stack([Blend.sum_of(found.surface).effects(sample) for found in responses], 1)
    effects /= size(effects).clamp_min(1e-9)[..., None]  # [arms - 1, responses, rows]
    weights = (torch.linalg.pinv(effects.mT, rtol=1e-3) @ blend.effects(sample)[..., None])[..., 0].T
    accounts = []
    for found, weight in zip(responses, weights, strict=True):
        top = found.likeness.abs().topk(min(3, len(found.likeness)))
        columns = top.indices[top.values >= top.values[0] / 2]
        accounts.append(
            Response(columns=columns.tolist(), weights=(weight * found.likeness[columns[0]].sign()).tolist())
        )
    return accounts
