"""The default estimator: propose rival estimates of the effect, average them, and centre the result."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import batched, starmap

import torch
from torch import Tensor

from pipcfr_cli.engine import Prediction, Rows, stage
from pipcfr_cli.methods.default.blend import Blend, mix, weigh
from pipcfr_cli.methods.default.centring import centred
from pipcfr_cli.methods.default.distilling import Distillation
from pipcfr_cli.methods.default.patterns import ArmNoise, Pattern, SmoothBasis, asinh_scaled, discriminant, fit_pattern
from pipcfr_cli.methods.default.responses import Directions, find_directions
from pipcfr_cli.methods.result import Contribution, Fit, Response
from pipcfr_cli.nuisance import Features, Nuisance, PostFeatures, Teacher, learn_teacher
from pipcfr_cli.nuisance.propensity import ADJUSTMENT
from pipcfr_cli.nuisance.scores import outcome_target, restored
from pipcfr_cli.nuisance.teacher import observed_outcome
from pipcfr_cli.regression import EPS, Chunk, Inputs, Noise, Surface, learn, pick
from pipcfr_cli.regression.averaging import Evidence
from pipcfr_cli.regression.networks import THOROUGH

USEFUL_TEACHER = 0.01  # the share of noise that it must remove
LEAST_RATIO, OVER_OUTCOME = 4.0, 1.5  # a response's signal-to-noise ratio must beat this, plus this times Y's
CLEAR_RATIO = 100.0  # or else this: larger ratios leave out the networks' errors, and are too rough to compare
ADJUSTED_KEY = "the outcome without luck"  # keys seed the networks, so another would change the results

Weight = Callable[[Chunk], Tensor]


@dataclass(frozen=True)
class Found:
    """A response, and its correlation with each column of S."""

    surface: Surface
    correlation: Tensor


def fit(nuisance: Nuisance) -> Fit:
    job = nuisance.features.job
    job.announce("Finding patterns")
    features, plain, y = nuisance.features, Blend.sum_of(nuisance.plain), nuisance.y
    post, contribution = y.post_features(features) if job.store.shape.s else None, None
    found = stage(job, "patterns", Smooth, lambda: find_patterns(nuisance, post))
    noise = ArmNoise(features.pilot, found.noise)
    distillations = [Distillation(nuisance, features, plain, found.patterns[:1])]
    if post:
        features, blend, contribution = learn_from_s(nuisance, post.axes)
        distillations.append(Distillation(nuisance, features, blend, found.patterns))

    job.announce("Averaging the rival estimates")

    def evidence(chunk: Chunk) -> list[Tensor]:
        outcome = y.values(chunk), y.weight(chunk), noise(chunk)
        return [part for each in distillations for part in each.evidence(chunk, *outcome)]

    stream = replace(features.stream, with_s=nuisance.needs_s)
    sums = job.store.team.totals(stream.everything(evidence, stream.enough_rows))
    totals = starmap(Evidence, batched(sums, 2, strict=True))
    students = [each.student(total) for each, total in zip(distillations, totals, strict=True)]
    student, averages = centred(students[-1], nuisance, stream, noise)
    if contribution:
        without, with_s = (each.outcomes(features.stream.head_inputs())[1].sqrt().mean() for each in students)
        contribution.narrowing = float(1 - with_s / without.clamp_min(EPS))

    def held_out(rows: Rows) -> Prediction:
        return student.predict_from(stream.chunk(rows, blocks=ADJUSTMENT).held_out)

    return Fit(student.predict, held_out, features.curves, contribution, averages=averages.tolist())


@dataclass(frozen=True)
class Smooth:
    noise: Noise  # of Y
    patterns: tuple[Pattern, ...]  # of Y alone, then of Y and S


def find_patterns(nuisance: Nuisance, post: PostFeatures | None) -> Smooth:
    features, y = nuisance.features, nuisance.y
    sample, basis = features.stream.common(with_s=True), SmoothBasis.of(features.pilot.outcome.leading)
    rows, means = sample.rows, nuisance.outcomes(sample)
    noise = ArmNoise.fit(features.pilot, sample, y.values(sample) - pick(means, rows.arm), y.weight(sample))
    seen = rows.weight * rows.observed
    outcome = asinh_scaled(((rows.y - (features.propensities(sample)[0] * means).sum(0)) * rows.observed)[None], seen)
    patterns = [fit_pattern(features, sample, basis, outcome[0], seen)]
    if post:
        weight = y.weight_with_s(sample)
        blended = discriminant(features, sample, post.block(sample)[: len(post.summary)], outcome, weight)
        patterns.append(fit_pattern(features, sample, basis, blended, weight))
    return Smooth(noise.noise, tuple(patterns))


def learn_from_s(nuisance: Nuisance, axes: Tensor) -> tuple[Features, Blend, Contribution]:
    """Up to three estimates, each weighed against those before: without S, with the responses, and adjusted by S."""
    job, y, blend = nuisance.features.job, nuisance.y, Blend.sum_of(nuisance.plain)
    features, responses = learn_responses(nuisance.features, nuisance.plain, y.weight_with_s)
    outcome = features.task(lambda chunk: (y.values(chunk), y.weight(chunk)))
    if responses:
        task = features.task(outcome_target(job, y), nuisance.needs_s, job.outcome.kind == "binary")
        informed = Blend.sum_of(restored(job, learn(job, "the outcome from its responses", task)))
        blend = mix(blend, informed, weigh(features, outcome, blend, informed))

    teacher = learn_teacher(PostFeatures(features, axes), "the outcome from S")
    removed, weight = noise_removed(features, blend, teacher), 0.0
    put_back = [0.0] * (nuisance.plain.arms - 1)
    if removed > USEFUL_TEACHER:
        features, adjusted, control_variate = learn_both_parts(features, teacher, y.weight_with_s)
        both = Blend.sum_of(adjusted, control_variate)
        weight = weigh(features, outcome, blend, both, head_start=1)
        blend = mix(blend, both, weight)
        put_back = (weight * size(Blend.sum_of(control_variate).effects(features.stream.head_inputs()))).tolist()
    accounts = account_for(responses, blend, features.stream.head_inputs())
    return features, blend, Contribution(noise_removed=removed * bool(weight), responses=accounts, put_back=put_back)


def learn_responses(features: Features, plain: Surface, weight: Weight) -> tuple[Features, list[Found]]:
    """Each response becomes a learned feature. One that is no clearer than Y's own effect would only echo it."""
    directions = stage(features.job, "directions of S", Directions, lambda: find_directions(features, weight))
    bar, found = min(LEAST_RATIO + OVER_OUTCOME * signal_to_noise(plain, features), CLEAR_RATIO), []
    for k, correlation in enumerate(directions.correlation):

        def target(chunk: Chunk, k: int = k) -> tuple[Tensor, Tensor]:
            return directions(chunk.rows.s, k), weight(chunk)

        # Networks learn an effect long after the baseline, and here it is the effect that counts.
        longer, response = features.learn(
            f"direction {k + 1} of S", target, needs_s=True, like_y=False, effort=THOROUGH
        )
        if signal_to_noise(response, longer) > bar:
            features = longer.plus(response)
            found.append(Found(response, correlation))
    return features, found


def signal_to_noise(surface: Surface, features: Features) -> float:
    """How much the effect varies with X, over the variance of its error."""
    blend, sample = Blend.sum_of(surface), features.stream.head_inputs()
    error = blend.with_variance(sample)[1].mean().clamp_min(EPS)
    return float(blend.effects(sample).var(1, correction=0).mean() / error)


def noise_removed(features: Features, without: Blend, teacher: Teacher) -> float:
    def errors(chunk: Chunk) -> list[Tensor]:
        y, weight = observed_outcome(chunk)
        rivals = [pick(without.means(chunk.held_out), chunk.rows.arm), teacher.predict(chunk)]
        return [(y - torch.stack(rivals)).square() @ weight]

    before, after = features.job.store.team.totals(features.stream.sampled(errors))[0].tolist()
    return max(1 - after / before, 0) if before else 0.0


def learn_both_parts(features: Features, teacher: Teacher, weight: Weight) -> tuple[Features, Surface, Surface]:
    """Surfaces for Y less its control variate, and for that. They add up to Y whatever the teacher has taken."""

    def adjusted_outcome(chunk: Chunk) -> tuple[Tensor, Tensor]:
        y, weight = observed_outcome(chunk)
        return y - teacher.control_variate(chunk), weight

    task = features.task(lambda chunk: (teacher.control_variate(chunk), weight(chunk)), needs_s=True)
    # It is made of S, so the responses of S very likely carry over to it.
    control_variate = learn(features.job, "the control variate", task.expecting_learned())
    return *features.learn("the adjusted outcome", adjusted_outcome, needs_s=True, key=ADJUSTED_KEY), control_variate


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
        top = found.correlation.abs().topk(min(3, len(found.correlation)))
        columns = top.indices[top.values >= top.values[0] / 2]
        signed = weight * found.correlation[columns[0]].sign()
        accounts.append(Response(columns=columns.tolist(), weights=signed.tolist()))
    return accounts
