"""One option for each row, within a limit, in bounded memory: the multiple-choice knapsack (Sinha and Zoltners, 1979).

Each row climbs the upper hull of its options, and the steps that gain most for what they use are taken first. That
is the best plan but for one split step. `settle_core` mends that, by solving for the rows near the cutoff together.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

DIGIT_BITS = 16
DIGITS = 1 << DIGIT_BITS
CORE_ROWS = 400
MOST_PLANS = 2048  # for the core's rows so far; while there are no more, its solution is exact


@dataclass(frozen=True)
class Ladder:
    """Rows' options, with the control first, and the steps from the one that uses least to the one that gains most."""

    gains: np.ndarray  # [rows, options]
    uses: np.ndarray  # [rows, options], beyond the least
    rungs: np.ndarray  # [rows, steps + 1] options
    rates: np.ndarray  # [rows, steps], falling: the gain for each unit used, or 0 past the last step

    @classmethod
    def of(cls, gains: np.ndarray, uses: np.ndarray, sizes: np.ndarray, room: float = np.inf) -> Ladder:
        """`gains` and `uses` are for one of the `sizes` people that a row stands for. No step goes beyond `room`."""
        uses, rows = uses - uses.min(1, keepdims=True), np.arange(len(gains))
        gains = np.where(uses * sizes[:, None] <= room, gains, -np.inf)
        rungs, rates = [np.where(uses == 0, gains, -np.inf).argmax(1)], [np.full(len(rows), np.inf)]
        for _ in range(gains.shape[1] - 1):
            more, dearer = (part - part[rows, rungs[-1], None] for part in (gains, uses))
            slopes = np.divide(more, dearer, np.zeros_like(more), where=(more > 0) & (dearer > 0))
            steepest = slopes.argmax(1)
            rates.append(np.minimum(slopes[rows, steepest], rates[-1]))
            rungs.append(np.where(rates[-1] > 0, steepest, rungs[-1]))
            if not rates[-1].any():
                break
        gains = np.multiply(gains, sizes[:, None], out=gains, where=np.isfinite(gains))
        return cls(gains, uses * sizes[:, None], np.column_stack(rungs), np.column_stack(rates[1:]))

    def rises(self, values: np.ndarray) -> np.ndarray:
        """[rows, steps]: what each step adds to the `gains` or the `uses`."""
        return np.diff(np.take_along_axis(values, self.rungs, 1))


Ladders = Callable[[], Iterable[Ladder]]
"""Each call is a pass over a table."""


@dataclass(frozen=True)
class Cutoff:
    """Steps above `rate` are taken. That leaves `room` for those just at it, which together would use `tied`."""

    rate: float = 0.0
    room: float = 0.0
    tied: float = np.inf

    def chances(self, ladder: Ladder) -> np.ndarray:
        """[rows, options], were ties settled by lot."""
        taken = (ladder.rates > self.rate) + (ladder.rates == self.rate) * self.room / self.tied
        chances, rows = np.zeros(ladder.gains.shape), np.arange(len(taken))
        for rung, stopping in zip(ladder.rungs.T, -np.diff(taken, prepend=1, append=0).T, strict=True):
            chances[rows, rung] += stopping
        return chances


def find_cutoff(ladders: Ladders, room: float) -> Cutoff:
    """The exact cutoff, in four passes.

    Positive floats sort as their bits do, so each pass finds one more 16-bit digit of the first rate left out.
    """
    prefix, tied = 0, 0.0
    for shift in range(64 - DIGIT_BITS, -1, -DIGIT_BITS):
        used = np.zeros(DIGITS)
        for ladder in ladders():
            bits = ladder.rates.view(np.int64) >> shift
            chosen = (ladder.rates > 0) & (bits >> DIGIT_BITS == prefix)
            used += np.bincount(bits[chosen] % DIGITS, ladder.rises(ladder.uses)[chosen], DIGITS)
        from_top = np.append(used[::-1].cumsum()[::-1], 0)
        if not tied and from_top[0] <= room:
            return Cutoff()
        digit = int(np.flatnonzero(from_top >= min(np.nextafter(room, np.inf), from_top[0]))[-1])
        prefix, tied, room = prefix << DIGIT_BITS | digit, float(used[digit]), room - float(from_top[digit + 1])
    return Cutoff(float(np.int64(prefix).view(np.float64)), room, tied)


class Packing:
    """Whole options for a table's rows. `uses` must be whole numbers, so that sums of them are exact."""

    def __init__(self, ladders: Ladders, room: float, even: bool) -> None:
        """`even` says that every step uses the same, so that none is split."""
        self._cutoff, self._tied_seen, self._rows_seen = find_cutoff(ladders, room), 0.0, 0
        self._core = self._settled = np.empty(0, np.int64)
        if self._cutoff.rate and not even:
            self._core, gains, uses = _nearest(ladders, self._cutoff.rate)

            def others() -> Iterator[Ladder]:
                start = 0
                for ladder in ladders():
                    outside = ~np.isin(start + np.arange(len(ladder.rates)), self._core)
                    start += len(outside)
                    yield Ladder(*(part[outside] for part in vars(ladder).values()))

            self._settled = settle_core(gains, uses, room, self._cutoff.rate, _worth_of_room(others))
            self._cutoff = find_cutoff(others, room - uses[np.arange(len(uses)), self._settled].sum())

    def choose(self, ladder: Ladder) -> np.ndarray:
        """Each row's option. Call it once for each batch, in order: the first of tied rows get the room."""
        cutoff, rows = self._cutoff, np.arange(len(ladder.rates))
        here = (self._core >= self._rows_seen) & (self._core < self._rows_seen + len(rows))
        core = self._core[here] - self._rows_seen
        tied = (ladder.rates == cutoff.rate) & (ladder.rates > 0)
        tied[core] = False
        wanted = ladder.rises(ladder.uses) * tied
        placed = tied & (self._tied_seen + wanted.cumsum().reshape(tied.shape) <= cutoff.room)
        chosen = ladder.rungs[rows, ((ladder.rates > cutoff.rate) | placed).sum(1)]
        chosen[core] = self._settled[here]
        self._tied_seen += wanted.sum()
        self._rows_seen += len(rows)
        return chosen


def _nearest(ladders: Ladders, rate: float) -> list[np.ndarray]:
    """The places, gains and uses of the rows with a step nearest to this rate."""
    kept: list[np.ndarray] = []
    start = 0
    for ladder in ladders():
        with np.errstate(divide="ignore"):
            distances = abs(np.log(ladder.rates) - np.log(rate)).min(1)
        found = [distances, start + np.arange(len(distances)), ladder.gains, ladder.uses]
        start += len(distances)
        found = [np.concatenate(pair) for pair in zip(kept, found, strict=True)] if kept else found
        nearest = found[0].argsort(kind="stable")[:CORE_ROWS]
        kept = [part[nearest] for part in found]
    return kept[1:]


def _worth_of_room(ladders: Ladders) -> Callable[[np.ndarray], np.ndarray]:
    """About what these rows would gain with each amount of room. Steps of about one rate count as all alike."""
    sums = np.zeros((3, DIGITS))
    for ladder in ladders():
        real = ladder.rates > 0
        digits = ladder.rates[real].view(np.int64) >> (64 - DIGIT_BITS)
        rises = (None, ladder.rises(ladder.uses)[real], ladder.rises(ladder.gains)[real])
        sums += [np.bincount(digits, rise, DIGITS) for rise in rises]
    steps, uses, gains = np.column_stack([sums[:, sums[1] > 0][:, ::-1], [1, 1, 0]])
    used, gained = uses.cumsum() - uses, gains.cumsum() - gains

    def worth(room: np.ndarray) -> np.ndarray:
        last = used.searchsorted(room, "right") - 1
        fitting = np.floor((room - used[last]) / uses[last] * steps[last]) - 1  # the last may be too large
        return gained[last] + fitting.clip(min=0) * gains[last] / steps[last]

    return worth


def settle_core(
    gains: np.ndarray, uses: np.ndarray, room: float, rate: float, worth: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """The best option of each row, given the `worth` of any room that they leave (Nemhauser and Ullmann, 1969).

    Row by row, it keeps the plans that no other beats in both use and gain. Where they are too many, it keeps the
    best at this `rate` in each narrow range of use.
    """
    used, gained, origins = np.zeros(1), np.zeros(1), []
    for row_gains, row_uses in zip(gains, uses, strict=True):
        used, gained = (used[:, None] + row_uses).ravel(), (gained[:, None] + row_gains).ravel()
        kept = np.lexsort((-gained, used))[: np.count_nonzero(used <= room)]
        kept = kept[gained[kept] > np.append(-np.inf, np.maximum.accumulate(gained[kept])[:-1])]
        if len(kept) > MOST_PLANS:
            ranges = np.ceil(used[kept] / used[kept[-1]] * MOST_PLANS)
            best_first = np.lexsort((rate * used[kept] - gained[kept], ranges))
            kept = kept[best_first[np.unique(ranges, return_index=True)[1]]]
        used, gained = used[kept], gained[kept]
        origins.append(kept)
    plan, chosen = int((gained + worth(room - used)).argmax()), []
    for kept in reversed(origins):
        plan, option = divmod(int(kept[plan]), gains.shape[1])
        chosen.append(option)
    return np.array(chosen[::-1], np.int64)
