"""Whether the model's differences between rows are real."""

from pipcfr_cli.evaluation.scored import ROUNDING, Scored
from pipcfr_cli.stats.ranking import Ranking
from pipcfr_cli.stats.results import Arm, Group, Interval
from pipcfr_cli.stats.tally import Gather, Tally

FIFTHS = ("highest", "2nd", "middle", "4th", "lowest")
FEWEST_OUTCOMES = 20  # in each of the two arms, for a ranking to be judged
FEWEST_CLUSTERS = 5


class Variation:
    """One arm's ranking measures, calibration and error, over the rows that have a prediction."""

    def __init__(self, arm: int, sample: Scored, folds: int, scale: float) -> None:
        self.arm, self._by_fifth = arm, Tally(len(FIFTHS))
        self._ranking = Ranking(sample.effects[:, arm - 1], sample.fold, folds, ROUNDING * scale)
        self._offsets = sample.fold_offsets(sample.effects)[:, arm - 1]
        self._widening = sample.widening

    def add(self, rows: Scored) -> None:
        weight, effect, score = rows.weight, rows.effects[:, self.arm - 1], rows.score(self.arm)
        place = self._ranking.add(effect, rows.fold, rows.cluster, weight, score)
        effect = effect - self._offsets[rows.fold]
        fit = effect * (2 * score - effect)  # score² less (score - effect)²
        fifth = (place * len(FIFTHS)).astype(int)
        self._by_fifth.add(rows.cluster, fifth, **rows.group_sums(self.arm), effect=weight * effect, fit=weight * fit)

    def pool(self, gather: Gather) -> None:
        self._ranking.pool(gather)
        self._by_fifth.pool(gather)

    def record(self, arm: Arm) -> None:
        """Write the measures into `arm`, unless the rows are too few for them."""
        tally = self._by_fifth
        outcomes = min(tally.total("controls"), tally.total("treated"))
        if outcomes < FEWEST_OUTCOMES or tally.clusters("weight") < FEWEST_CLUSTERS:
            return
        ranks = self._ranking.measure()
        saved = tally.jackknife(lambda mean: mean["fit"] - mean["score"] ** 2)
        arm.autoc, arm.qini, *arm.gain_curve = map(self._widen, [ranks.autoc, ranks.qini, *ranks.gain_curve])
        arm.error_saved = self._widen(saved) if saved else None
        arm.calibration = [
            Group(
                label=label,
                rows=round(tally.total("rows", fifth)),
                predicted=tally.total("effect", fifth) / tally.total("weight", fifth),
                observed=tally.mean("score", fifth),
            )
            for fifth, label in enumerate(FIFTHS)
            if tally.total("weight", fifth)
        ]

    def _widen(self, found: Interval) -> Interval:
        return found.stretched(self._widening)
