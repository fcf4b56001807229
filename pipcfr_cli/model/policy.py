"""Whom to treat: the rows where `value * effect` exceeds the cost, the best first if a budget limits them."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from pipcfr_cli.core import InputError, fold
from pipcfr_cli.encoding import Outline
from pipcfr_cli.model.knapsack import Ladder, Packing
from pipcfr_cli.stats.results import Terms
from pipcfr_cli.tables import Batch, Table, in_threads

MONEY_BITS = 40  # a budget is counted in 2**40 parts or so, and each cost is rounded up to whole ones
MOST_MONEY = 1e100  # sums and squares of anything smaller stay finite

Cost = float | str  # a number, or the name of a column


@dataclass(frozen=True)
class Policy:
    value: float = 1.0  # of one unit of Y; negative where lower is better
    cost: Cost | Mapping[str, Cost] = 0.0  # of treating a row: one for all arms, or one for each by name
    budget: float | None = None  # the largest share of rows to treat
    spend: float | None = None  # the most that the costs may add up to

    def __post_init__(self) -> None:
        costs = list(self.cost.values()) if isinstance(self.cost, Mapping) else [self.cost]
        if not 0 < abs(self.value) < MOST_MONEY:
            raise InputError(f"--value is {self.value}. Give the worth of one unit of the outcome, other than 0.")
        for cost in costs:
            if not (cost.strip() if isinstance(cost, str) else abs(cost) < MOST_MONEY):
                raise InputError(f"--cost is {cost!r}. Give the cost of treating one row, as a number or a column.")
        if self.budget is not None and not 0 <= self.budget <= 1:
            raise InputError(
                f"--budget is {self.budget}. Give a share of rows from 0 to 1, such as 0.2 for 20%. "
                "For a budget in money, use --spend."
            )
        if self.spend is None:
            return
        if not 0 <= self.spend < MOST_MONEY:
            raise InputError(f"--spend is {self.spend}. Give the most that may be spent in all, as 0 or more.")
        if not any(costs):
            raise InputError("--spend limits the sum of the costs, and there are none. Give --cost too.")
        if self.budget is not None:
            raise InputError("--budget limits the share of rows, and --spend the money. Give one of them.")

    @property
    def limited(self) -> bool:
        return self.budget is not None or self.spend is not None

    def costs(self, arms: Sequence[str]) -> list[Cost]:
        """The cost of each arm but the control, which is `arms[0]`."""
        treatments = list(arms[1:])
        if not isinstance(self.cost, Mapping):
            return [self.cost] * len(treatments)
        by_arm = {fold(str(arm)): cost for arm, cost in self.cost.items()}
        if len(by_arm) < len(self.cost) or by_arm.keys() != set(map(fold, treatments)):
            raise InputError(
                f"--cost names {list(self.cost)}, but the arms other than the control are {treatments}. "
                "Give --cost ARM=C once for each of them, or one --cost C for all."
            )
        return [by_arm[fold(arm)] for arm in treatments]

    def terms(self, study: Outline) -> Terms:
        cost = {str(arm): cost for arm, cost in self.cost.items()} if isinstance(self.cost, Mapping) else self.cost
        return Terms(value=self.value, cost=cost, per_unit=study.roles.dose, budget=self.budget, spend=self.spend)

    def per_arm(self, study: Outline) -> Tariff:
        """One cost for a dose is for each unit above the control's."""
        units = [1.0] * (len(study.arms) - 1) if isinstance(self.cost, Mapping) else study.amounts[1:]
        return Tariff(self, self.costs(study.arms), units)


class Options(NamedTuple):
    """What each arm would do for some rows. The control comes first, and gains and costs nothing."""

    gains: np.ndarray  # [rows, arms], net of the costs
    costs: np.ndarray  # [rows, arms]
    sizes: np.ndarray  # [rows], the people that each stands for


class Tariff:
    """A policy with a cost for each arm but the control, which is for so many `units` of it."""

    def __init__(self, policy: Policy, costs: Sequence[Cost], units: Sequence[float]) -> None:
        self.policy, self._costs = policy, list(zip(costs, units, strict=True))
        self.columns = list(dict.fromkeys(cost for cost in costs if isinstance(cost, str)))

    @property
    def flat_cost(self) -> float | None:
        """The one positive cost of every row and arm, if there is such."""
        costs = set() if self.columns else {float(cost) * unit for cost, unit in self._costs}
        return min(costs) if len(costs) == 1 and min(costs) > 0 else None

    def require(self, table: Table) -> None:
        try:
            table.header.require(self.columns)
        except InputError as error:
            raise InputError(f"--cost must be a number, such as 2.5, or a column. {error}") from None

    def read(self, batch: Batch) -> np.ndarray:
        """[rows, columns]: the cells that hold costs."""
        cells = np.empty((len(batch), len(self.columns)))
        for place, column in enumerate(self.columns):
            cells[:, place] = replace(batch, problems={}).number(column)  # any bad cell gets the message below
            fix = "is no cost. --cost needs a number in every row: write 0 where treating is free."
            batch.check(column, abs(cells[:, place]) < MOST_MONEY, fix)
        return cells

    def options(self, effects: np.ndarray, cells: np.ndarray, sizes: np.ndarray) -> Options:
        """`effects` are [rows, arms - 1], in Y's unit, and `cells` are what `read` gave."""
        gains, costs = np.zeros((2, len(self._costs) + 1, len(effects))).mT  # NumPy is slow along a short last axis
        for arm, (cost, unit) in enumerate(self._costs, 1):
            costs[:, arm] = unit * (cells[:, self.columns.index(cost)] if isinstance(cost, str) else cost)
        gains[:, 1:] = self.policy.value * effects.astype(np.float64) - costs[:, 1:]
        return Options(gains, costs, sizes)

    def uses(self, options: Options) -> np.ndarray:
        """[rows, arms]: what each arm takes of the limit, in money or in places."""
        return options.costs if self.policy.spend is not None else _places(options)

    def limit(self, rows: float) -> float:
        """On the mean of `uses`, in a table of so many rows."""
        policy = self.policy
        return policy.spend / rows if policy.spend is not None else math.inf if policy.budget is None else policy.budget


class Recommender:
    """A policy applied to one table. It never passes a limit."""

    def __init__(self, tariff: Tariff, table: Callable[[], Iterable[Options]]) -> None:
        """Each call of `table` is a pass over its batches. Only a limit needs them."""
        policy, self._packing, self._spent = tariff.policy, None, 0.0
        self._parts: float | None = None  # to one unit of money, where it is money that is counted
        if not policy.limited:
            return
        totals = [
            (batch.sizes.sum(), batch.sizes.max(initial=1), -batch.sizes @ batch.costs.min(1)) for batch in table()
        ]
        people, largest, refunds = zip(*totals, strict=True)
        if policy.spend is None:
            self._room = float(math.floor(_as_typed(policy.budget) * int(sum(people))))
        elif tariff.flat_cost:
            self._room = float(math.floor(_as_typed(policy.spend) / _as_typed(tariff.flat_cost)))
        else:
            self._parts = parts = 2.0 ** (MONEY_BITS - max(math.frexp(policy.spend + sum(refunds))[1], -300))
            refunded = sum(-batch.sizes @ self._uses(batch).min(1) for batch in table()) if any(refunds) else 0
            self._room = math.floor(policy.spend * parts) + float(refunded)
        self._packing = Packing(
            lambda: in_threads(self._ladder, table()), self._room, not self._parts and max(largest) == 1
        )

    def recommend(self, options: Options) -> np.ndarray:
        """Each row's arm, 0 for the control. Call it once for each batch, in order."""
        chosen = self._packing.choose(self._ladder(options)) if self._packing else options.gains.argmax(1)
        self._spent += float((options.sizes * options.costs[np.arange(len(chosen)), chosen]).sum())
        return chosen

    @property
    def spent(self) -> float:
        """On the rows so far. The last digits of a sum of floats are only rounding."""
        return float(f"{self._spent:.13g}")

    def _uses(self, options: Options) -> np.ndarray:
        return np.ceil(options.costs * self._parts) if self._parts else _places(options)

    def _ladder(self, options: Options) -> Ladder:
        return Ladder.of(options.gains, self._uses(options), options.sizes, self._room)


def _places(options: Options) -> np.ndarray:
    return np.ones_like(options.costs) * (np.arange(options.costs.shape[1]) > 0)


def _as_typed(number: float | None) -> Fraction:
    """In floats, 0.29 * 100 is under 29."""
    return Fraction(str(number))
