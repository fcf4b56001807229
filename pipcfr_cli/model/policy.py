"""Whom to treat: the rows where `value * effect` exceeds the cost, the best first if a budget limits them."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from pipcfr_cli.core.errors import InputError
from pipcfr_cli.core.names import fold
from pipcfr_cli.encoding import Outline

DIGIT_BITS = 16


@dataclass(frozen=True)
class Policy:
    value: float = 1.0  # of one unit of Y; negative where lower is better
    cost: float | Mapping[str, float] = 0.0  # of treating a row: one for all arms, or one for each by name
    budget: float | None = None  # the largest share of rows to treat

    def __post_init__(self) -> None:
        if not math.isfinite(self.value) or self.value == 0:
            raise InputError(f"--value is {self.value}. Give the worth of one unit of the outcome, other than 0.")
        for cost in self.cost.values() if isinstance(self.cost, Mapping) else [self.cost]:
            if not math.isfinite(cost):
                raise InputError(f"--cost is {cost}. Give the cost of treating one row, as a number.")
        if self.budget is not None and not 0 <= self.budget <= 1:
            raise InputError(f"--budget is {self.budget}. Give a share of rows from 0 to 1, such as 0.2 for 20%.")

    def costs(self, arms: Sequence[str]) -> np.ndarray:
        """The cost of each arm but the control, which is `arms[0]`."""
        treatments = list(arms[1:])
        if not isinstance(self.cost, Mapping):
            return np.full(len(treatments), float(self.cost))
        by_arm = {fold(str(arm)): cost for arm, cost in self.cost.items()}
        if len(by_arm) < len(self.cost) or by_arm.keys() != set(map(fold, treatments)):
            raise InputError(
                f"--cost names {list(self.cost)}, but the arms other than the control are {treatments}. "
                "Give --cost ARM=C once for each of them, or one --cost C for all."
            )
        return np.array([float(by_arm[fold(arm)]) for arm in treatments])

    def per_arm(self, study: Outline) -> "Policy":
        """With a cost for each arm. One cost for a dose is for each unit above the control's."""
        units = 1 if isinstance(self.cost, Mapping) else np.array(study.amounts[1:])
        return replace(self, cost=dict(zip(study.arms[1:], self.costs(study.arms) * units, strict=True)))

    def gains(self, effects: np.ndarray, arms: Sequence[str]) -> np.ndarray:
        """What each arm earns over the control, net of cost. Both are [rows, arms - 1]; effects in Y's unit."""
        return self.value * effects.astype(np.float64) - self.costs(arms)


@dataclass(frozen=True)
class Cutoff:
    """Rows that gain more than `gain` are treated, and so are `places` of the `tied` rows that gain just that."""

    gain: float = 0.0
    places: int = 0
    tied: int = 1


def find_cutoff(gains: Callable[[], Iterable[np.ndarray]], budget: float) -> Cutoff:
    """The exact cutoff, in four passes over the rows' best gains and fixed memory.

    Positive floats sort as their bits do, so each pass counts one more 16-bit digit of the first gain left out.
    """
    prefix, places, tied = 0, 0, 0
    for shift in range(64 - DIGIT_BITS, -1, -DIGIT_BITS):
        rows, counts = 0, np.zeros(1 << DIGIT_BITS, np.int64)
        for batch in gains():
            rows += len(batch)
            bits = batch[batch > 0].view(np.int64) >> shift
            np.add.at(counts, bits[bits >> DIGIT_BITS == prefix] % len(counts), 1)
        if not tied:
            places = math.floor(Fraction(str(budget)) * rows)  # in floats, 0.29 * 100 is under 29
            if counts.sum() <= places:
                return Cutoff()
        digit = int(np.flatnonzero(counts[::-1].cumsum()[::-1] > places)[-1])
        prefix, tied = prefix << DIGIT_BITS | digit, int(counts[digit])
        places -= int(counts[digit + 1 :].sum())
    return Cutoff(float(np.int64(prefix).view(np.float64)), places, tied)


class Recommender:
    """A policy applied to one table. Effects are [rows, arms - 1], in Y's unit."""

    def __init__(self, policy: Policy, arms: Sequence[str], effects: Callable[[], Iterable[np.ndarray]]) -> None:
        """Each call of `effects` is a pass over the table's batches. Only a budget needs them."""
        self.policy, self.arms = policy, arms
        self._cutoff, self._tied_seen = Cutoff(), 0
        if policy.budget is not None:
            self._cutoff = find_cutoff(lambda: (policy.gains(batch, arms).max(1) for batch in effects()), policy.budget)

    def recommend(self, effects: np.ndarray) -> np.ndarray:
        """Each row's arm, 0 for the control. Call it once for each batch: the first of tied rows get the places."""
        gains = self.policy.gains(effects, self.arms)
        best = gains.max(1)
        tied = best == self._cutoff.gain
        placed = tied & (self._tied_seen + tied.cumsum() <= self._cutoff.places)
        self._tied_seen += int(tied.sum())
        return np.where((best > self._cutoff.gain) | placed, gains.argmax(1) + 1, 0)

    def probabilities(self, effects: np.ndarray) -> np.ndarray:
        """Each row's chance of each arm but the control, were ties settled by lot. Row order plays no part."""
        gains, cutoff = self.policy.gains(effects, self.arms), self._cutoff
        best = gains.max(1)
        treated = (best > cutoff.gain) + (best == cutoff.gain) * cutoff.places / cutoff.tied
        return np.eye(gains.shape[1])[gains.argmax(1)] * treated[:, None]
