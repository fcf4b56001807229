"""What each column of X contributes to a row's effects. docs/explain.md gives the method."""

from collections.abc import Sequence

import numpy as np

from pipcfr_cli.core.errors import InputError
from pipcfr_cli.model.file import FORMAT, Model
from pipcfr_cli.model.population import stand_in_rows
from pipcfr_cli.model.shapley import coalitions

ROUNDING = 1e-5  # of Y's scale; single precision alone can move an effect by nearly this much
TOLERANCE = 0.02  # of the spread of effects: the most that the shortcut for slight columns may leave unexplained
GRID = 32  # steps in a standard deviation, at which a slight column's effect is looked up


class Explainer:
    """X is encoded, [width, rows]. Contributions are [columns, arms - 1, rows], in Y's unit."""

    def __init__(self, model: Model) -> None:
        study = model.card.study
        self._program, self._unit = model.program.only(["outcomes"]), study.outcome
        self._slices, self._rounding = list(study.x.slices.values()), ROUNDING * study.outcome.scale
        self._used = [place for place, features in enumerate(self._slices) if features.stop > features.start]
        population = stand_in_rows(study.x)
        self._typical = population.mean(1, keepdims=True)
        self._typical_effects = self.effects(self._typical)
        self._tolerance = TOLERANCE * self.effects(population).std(1, keepdims=True) + self._rounding
        self._slight = self._slight_columns(population)
        self._means = self._from_typical(population)[0].mean(2, keepdims=True)
        self.base = self._typical_effects + self._means.sum(0)  # [arms - 1, 1], the population's mean effects

    def __call__(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's base [arms - 1, rows], and the contributions that lead from it to the row's effects."""
        contributions, rounding = self._from_typical(x)
        return self.base + rounding, contributions - self._means

    def effects(self, x: np.ndarray) -> np.ndarray:
        """[arms - 1, rows]"""
        outcomes = self._unit.predicted(self._program(x)["outcomes"])
        if not np.isfinite(outcomes).all():
            raise InputError(f"The model gives no number for some rows. {FORMAT.remedy}")
        return outcomes[1:] - outcomes[0]

    def _slight_columns(self, population: np.ndarray) -> list[int]:
        """The most columns that between them move the effects by no more than the tolerance."""
        effects, influences = self.effects(population), np.zeros(len(self._used))
        for at, column in enumerate(self._used):
            others = [other for other in self._used if other != column]
            changes = (effects - self._worth(population, others)) / self._tolerance
            influences[at] = np.sqrt(np.mean(changes**2, 1)).max()
        order = influences.argsort(kind="stable")
        return [self._used[at] for at in order[influences[order].cumsum() <= 1]]

    def _from_typical(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Contributions that lead from the typical row, and any rounding error that no column is there to take."""
        distance = self.effects(x) - self._typical_effects
        found = self._shapley(x, [column for column in self._used if column not in self._slight])
        for column in self._slight:
            found[column] = self._alone(x, column)
        if (doubtful := (abs(distance - found.sum(0)) > self._tolerance).any(0)).any():
            found[..., doubtful] = self._shapley(x[:, doubtful], self._used)
        found[abs(found) < self._rounding] = 0
        sizes, rest = abs(found).sum(0), distance - found.sum(0)
        found += abs(found) * np.divide(rest, sizes, out=np.zeros_like(rest), where=sizes > 0)
        return found, np.where(sizes > 0, 0, rest)

    def _shapley(self, x: np.ndarray, players: list[int]) -> np.ndarray:
        """Of these columns, while the others stay typical."""
        found = np.zeros((len(self._slices), len(self._typical_effects), x.shape[1]))
        for members, weights in zip(*coalitions(len(players)), strict=True):
            if members.any():
                worth = self._worth(x, np.compress(members, players).tolist()) - self._typical_effects
                for at in np.flatnonzero(weights):
                    found[players[at]] += weights[at] * worth
        return found

    def _worth(self, x: np.ndarray, columns: Sequence[int]) -> np.ndarray:
        """The effects of rows that are typical but for these columns."""
        own = np.zeros((len(x), 1), bool)
        for column in columns:
            own[self._slices[column]] = True
        return self.effects(np.where(own, x, self._typical))

    def _alone(self, x: np.ndarray, column: int) -> np.ndarray:
        """What a column does to the typical row. Rounded, it has few values, and the model runs once for each."""
        features = (x[self._slices[column]] * GRID).round() / GRID
        keys = np.random.RandomState(0).rand(len(features)) @ features
        _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
        rows = self._typical.repeat(len(firsts), 1)
        rows[self._slices[column]] = features[:, firsts]
        return (self.effects(rows) - self._typical_effects)[:, places]
