"""Mean outcomes and average effects: over the table, where the arms overlap, and by subgroup."""

from collections.abc import Sequence

import numpy as np

from pipcfr_cli.evaluation.balance import inverse_propensities, poorly_compared
from pipcfr_cli.evaluation.scored import Scored
from pipcfr_cli.stats.overlap import poor_overlap
from pipcfr_cli.stats.results import Group, Interval, Level
from pipcfr_cli.stats.tally import Allowance, Gather, Tally

SUBGROUP_OUTCOMES = 5  # the fewest in each arm for a subgroup to get an observed effect


class Mean:
    """One arm's mean outcome."""

    def __init__(self, arm: int) -> None:
        self.arm, self._tally = arm, Tally()

    def add(self, rows: Scored) -> None:
        seen = (rows.arm == self.arm) & rows.observed
        self._tally.add(
            rows.cluster,
            weight=rows.weight,
            score=rows.weight * rows.robust[:, self.arm],
            rows=rows.arm == self.arm,
            propensity=rows.weight * rows.propensity[:, self.arm],
            assigned=rows.weight * (rows.arm == self.arm),
            seen=seen & (rows.weight > 0),
            seen_weight=rows.weight * seen,
            y=rows.weight * seen * rows.y,
        )

    def pool(self, gather: Gather) -> None:
        self._tally.pool(gather)

    def level(self, added: float) -> Level:
        tally, seen_weight = self._tally, self._tally.total("seen_weight")
        return Level(
            rows=round(tally.total("rows")),
            outcomes=round(tally.total("seen")),
            clusters=tally.clusters("seen_weight"),
            raw_mean=tally.total("y") / seen_weight if seen_weight else None,
            mean=tally.mean("score", allowance=Allowance(added)),
        )

    def surplus(self) -> Interval | None:
        """The arm's share of rows, less the share that the propensities foretell."""
        return self._tally.jackknife(lambda mean: mean["assigned"] - mean["propensity"])


class Average:
    """One arm's average effect."""

    def __init__(self, arm: int, shares: np.ndarray, subgroups: Sequence[str]) -> None:
        """`shares` are each arm's share of rows. Each column of a row's `subgroups` is an index into `subgroups`."""
        self.arm, self._shares, self._labels = arm, shares, subgroups
        self._own, self._by_overlap, self._by_subgroup = Tally(), Tally(2), Tally(len(subgroups))

    def add(self, rows: Scored) -> None:
        weight, score = rows.weight, rows.weight * rows.score(self.arm)
        poor = poorly_compared(rows, self.arm, self._shares)
        inverse = inverse_propensities(rows, self._shares)[:, [0, self.arm]].sum(1)
        noise = (weight * rows.observed * rows.residual) ** 2 * inverse
        self._by_overlap.add(
            rows.cluster, poor, weight=weight, score=score, control=weight * rows.robust[:, 0], noise=noise
        )
        own, propensity = rows.arm == self.arm, rows.propensity[:, self.arm]
        among_own = propensity * score + weight * (own - propensity) * rows.expected[:, self.arm - 1]
        lacking = weight * own * poor_overlap(rows.propensity, self._shares)[:, 0]
        self._own.add(rows.cluster, weight=weight, score=among_own, own=weight * own, lacking=lacking)
        for subgroup in rows.subgroups.T if self._labels else ():
            effect = weight * np.nan_to_num(rows.effects[:, self.arm - 1])
            sums = rows.group_sums(self.arm) | {"predicted": weight * rows.predicted, "effect": effect}
            self._by_subgroup.add(rows.cluster, subgroup.astype(int), **sums)

    def pool(self, gather: Gather) -> None:
        for tally in (self._own, self._by_overlap, self._by_subgroup):
            tally.pool(gather)

    def effect(self, added: float) -> Interval | None:
        """`added` is a variance that the scores do not show."""
        return self._by_overlap.mean("score", allowance=Allowance(added, self._borrowed()))

    def effect_among_own(self, added: float, spread: float) -> Interval | None:
        """Hahn's (1998) score. `spread` is how far the effect may differ among those with no like controls."""
        lacking = self._own.total("lacking") / (self._own.total("own") or 1)
        allowance = Allowance(added + (lacking * spread) ** 2)
        return self._own.jackknife(lambda mean: mean["score"] / mean["own"], allowance=allowance)

    def _borrowed(self) -> float:
        return self._by_overlap.total("noise") / self._by_overlap.total("weight") ** 2

    def effect_with_overlap(self) -> Interval | None:
        return self._by_overlap.mean("score", 0)

    def poor_share(self) -> float:
        return self._by_overlap.total("weight", 1) / self._by_overlap.total("weight")

    def lift(self, added: float, effect: float) -> Interval | None:
        control = self._by_overlap.mean("control", allowance=Allowance(added))
        if control is None or control.low <= 0:
            return None
        allowance = Allowance(added / control.estimate**2, self._borrowed() / control.estimate**2)
        lift = self._by_overlap.jackknife(lambda mean: mean["score"] / mean["control"], allowance=allowance)
        return lift and lift.moved(effect / control.estimate - lift.estimate)

    def subgroups(self) -> list[Group]:
        tally, groups = self._by_subgroup, []
        for code, label in enumerate(self._labels):
            rows, predicted = round(tally.total("rows", code)), tally.total("predicted", code)
            compared = min(tally.total("controls", code), tally.total("treated", code)) >= SUBGROUP_OUTCOMES
            effect = tally.total("effect", code) / predicted if predicted else None
            observed = tally.mean("score", code) if compared else None
            groups.append(Group(label=label, rows=rows, predicted=effect, observed=observed))
        return [group for group in groups if group.rows]
