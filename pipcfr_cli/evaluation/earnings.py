"""What a policy would earn, by the doubly robust scores."""

from collections.abc import Sequence

import numpy as np

from pipcfr_cli.evaluation.scored import Scored
from pipcfr_cli.model.policy import Policy, Recommender
from pipcfr_cli.stats.results import Interval, PolicyValue
from pipcfr_cli.stats.tally import Gather, Means, Tally


class Earnings:
    def __init__(self, policy: Policy, arms: Sequence[str], sample: Scored) -> None:
        """A budget's cutoff comes from the sample, which is all of a small table."""
        self._recommender, self._tally = Recommender(policy, arms, lambda: [sample.predicted_payoffs]), Tally()
        self._treatments = arms[1:]

    def add(self, rows: Scored) -> None:
        recommender, weight = self._recommender, rows.policy_weight[:, None]
        probabilities = recommender.probabilities(rows.predicted_payoffs)
        gains = weight * recommender.policy.gains(rows.payoffs, recommender.arms)
        self._tally.add(
            rows.cluster,
            weight=rows.policy_weight,
            earned=(probabilities * gains).sum(1),
            **{f"share_{arm}": share for arm, share in enumerate((weight * probabilities).T)},
            **{f"gain_{arm}": gain for arm, gain in enumerate(gains.T)},
        )

    def pool(self, gather: Gather) -> None:
        self._tally.pool(gather)

    def value(self) -> PolicyValue:
        tally, arms = self._tally, dict(enumerate(self._treatments))

        def over_random(mean: Means) -> np.ndarray:
            by_lot = sum(mean[f"share_{arm}"] * mean[f"gain_{arm}"] for arm in arms)
            return (mean["earned"] - by_lot) * ~np.isclose(mean["earned"], by_lot, 1e-10, 0)  # rounding is no gain

        def over_all(arm: int) -> Interval | None:
            return tally.jackknife(lambda mean: mean["earned"] - mean[f"gain_{arm}"])

        return PolicyValue(
            shares={label: tally.total(f"share_{arm}") / tally.total("weight") for arm, label in arms.items()},
            over_none=tally.mean("earned"),
            over_all={label: over_all(arm) for arm, label in arms.items()},
            over_random=tally.jackknife(over_random),
        )
