"""Whether the model's differences between rows are real."""

import numpy as np

from pipcfr_cli.evaluation.ranking import Ranking
from pipcfr_cli.evaluation.result import Arm, Group
from pipcfr_cli.evaluation.scored import ROUNDING, Scored
from pipcfr_cli.evaluation.tally import Tally
from pipcfr_cli.rows import Team

FIFTHS = ("highest", "2nd", "middle", "4th", "lowest")
FEWEST_OUTCOMES = 20  # in each of the two arms, for a ranking to be judged
FEWEST_CLUSTERS = 5


class Variation:
    """One arm's ranking measures, calibration and error, over the rows that have a prediction."""

    def __init__(self, arm: int, sample: Scored, folds: int, scale: float) -> None:
        self.arm, self._by_fifth = arm, Tally(len(FIFTHS))
        self._ranking = Ranking(sample.effects[:, arm - 1], sample.fold, folds, ROUNDING * scale)

    def add(self, rows: Scored) -> None:
        weight, effect, score = rows.weight, rows.effects[:, self.arm - 1], rows.score(self.arm)
        place = self._ranking.add(effect, rows.fold, rows.cluster, weight, score)
        self._by_fifth.add(
            rows.cluster,
            (place * len(FIFTHS)).astype(int),
            weight=weight,
            rows=np.ones_like(weight),
            controls=rows.observed & (rows.arm == 0),
            treated=rows.observed & (rows.arm == self.arm),
            score=weight * score,
            effect=weight * effect,
            fit=weight * effect * (2 * score - effect),  # score² less (score - effect)²
        )

    def pool(self, team: Team) -> None:
        self._ranking.pool(team)
        self._by_fifth.pool(team)

    def record(self, arm: Arm) -> None:
        """Write the measures into `arm`, unless the rows are too few for them."""
        tally = self._by_fifth
        outcomes = min(tally.total("controls"), tally.total("treated"))
        if outcomes < FEWEST_OUTCOMES or np.count_nonzero(tally.by_cluster("weight")) < FEWEST_CLUSTERS:
            return
        ranks = self._ranking.measure()
        arm.autoc, arm.qini, arm.gain_curve = ranks.autoc, ranks.qini, ranks.gain_curve
        arm.error_saved = tally.jackknife(lambda mean: mean["fit"] - mean["score"] ** 2)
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
