"""What following the model would earn, and what simple plans would, by the doubly robust scores."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pipcfr_cli.evaluation.scored import Scored
from pipcfr_cli.model.knapsack import Ladder, find_cutoff
from pipcfr_cli.model.policy import Options, Tariff
from pipcfr_cli.stats.results import Evaluation, Interval, PolicyValue
from pipcfr_cli.stats.tally import Gather, Means, Tally

MODEL = "model"


class Plan(NamedTuple):
    """One of the tallied ways to choose arms, followed for a random `part` of the rows."""

    name: str
    part: float
    shares: np.ndarray  # [arms - 1] of rows


class Earnings:
    def __init__(self, tariff: Tariff, arms: Sequence[str], sample: Scored, rows: int) -> None:
        """A limit's cutoff comes from the sample, which is all of a small table of so many `rows`."""
        self.tariff, self.treatments, self.rows = tariff, list(arms[1:]), rows
        self._limit, self._tally = tariff.limit(rows), Tally()
        self._averages: list[Interval | None] = [None] * len(self.treatments)
        self._moves, self._allowances = np.zeros((2, len(self.treatments)))
        self._offsets, self._widening = sample.fold_offsets(sample.predicted_payoffs), sample.widening
        if tariff.policy.limited:
            options = self._predicted(sample)
            room = options.sizes @ (self._limit - tariff.uses(options).min(1))
            ladder = self._ladder(options)
            self._cutoff = find_cutoff(lambda: [ladder], room)

    def options(self, rows: Scored, effects: np.ndarray) -> Options:
        return self.tariff.options(effects, rows.costs, rows.policy_weight)

    def _predicted(self, rows: Scored) -> Options:
        return self.options(rows, rows.predicted_payoffs - self._offsets[rows.fold])

    def _ladder(self, options: Options) -> Ladder:
        return Ladder.of(options.gains, self.tariff.uses(options), options.sizes)

    def add(self, rows: Scored, others: Mapping[str, np.ndarray] = {}) -> None:
        """`others` are further ways to choose, by name: the arm that each gives to these rows."""
        predicted, observed = self._predicted(rows), self.options(rows, rows.payoffs)
        weight, certain = rows.policy_weight[:, None], np.eye(1 + len(self.treatments))
        ways = {name: certain[arms] for name, arms in {MODEL: predicted.gains.argmax(1), **others}.items()}
        if self.tariff.policy.limited:
            ways[MODEL] = self._cutoff.chances(self._ladder(predicted))
        sums: dict[str, np.ndarray] = {}
        for quantity, by_arm in (("gain", weight * observed.gains), ("cost", weight * observed.costs)):
            sums |= {f"{quantity} {arm}": values for arm, values in enumerate(by_arm.T[1:])}
            sums |= {f"{quantity} {name}": (chances * by_arm).sum(1) for name, chances in ways.items()}
        for name, chances in ways.items():
            sums |= {f"share {name} {arm}": values for arm, values in enumerate((weight * chances).T[1:])}
        self._tally.add(rows.cluster, weight=rows.policy_weight, **sums)

    def pool(self, gather: Gather) -> None:
        self._tally.pool(gather)

    def align(self, result: Evaluation) -> None:
        """Make every gain agree with the averages that are reported, and allow for all that their intervals do."""
        for arm, found in enumerate(result.arms.values()):
            effect = found.offer if result.uptake else found.ate
            average = effect and effect.scaled(self.tariff.policy.value, -self._mean(f"cost {arm}"))
            self._averages[arm] = average
            if average and (scored := self._tally.mean(f"gain {arm}")):
                self._moves[arm] = average.estimate - scored.estimate
                self._allowances[arm] = max(average.variance - scored.variance, 0) ** 0.5

    def _mean(self, name: str) -> float:
        return self._tally.total(name) / (self._tally.total("weight") or 1)

    @property
    def nobody(self) -> Plan:
        return Plan(MODEL, 0.0, np.zeros(len(self.treatments)))

    @property
    def targeting(self) -> Plan:
        """Where the sample's cutoff lets in more than the limit, a few rows are dropped by lot."""
        return self._within_limit(MODEL, self.plan(MODEL).shares)

    def plan(self, name: str) -> Plan:
        return Plan(name, 1.0, np.array([self._mean(f"share {name} {arm}") for arm in range(len(self.treatments))]))

    def everyone(self, arm: int) -> Plan:
        return Plan(str(arm), 1.0, np.eye(len(self.treatments))[arm])

    def simple_plans(self) -> dict[str, Plan]:
        """Each arm whose effect the table shows, for all rows, or for as many at random as the limit allows."""
        return {
            label: self._within_limit(str(arm), self.everyone(arm).shares)
            for arm, label in enumerate(self.treatments)
            if self._averages[arm]
        }

    def _within_limit(self, name: str, shares: np.ndarray) -> Plan:
        used = shares.sum() if self.tariff.policy.spend is None else self._mean(f"cost {name}")
        part = self._limit / used if used > self._limit else 1.0
        return Plan(name, part, part * shares)

    def spent(self, plan: Plan) -> float:
        """On the whole table."""
        return float(f"{plan.part * self._mean(f'cost {plan.name}') * self.rows:.12g}")

    def gain(self, plan: Plan) -> Interval | None:
        """For each row of the table, over treating none."""
        if plan.name.isdecimal() and (average := self._averages[int(plan.name)]):
            return average.scaled(plan.part)
        return self.lead(plan, self.nobody)

    def lead(self, plan: Plan, other: Plan) -> Interval | None:
        """How much more `plan` gains, compared on the same rows."""
        found = self._tally.jackknife(
            lambda mean: _difference(plan.part * mean[f"gain {plan.name}"], other.part * mean[f"gain {other.name}"])
        )
        apart = _difference(plan.shares, other.shares)
        return found and found.moved(apart @ self._moves).widened(((apart * self._allowances) ** 2).sum())

    def lead_of_targeting(self, other: Plan) -> Interval | None:
        return self._stretched(self.lead(self.targeting, other))

    def _stretched(self, found: Interval | None) -> Interval | None:
        return found and found.stretched(self._widening)

    def value(self) -> PolicyValue:
        plan, arms = self.targeting, range(len(self.treatments))

        def over_random(mean: Means) -> np.ndarray:
            by_lot = sum(mean[f"share {MODEL} {arm}"] * mean[f"gain {arm}"] for arm in arms)
            return plan.part * _difference(mean[f"gain {MODEL}"], by_lot)

        return PolicyValue(
            shares=dict(zip(self.treatments, plan.shares.tolist(), strict=True)),
            spent=self.spent(plan) or None,
            over_none=self.gain(plan),
            over_all={self.treatments[arm]: self.lead_of_targeting(self.everyone(arm)) for arm in arms},
            over_random=self._stretched(self._tally.jackknife(over_random)),
        )


def _difference(first: np.ndarray, second: np.ndarray | float) -> np.ndarray:
    """Rounding is no gain."""
    return (first - second) * ~np.isclose(first, second, 1e-10, 0)
