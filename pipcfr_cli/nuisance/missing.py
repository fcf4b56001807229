"""Missing outcomes. Rows drop out in waves, each losing some of S, and the last losing Y alone.

Going back from the last wave, a row's value is what a teacher predicts from the columns that it still had, plus, if it
stayed, the teacher's error over the probability of staying (Bang and Robins, 2005): a doubly robust value.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pipcfr_cli.nuisance.features import Features
from pipcfr_cli.nuisance.teacher import PostFeatures, Teacher, learn_teacher
from pipcfr_cli.regression import Chunk, Surface, learn, pick, sum_by
from pipcfr_cli.stats.overlap import propensity_floor

MOST_WAVES, FEWEST_ROWS = 3, 10  # each wave costs two fits, and needs rows to fit them
TELLTALE = 0.05  # a flag in S marks drop-outs if its rows have an outcome less than this share as often as others


@dataclass(frozen=True)
class Wave:
    """The rows that have left by some time: those with no outcome and, unless it is the last wave, one of the flags."""

    flags: Tensor | None  # [flags] columns of S
    values: Tensor | None  # [flags] that mark a drop-out
    visible: Tensor  # [s, 1] the columns that were seen before it

    def stayed(self, chunk: Chunk) -> Tensor:
        rows = chunk.rows
        if self.flags is None or self.values is None:
            return rows.observed
        return rows.observed | (rows.s[:, self.flags] != self.values).all(1)


def find_waves(sample: Chunk) -> list[Wave]:
    """A flag such as "S is empty" tells who has no outcome. A model that saw it would find nothing to correct."""
    s, observed = sample.rows.s, sample.rows.observed
    low, high = s.aminmax(dim=0)
    two_valued = ((s == low) | (s == high)).all(0).nonzero().flatten()
    flags, values = two_valued.repeat(2), torch.cat([low[two_valued], high[two_valued]])
    marked = s[:, flags] == values
    expected = marked.sum(0) * observed.float().mean()
    telltale = (expected >= FEWEST_ROWS) & (marked[observed].sum(0) < TELLTALE * expected)
    flags, values, marked = flags[telltale], values[telltale], marked[:, telltale]

    visible = torch.ones(s.shape[1], 1, dtype=torch.bool, device=s.device)
    waves = [Wave(None, None, visible)] if (~observed & ~marked.any(1)).sum() >= FEWEST_ROWS or not len(flags) else []
    counts = marked.sum(0)  # the later a column was measured, the more rows have lost it
    for sizes in reversed(counts.unique().chunk(MOST_WAVES) if len(flags) else ()):
        for rows in marked[:, torch.isin(counts, sizes)].T:
            visible = visible & torch.lt(*s[rows].aminmax(dim=0))[:, None]
        so_far = counts <= sizes[-1]
        waves.insert(0, Wave(flags[so_far], values[so_far], visible) if waves else Wave(None, None, visible))
    return waves


@dataclass(frozen=True)
class Correction:
    wave: Wave
    teacher: Teacher
    staying: Surface
    floor: float  # of the probability of staying, as a divisor
    gain: Tensor  # [arms] lets the rows that stayed speak for those of a kind that never does

    def inverse_probability(self, chunk: Chunk) -> Tensor:
        probability = pick(self.staying.means(self.teacher.post.inputs(chunk)), chunk.rows.arm)
        return self.wave.stayed(chunk) / probability.clamp_min(self.floor)


@dataclass(frozen=True)
class CompletedOutcome:
    """Y as a value for every row."""

    corrections: tuple[Correction, ...] = ()  # the last wave first
    seen: Surface | None = None  # the probability of having an outcome, from X and T alone

    def values(self, chunk: Chunk, for_averages: bool = False) -> Tensor:
        values = chunk.rows.y
        for correction in self.corrections:
            imputed, gain = correction.teacher.predict(chunk), correction.gain[chunk.rows.arm] if for_averages else 1
            values = imputed + gain * correction.inverse_probability(chunk) * (values - imputed)
        return values

    def post_features(self, features: Features) -> PostFeatures:
        """With the components of S that the corrections have already found, if any."""
        known = self.corrections
        return PostFeatures(features, known[0].teacher.post.axes) if known else PostFeatures.over(features)

    def probability_seen(self, chunk: Chunk) -> Tensor:
        """[arms or 1, rows]"""
        return self.seen.means(chunk.held_out) if self.seen else torch.ones_like(chunk.rows.y)[None]

    def weight(self, chunk: Chunk) -> Tensor:
        """Where no outcome is seen the values are only the teacher's guesses, and count for nothing."""
        return chunk.rows.weight * (pick(self.probability_seen(chunk), chunk.rows.arm) if self.seen else 1)

    def weight_with_s(self, chunk: Chunk) -> Tensor:
        """The rows that have all of S stand for those that lost it."""
        weight = chunk.rows.weight
        for correction in self.corrections:
            weight = weight if correction.teacher.post.sees_all else weight * correction.inverse_probability(chunk)
        return weight


def complete(features: Features) -> CompletedOutcome:
    job = features.job
    if not job.store.missing_outcomes:
        return CompletedOutcome()
    sample, whole, completed = features.stream.common(with_s=True), PostFeatures.over(features), CompletedOutcome()
    waves = find_waves(sample)
    for number, wave in reversed(list(enumerate(waves))):
        correction = correct(replace(whole, visible=wave.visible), waves[: number + 1], completed, sample)
        completed = CompletedOutcome((*completed.corrections, correction))
    task = features.task(lambda chunk: (chunk.rows.observed.float(), chunk.rows.weight), logistic=True)
    return replace(completed, seen=learn(job, "seen", task))


def correct(post: PostFeatures, waves: list[Wave], after: CompletedOutcome, sample: Chunk) -> Correction:
    """For the last of `waves`, given the corrections for those `after` it."""
    wave, name, job = waves[-1], f"drop-outs of wave {len(waves)}", post.features.job

    def staying(chunk: Chunk) -> tuple[Tensor, Tensor]:
        return wave.stayed(chunk).float(), chunk.rows.weight * (waves[-2].stayed(chunk) if len(waves) > 1 else 1)

    teacher = learn_teacher(post, name, lambda chunk: (after.values(chunk), chunk.rows.weight * wave.stayed(chunk)))
    surface = learn(job, f"staying, {name}", post.task(staying, logistic=True))
    floor = propensity_floor(surface.level, job.store.rows)
    correction = Correction(wave, teacher, surface, floor, torch.zeros(0))
    present = staying(sample)[1]
    sums = torch.stack([present, present * correction.inverse_probability(sample)], 1)
    expected, found = sum_by(sample.rows.arm, sums, surface.arms).T
    return replace(correction, gain=torch.where(found > 0, expected / found, 1))
