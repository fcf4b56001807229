"""The default estimator: PIPCFR with guards. docs/estimator.md explains it."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pipcfr_cli.methods.base import Contribution, Fit, Prediction, Response
from pipcfr_cli.nuisance import Nuisance
from pipcfr_cli.settings import FOLDS
from pipcfr_cli.surfaces.comparison import compare
from pipcfr_cli.surfaces.ground import Ground, Signal, signal_values
from pipcfr_cli.surfaces.inputs import Batch, Inputs, Stream
from pipcfr_cli.surfaces.learn import learn
from pipcfr_cli.surfaces.propensity import Propensity
from pipcfr_cli.surfaces.responses import Directions, find_directions
from pipcfr_cli.surfaces.surface import Surface, pick
from pipcfr_cli.surfaces.teacher import Later, Teacher, learn_teacher, observed_outcome
from pipcfr_cli.training.checkpoint import State
from pipcfr_cli.training.job import Job
from pipcfr_cli.training.stages import flatten, rebuild, stage
import os, json
K = json.loads(os.environ.get("KNOBS", "{}"))
DEBUG = {}

CLEAR_RESPONSE = K.get("snr", 4)  # the variance of a response over X, in units of its posterior variance
USEFUL_TEACHER = 0.1  # the share of noise that it must remove


@dataclass(frozen=True)
class Student:
    propensity: Propensity
    signals: tuple[Signal, ...]
    parts: tuple[Surface, ...]  # Y whole; then, if the teacher is of use, Y less its luck, and the luck
    weights: Tensor  # [parts]
    doubt: Tensor  # [arms - 1] variance that the parts' posteriors leave out

    def inputs(self, x: Tensor, fold: Tensor | None = None) -> Inputs:
        inputs = replace(self.propensity.inputs(x), fold=fold)
        for signal in self.signals:
            inputs = inputs.plus(signal_values(signal, inputs))
        return inputs

    def predict(self, x: Tensor, fold: Tensor | None = None) -> Prediction:
        inputs = self.inputs(x, fold)
        found = [part.predict_with_variance(inputs) for part in self.parts]
        means, variances = (torch.stack(side, 2) for side in zip(*found, strict=True))
        # The parts set the differences between the arms; their level is that of Y whole.
        blend = means @ self.weights
        outcomes = blend + self.parts[0].shares @ (means[..., 0] - blend)
        return Prediction(outcomes.T, ((variances @ self.weights).T + self.doubt).sqrt())

    def state(self) -> State:
        return flatten(self)


def load(state: State) -> Student:
    return rebuild(Student, state)


def effects(surface: Surface, stream: Stream) -> tuple[Tensor, Tensor]:
    """The effects [arms - 1, rows] on a sample, and their mean posterior variance."""
    means, variances = surface.predict_with_variance(stream.head_inputs())
    return means[1:] - means[:1], variances.mean()


def clarity(surface, stream):
    effect, variance = effects(surface, stream)
    return float(effect.var(1).mean() / variance)


def learn_responses(ground: Ground, plain) -> tuple[Ground, list[tuple[int, Tensor]]]:
    """The ground with each clear response as a signal; and each one's place there, and likeness to S's columns."""
    directions = stage(ground.job, "Finding responses", Directions, lambda: find_directions(ground))
    found = []
    for k, likeness in enumerate(directions.likeness):
        def target(batch: Batch, k: int = k) -> tuple[Tensor, Tensor]:
            return directions(batch.rows.s)[k], batch.rows.weight

        longer, response = ground.learn(f"response {k + 1}", target, needs_s=True)
        DEBUG.update({f"c{k}": clarity(response, longer.stream), "cp": clarity(plain, longer.stream)})
        if clarity(response, longer.stream) > CLEAR_RESPONSE + K.get("over", 1.5) * clarity(plain, longer.stream):
            found.append((len(longer.signals), likeness))
            ground = longer.plus(response)
    return ground, found


def noise_removed(ground: Ground, whole: Surface, teacher: Teacher) -> float:
    sums = torch.zeros(2, device=ground.job.store.team.device)
    for batch in ground.stream.sample:
        (y, weight), without = observed_outcome(batch), pick(whole.predict(batch.held_out).mean, batch.rows.arm)
        sums += (y - torch.stack([without, teacher.predict(batch)])).square() @ weight
    before, after = ground.job.store.team.sum(sums).tolist()
    return max(1 - after / before, 0) if before else 0.0


def trust_in_split(ground: Ground, nuisance: Nuisance, whole: Surface, calm: Surface, luck: Surface) -> float:
    """How far to prefer the sum of the effects on the two parts of Y to the effect learned on Y whole.

    The sum starts as the favourite where it differs by more than its own error. Held-out outcomes then have their say.
    """
    (plain, _), (first, first_risk), (second, second_risk) = (effects(part, ground.stream) for part in (whole, calm, luck))
    gap = (first + second - plain).square().mean().clamp_min(1e-12)
    belief = (1 - (K.get("js", 0.6) * (first_risk + second_risk) / gap).square()).clamp(K.get("lo", 0.3), 0.95)

    def contrast(batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        before, *parts = (part.predict(batch.held_out).mean for part in (whole, calm, luck))
        change, arm = sum(parts) - before, batch.rows.arm
        expected = (change * ground.propensity.chances(batch.inputs)).sum(0)
        return nuisance.y.values(batch) - pick(before, arm), pick(change, arm) - expected, batch.rows.weight

    DEBUG.update(gap=float(gap), risk=float(first_risk + second_risk), ll=compare(ground.stream, contrast).log_odds)
    return float((belief.logit() + compare(ground.stream, contrast).log_odds).sigmoid())


def fit(job: Job, nuisance: Nuisance) -> Fit:
    ground, y, arms, device = nuisance.ground, nuisance.y, job.store.shape.arms, job.store.team.device
    parts, weights, removed, responses = [nuisance.plain], [1.0], 0.0, []
    if job.store.shape.s:
        ground, responses = learn_responses(ground, nuisance.plain)
        if responses:
            task = ground.task(y.target, y.needs_s, y.binary)
            parts = [y.restored(learn(job, "Learning the outcome from the responses", task))]
        teacher = learn_teacher(Later.over(ground), "the teacher")
        removed = noise_removed(ground, parts[0], teacher)
        if removed > USEFUL_TEACHER:

            def less_luck(batch: Batch) -> tuple[Tensor, Tensor]:
                values, weight = observed_outcome(batch)
                return values - teacher.luck(batch), weight

            task = ground.task(lambda batch: (teacher.luck(batch), batch.rows.weight), needs_s=True)
            hints = [h._replace(family=h.family._replace(candidates=K.get("lc", 2))) if h.family.name.startswith("signal") else h for h in task.hints]
            luck = learn(job, "Putting back the effect on luck", replace(task, hints=hints))
            ground, calm = ground.learn("the outcome less luck", less_luck, needs_s=True)
            trust = trust_in_split(ground, nuisance, parts[0], calm, luck)
            parts, weights = [*parts, calm, luck], [1 - trust, trust, trust]
    student = Student(ground.propensity, ground.signals, tuple(parts), torch.tensor(weights, device=device), torch.zeros(arms - 1, device=device))
    x = job.store.sample(2048, with_s=False).x
    by_fold = torch.stack([student.predict(x, torch.full((len(x),), k, device=device)).effects for k in range(FOLDS)])
    jack = (FOLDS - 1) * by_fold.var(0, correction=0).mean(0)
    DEBUG.update(removed=removed, responses=len(responses), w=weights[-1], vw=float(jack.mean()))
    student = replace(student, doubt=K.get("jack", 0.7) * jack)
    return Fit(student, lambda rows: student.predict(rows.x, rows.fold), ground.curves, contribution=Contribution(noise_removed=removed, responses=[], put_back=[0.0] * (arms - 1)))
