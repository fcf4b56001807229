"""What a sample shows well enough: leading columns, overlap, balance and columns that give too much away."""

import numpy as np

from pipcfr_cli.encoding import Study
from pipcfr_cli.evaluation.balance import imbalance, inverse_propensities, poorly_compared
from pipcfr_cli.evaluation.columns import cut_columns, explaining, ranks
from pipcfr_cli.evaluation.scored import ROUNDING, Scored
from pipcfr_cli.stats.results import Balance, Driver, Histogram

DRIVERS = 4  # the most that are named
DRIVER_SHARE = 0.03  # the least share of the variance of predicted effects that makes a column worth naming
GIVES_AWAY_T, GIVES_AWAY_Y = 0.8, 0.94  # shares of variance
DOMINANT = 0.5  # one row's share of the outcome's variance
FEWEST_ROWS = 30  # to accuse a column or a row
NEARLY_CONSTANT = 1e-3  # the spread of an encoded column whose balance means nothing
BARS = 30  # of a histogram


class Sample:
    def __init__(self, x: np.ndarray, rows: Scored, study: Study) -> None:
        self.rows, self.shares = rows, study.shares
        self._study, self._columns = study, cut_columns(x, study.x)
        spread = x.std(0)
        self._standardised = x / np.where(spread > NEARLY_CONSTANT, spread, np.inf)

    def spread(self, arm: int) -> Histogram | None:
        """The predicted effects, with the outer half percent at each end drawn in."""
        rows = self.rows[self.rows.predicted]
        effect = rows.effects[:, arm - 1]
        if not len(effect):
            return None
        low, high = np.quantile(effect, [0.005, 0.995])
        margin = 1e-3 * self._study.outcome.scale
        return _histogram(effect.clip(low, high), rows.weight, low - margin, high + margin)

    def drivers(self, arm: int) -> list[Driver]:
        rows = self.rows
        effect = (rows.effects - rows.fold_offsets(rows.effects)[rows.fold])[:, arm - 1]
        if not rows.predicted.any() or effect[rows.predicted].std() < ROUNDING * self._study.outcome.scale:
            return []
        leading = explaining(self._columns, effect, rows.predicted)[:DRIVERS]
        return [
            Driver(column=column.name, share=share, effects=column.profile(effect, rows.predicted))
            for share, column in leading
            if share >= DRIVER_SHARE
        ]

    def propensities(self, arm: int) -> list[Histogram]:
        sides = (self.rows[self.rows.arm == side] for side in (0, arm))
        return [_histogram(side.propensity[:, arm], side.weight, 0, 1) for side in sides]

    def where_overlap_is_poor(self, arm: int) -> str | None:
        return self._where(poorly_compared(self.rows, arm, self.shares))

    def where_outcomes_lack(self) -> str | None:
        return self._where((~self.rows.observed).astype(int))

    def _where(self, marked: np.ndarray) -> str | None:
        """The column that best tells the marked rows from the rest, and where on it they are commonest."""
        everyone = np.ones(len(marked), bool)
        for _, column in explaining(self._columns, marked, everyone)[:1]:
            worst = max(column.profile(marked, everyone), key=lambda point: point.mean)
            return f"'{column.name}' is {'about ' * worst.on_scale}{worst.value}"
        return None

    def balance(self, arm: int) -> Balance | None:
        rows, x = self.rows, self._standardised
        if not x.shape[1] or not all(rows.weight[rows.arm == side].sum() for side in (0, arm)):
            return None
        inverse = inverse_propensities(rows, self.shares)[np.arange(len(x)), rows.arm]
        before, _ = imbalance(x, rows, arm, rows.weight)
        after, by_chance = imbalance(x, rows, arm, rows.weight * inverse)
        column = self._study.x.features[int(after.argmax())].source
        return Balance(before=before.max(), after=after.max(), column=column, by_chance=by_chance)

    def giving_away_treatment(self) -> list[str]:
        arm = self.rows.arm
        pairs = (np.isin(arm, [0, other]) for other in range(1, len(self.shares)))
        return list(dict.fromkeys(name for pair in pairs for name in self._giving_away(arm, pair, GIVES_AWAY_T)))

    def giving_away_outcome(self) -> list[str]:
        places, observed = np.zeros(len(self.rows.y)), self.rows.observed
        places[observed] = ranks(self.rows.y[observed])
        return self._giving_away(places, observed, GIVES_AWAY_Y)

    def dominant_outcome(self) -> float | None:
        """The one outcome, if any, that holds most of the variance."""
        rows = self.rows[self.rows.observed]
        if len(rows.y) < FEWEST_ROWS or self._study.outcome.kind == "binary":
            return None
        squares = rows.weight * (rows.y - rows.y.mean()) ** 2
        return float(rows.y[squares.argmax()]) if squares.max() > DOMINANT * squares.sum() else None

    def _giving_away(self, target: np.ndarray, rows: np.ndarray, least: float) -> list[str]:
        shares = explaining(self._columns, target, rows) if rows.sum() >= FEWEST_ROWS else []
        return [column.name for share, column in shares if share >= least]


def _histogram(values: np.ndarray, weight: np.ndarray, low: float, high: float) -> Histogram:
    sums, edges = np.histogram(values, BARS, (low, high), weights=weight)
    return Histogram(edges=edges.tolist(), shares=(sums / (sums.sum() or 1)).tolist())
