"""The default estimator: PIPCFR with guards. docs/estimator.md explains it."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pipcfr_cli.methods.base import Contribution, Fit, Prediction, Response
from pipcfr_cli.nuisance import Nuisance
from pipcfr_cli.rows import Rows
from pipcfr_cli.surfaces.ground import Ground, Propensity
from pipcfr_cli.surfaces.inputs import Batch, Inputs, Stream
from pipcfr_cli.surfaces.later import Later
from pipcfr_cli.surfaces.learn import learn
from pipcfr_cli.surfaces.responses import Directions, find_directions
from pipcfr_cli.surfaces.surface import Surface, pick
from pipcfr_cli.surfaces.task import Hint
from pipcfr_cli.surfaces.terms import Family
from pipcfr_cli.training.checkpoint import State
from pipcfr_cli.training.job import Job
from pipcfr_cli.training.stages import flatten, rebuild, stage
import os, json
K = json.loads(os.environ.get("KNOBS", "{}"))
DEBUG = {}


def signals(responses: tuple[Surface, ...], inputs: Inputs) -> Tensor:
    """[responses * arms, rows]: each response's average over the arms, then its effect in each arm."""
    parts = [inputs.blocks[0][:0]]
    for response in responses:
        means = response.predict(inputs).mean
        parts += [(response.shares @ means)[None], means[1:] - means[:1]]
    return torch.cat(parts)


@dataclass(frozen=True)
class Student:
    propensity: Propensity
    responses: tuple[Surface, ...]
    parts: tuple[Surface, ...]  # Y whole; then, if the teacher is of use, Y less its luck, and the luck
    weights: Tensor  # [parts]
    doubt: Tensor  # [arms - 1] variance that the parts' posteriors leave out

    def predict(self, x: Tensor, fold: Tensor | None = None) -> Prediction:
        inputs = replace(self.propensity.inputs(x), fold=fold)
        inputs = inputs.plus(signals(self.responses, inputs))
        means, variances = zip(*(part.predict_with_variance(inputs) for part in self.parts), strict=True)
        effects = sum(weight * (mean - mean[:1]) for weight, mean in zip(self.weights, means, strict=True))
        variance = sum(weight * part for weight, part in zip(self.weights, variances, strict=True))
        shares = self.parts[0].shares
        outcomes = effects + shares @ (means[0] - effects)
        return Prediction(outcomes.T, (K.get("infl", 1) * variance.T + self.doubt).sqrt())

    def state(self) -> State:
        return flatten(self)


def load(state: State) -> Student:
    return rebuild(Student, state)


def over_sample(stream: Stream, measure) -> Tensor:
    values = torch.cat([measure(batch) for batch in stream.sample[:2]], -1)
    return torch.cat(stream.store.team.gather(values.cpu()), -1).to(values.device)


def effect_and_variance(surface: Surface, stream: Stream) -> tuple[Tensor, Tensor]:
    def measure(batch: Batch) -> Tensor:
        mean, variance = surface.predict_with_variance(batch.inputs)
        return torch.stack([mean[1:] - mean[:1], variance])

    return over_sample(stream, measure).unbind()


def fit(job: Job, nuisance: Nuisance) -> Fit:
    ground, arms = nuisance.outcomes.ground, job.store.shape.arms
    stream, responses, hints, parts = ground.stream, (), [], (nuisance.plain,)
    weights = [1.0]
    removed = 0.0
    response_variance = []
    if job.store.shape.s:
        directions = stage(job, "Finding responses", Directions, lambda: find_directions(ground))
        for k in range(len(directions.blends)):
            task = ground.task(lambda batch: (directions(batch.rows.s)[k], batch.rows.weight), replace(stream, with_s=True))
            response = learn(job, f"Learning response {k + 1}", task)
            effect, variance = effect_and_variance(response, stream)
            if K.get("show"): print("response snr", effect.var(1).sum() / variance.mean(1).sum())
            if effect.var(1).sum() > K.get("snr", 8) * variance.mean(1).sum():
                responses += (response,)
                response_variance.append(variance.mean(1))
        first = stream.width
        stream = stream.plus(lambda batch: signals(responses, replace(batch.inputs, fold=batch.rows.fold) if K.get("oof") else batch.inputs))
        for column in range(first, stream.width):
            slot = (column - first) % arms
            for outside in (True, False):
                hints += [Hint(column, s, outside, Family(f"response {s}", K.get("rc", 4) * len(responses))) for s in {0, slot}]
        if responses:
            parts = (nuisance.outcomes.learn("Learning the outcome from the responses", stream, tuple(hints)),)
        later = Later.find(job)
        task = later.widen(ground.task(lambda batch: (batch.rows.y, batch.rows.weight * batch.rows.observed), stream, hints))
        teacher = learn(job, "Learning the teacher", task)
        calm, lucky = teacher.split(stream.width)

        def luck(batch: Batch) -> tuple[Tensor, Tensor]:
            return pick(lucky.predict(batch.inputs.plus(later(batch))).mean, batch.rows.arm), batch.rows.weight

        def errors(batch: Batch) -> Tensor:
            inputs = replace(batch.inputs, fold=batch.rows.fold)
            means = torch.stack([pick(s.predict(inputs).mean, batch.rows.arm) for s in (parts[0], teacher)])
            return (batch.rows.y - means).square() * batch.rows.weight * batch.rows.observed

        before, after = over_sample(task.stream, errors).sum(1)
        removed = float(1 - after / before)
        DEBUG.update(removed=removed, responses=len(responses), w=0)
        if removed > K.get("removed", 0.1):
            put_back = learn(job, "Putting back", ground.task(luck, replace(stream, with_s=True), hints))
            parts += (calm, put_back)
            (whole, vw), (a, va), (b, vb) = (effect_and_variance(part, stream) for part in parts)
            gap, risk = float((a + b - whole).square().mean()), float((va + vb).mean())
            w = max(0, 1 - (K.get("js", 1) * risk / max(gap, 1e-12)) ** 2)
            DEBUG.update(gap=gap, risk=risk, vw=float(vw.mean()), w=w)
            weights = [1 - w, w, w]
    student = Student(ground.propensity, responses, parts, torch.tensor(weights).to(job.store.team.device), torch.zeros(arms - 1).to(job.store.team.device))
    return Fit(student, lambda rows: student.predict(rows.x, rows.fold), contribution=Contribution(noise_removed=max(removed, 0), responses=[], put_back=[0.0] * (arms - 1)))
