"""The default estimator's best estimate of each average effect, on which its row effects are centred."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from pipcfr_cli.engine import Store
from pipcfr_cli.methods.default.distilling import departures
from pipcfr_cli.methods.default.student import Student
from pipcfr_cli.nuisance import Nuisance
from pipcfr_cli.regression import EPS, Chunk, ChunkStream

NOISY = 4.0  # times the typical variance: rows below it count in full
STRATA = 10.0  # the effect may be off by its own size in each tenth of the rows, by their noise
BLEND_SHARE = 0.5  # of the estimate, where the blend has proved itself: it also draws on what S shows of the average
LONGEST_MOVE = 1.5  # standard errors, from the doubly robust average
FIRST_CHUNKS = 2  # give the sizes of the effect and of the noise
SHIFT_ROWS, SHIFT_STEPS = 20_000, 6  # a shift is repeated, since outcomes are held to their range


class Compared(NamedTuple):
    """Each is [arms - 1, rows], and held out."""

    score: Tensor
    variance: Tensor  # of the score, up to a factor
    effect: Tensor  # the student's
    blended: Tensor
    weight: Tensor  # [rows]


def centred(
    student: Student, nuisance: Nuisance, stream: ChunkStream, log_variances: Callable[[Chunk], Tensor]
) -> tuple[Student, Tensor]:
    """The student, and the average effects [arms - 1] that its effects now have.

    The doubly robust average corrects the student's by its mean error. Here rows so noisy that they could only add
    noise to that correction count for less. With even noise the two are the same.
    """
    rows, team = stream.store.rows, stream.store.team
    departing = departures(nuisance.features.job.shared_loadings)

    def sums(quantities: Callable[[Compared], list[Tensor]], chunk: Chunk) -> list[Tensor]:
        scores, weight = nuisance.scores(chunk), chunk.rows.weight
        variances = log_variances(chunk).exp() / nuisance.weights.divisors(chunk, scores.propensity.T)
        score = scores.robust.T[1:] - scores.robust.T[:1]
        compared = Compared(score, variances[1:] + variances[:1], *student.both_effects(chunk.held_out), weight)
        return [(torch.stack(quantities(compared)) @ weight).double(), weight.sum()]

    def means(parts: Iterable[list[Tensor]]) -> Tensor:
        total, mass = team.totals(parts)
        return (total / mass.clamp_min(EPS)).float()

    def sizes(each: Compared) -> list[Tensor]:
        score, variance = each.score, each.variance
        return [(score - each.effect).square() / variance, 1 / variance, score / variance, variance.log()]

    first = team.map(partial(sums, sizes), stream.sample[:FIRST_CHUNKS])
    noise, precision, weighted_score, typical = means(first)[..., None]
    size = (weighted_score / precision).square() + 4 * noise / precision / rows  # at least two errors, squared
    # A yes-or-no outcome has no tail: its noisiest rows are those with the most events, and often the most effect.
    threshold = torch.inf if nuisance.features.job.outcome.kind == "binary" else NOISY * typical.exp()

    def errors(each: Compared) -> list[Tensor]:
        excess = (each.variance - threshold).clamp_min(0)
        influence = size / (size + excess * noise * STRATA / rows).clamp_min(1e-20)
        error, apart = each.score - each.effect, departing @ each.score
        variances = (each.weight * part.square() / rows for part in (error, apart))
        return [each.effect, each.blended, each.score, influence, influence * error, *variances]

    parts = stream.everything(partial(sums, errors))
    effect, blended, robust, influence, error, variance, variance_apart = means(parts)
    best = (effect + error / influence.clamp_min(1e-20)).lerp(blended, BLEND_SHARE * student.effects.reliance)
    reach = LONGEST_MOVE * variance.sqrt()
    best = pooled(best, variance_apart, departing).clamp(robust - reach, robust + reach)
    moved = (best - effect).square() * (1 - student.effects.reliance)
    student = replace(student, extra_variance=student.extra_variance + moved)
    return shifted(student, stream.store, best, effect, tolerance=0.01 * reach), best


def shifted(student: Student, store: Store, averages: Tensor, held_out: Tensor, tolerance: Tensor) -> Student:
    """The student with these `averages`, given the mean of its `held_out` effects. A sample shows how that mean changes
    with the fit to all rows, and with holding outcomes to their range."""
    rows = store.sample(SHIFT_ROWS, with_s=False)
    share, inputs = rows.weight / rows.weight.sum().clamp_min(EPS), student.inputs(rows.x)
    if len(rows) < store.rows:
        averages = averages - held_out + student.both_effects(student.inputs(rows.x, rows.fold))[0] @ share
    for _ in range(SHIFT_STEPS):
        outcomes = student.outcomes(inputs)[0]
        missing = averages - (outcomes[1:] - outcomes[:1]) @ share
        student = student.shifted(missing)
        if (missing.abs() <= tolerance).all():
            break
    return student


def pooled(averages: Tensor, variances: Tensor, departing: Tensor) -> Tensor:
    """The James-Stein (1961) estimate, which beats the arms' own averages once there are four. `variances` are those of
    their departures from what they share, which `departing` projects on."""
    arms = len(averages)
    if arms <= 3:
        return averages
    apart = departing @ averages
    chi_square = (apart.square() / variances.clamp_min(1e-20)).sum() * (arms - 1) / arms
    return averages - apart * ((arms - 3) / chi_square.clamp_min(EPS)).clamp_max(1)
