"""The default estimator: PIPCFR with guards. docs/estimator.md explains it."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pipcfr_cli.methods.base import Contribution, Fit, Prediction, Response
from pipcfr_cli.nuisance import Nuisance
from pipcfr_cli.settings import FOLDS
from pipcfr_cli.surfaces.blend import Blend, mix, weigh
from pipcfr_cli.surfaces.ground import Ground, Signal, signal_values
from pipcfr_cli.surfaces.inputs import AVERAGED_ROWS, Batch, Inputs
from pipcfr_cli.surfaces.learn import learn
from pipcfr_cli.surfaces.propensity import Propensity
from pipcfr_cli.surfaces.responses import Directions, find_directions
from pipcfr_cli.surfaces.surface import Surface, pick
from pipcfr_cli.surfaces.teacher import Later, Teacher, learn_teacher, observed_outcome
from pipcfr_cli.training.checkpoint import State
from pipcfr_cli.training.job import Job
from pipcfr_cli.training.stages import flatten, rebuild, stage

USEFUL_TEACHER = 0.01  # the share of noise that it must remove
FOLD_SPREAD = 0.6  # of the jackknife variance over folds; the rest is already in the posteriors
FAINT_TERMS = 3.0  # terms too faint to be found may add up to this many times the variance of the average effect


@dataclass(frozen=True)
class Student:
    """All that is saved: it needs X alone."""

    propensity: Propensity
    signals: tuple[Signal, ...]
    blend: Blend
    doubt: Tensor  # [arms - 1] the variance that the blend's posteriors leave out

    def inputs(self, x: Tensor, fold: Tensor | None = None) -> Inputs:
        inputs = replace(self.propensity.inputs(x), fold=fold)
        for signal in self.signals:
            inputs = inputs.plus(signal_values(signal, inputs))
        return inputs

    def predict(self, x: Tensor, fold: Tensor | None = None) -> Prediction:
        """With `fold`, from the fits that left out each row's fold."""
        means, variance = self.blend.with_variance(self.inputs(x, fold))
        return Prediction(means.T, (variance.T + self.doubt).sqrt())

    def state(self) -> State:
        return flatten(self)


@dataclass(frozen=True)
class Found:
    """A response, and its correlation with each column of S."""

    surface: Surface
    likeness: Tensor


def load(state: State) -> Student:
    return rebuild(Student, state)


def fit(job: Job, nuisance: Nuisance) -> Fit:
    ground, blend, contribution = nuisance.ground, Blend.sum_of(nuisance.plain), None
    if job.store.shape.s:
        ground, blend, contribution = learn_from_s(nuisance)
    faint = FAINT_TERMS * blend.total(lambda part: part.span**2 * part.resolution)
    student = Student(ground.propensity, ground.signals, blend, faint)
    x = job.store.sample(AVERAGED_ROWS, with_s=False).x
    by_fold = [blend.effects(student.inputs(x, torch.full((len(x),), k, device=x.device))) for k in range(FOLDS)]
    jackknife = (FOLDS - 1) * torch.stack(by_fold).var(0, correction=0).mean(1)
    student = replace(student, doubt=faint + FOLD_SPREAD * jackknife)
    return Fit(student, lambda rows: student.predict(rows.x, rows.fold), ground.curves, contribution)


def learn_from_s(nuisance: Nuisance) -> tuple[Ground, Blend, Contribution]:
    """Up to three estimates, each weighed against those before: without S, with the responses, and without luck."""
    y, blend = nuisance.y, Blend.sum_of(nuisance.plain)
    ground, responses = learn_responses(nuisance.ground, nuisance.plain)
    if responses:
        task = ground.task(y.target, y.needs_s, y.binary)
        informed = Blend.sum_of(y.restored(learn(ground.job, "Learning the outcome from the responses", task)))
        blend = mix(blend, informed, weigh(ground, y.values, blend, informed))

    teacher = learn_teacher(Later.over(ground), "the teacher")
    removed, weight = noise_removed(ground, blend, teacher), 0.0
    put_back = [0.0] * (nuisance.plain.arms - 1)
    if removed > USEFUL_TEACHER:
        ground, calm, luck = learn_both_parts(ground, teacher)
        weight = weigh(ground, y.values, blend, Blend.sum_of(calm, luck), head_start=1)
        blend = mix(blend, Blend.sum_of(calm, luck), weight)
        put_back = (weight * size(Blend.sum_of(luck).effects(ground.stream.head_inputs()))).tolist()
    accounts = account_for(responses, blend, ground.stream.head_inputs())
    return ground, blend, Contribution(noise_removed=removed * bool(weight), responses=accounts, put_back=put_back)


def learn_responses(ground: Ground, plain: Surface) -> tuple[Ground, list[Found]]:
    """The ground with each response as a signal. One that is no clearer than Y's own effect would only echo it."""
    directions = stage(ground.job, "Finding responses", Directions, lambda: find_directions(ground))
    bar, found = 4 + 1.5 * clarity(plain, ground), []
    for k, likeness in enumerate(directions.likeness):

        def target(batch: Batch, k: int = k) -> tuple[Tensor, Tensor]:
            return directions(batch.rows.s, k), batch.rows.weight

        longer, response = ground.learn(f"response {k + 1}", target, needs_s=True)
        if clarity(response, longer) > bar:
            ground = longer.plus(response)
            found.append(Found(response, likeness))
    return ground, found


def clarity(surface: Surface, ground: Ground) -> float:
    """How much the effect varies with X, over the variance of its error."""
    blend, sample = Blend.sum_of(surface), ground.stream.head_inputs()
    return float(blend.effects(sample).var(1, correction=0).mean() / blend.risk(sample))


def noise_removed(ground: Ground, without: Blend, teacher: Teacher) -> float:
    team = ground.job.store.team
    sums = torch.zeros(2, device=team.device)
    for batch in ground.stream.sample:
        y, weight = observed_outcome(batch)
        rivals = [pick(without.means(batch.held_out), batch.rows.arm), teacher.predict(batch)]
        sums += (y - torch.stack(rivals)).square() @ weight
    before, after = team.sum(sums).tolist()
    return max(1 - after / before, 0) if before else 0.0


def learn_both_parts(ground: Ground, teacher: Teacher) -> tuple[Ground, Surface, Surface]:
    """Surfaces for Y less its luck, and for the luck. The two add up to Y whatever the teacher has taken."""

    def less_luck(batch: Batch) -> tuple[Tensor, Tensor]:
        y, weight = observed_outcome(batch)
        return y - teacher.luck(batch), weight

    # Luck is made of S, so the responses of S very likely carry over to it.
    task = ground.task(lambda batch: (teacher.luck(batch), batch.rows.weight), needs_s=True).expecting_signals()
    luck = learn(ground.job, "Putting back the effect on luck", task)
    return *ground.learn("the outcome less luck", less_luck, needs_s=True), luck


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
