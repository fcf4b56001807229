"""What a survey keeps of the outcome, the weights, the known propensities, the clusters and the ids."""

import math

import numpy as np
import polars as pl

from pipcfr_cli.core.roles import Roles
from pipcfr_cli.encoding.levels import hash_clusters
from pipcfr_cli.encoding.rows import HashSample, Outcome
from pipcfr_cli.encoding.views import AUXILIARY
from pipcfr_cli.tables import Batch
from pipcfr_cli.tables.cells import is_missing, parse_numbers

LARGEST = 1e100  # so that sums of squares stay finite
COUNTED_CLUSTERS = 1 << 17
SAMPLED_IDS = 4096
REPEATED = 0.01  # of rows; a few ids given twice change nothing
MASS_AT_ZERO = 0.001  # of the rows; with fewer zeros, nothing shows that 0 is a floor


class Moments:
    """The exact mean and spread of a stream of numbers, and what shows their kind."""

    def __init__(self) -> None:
        self.count, self.mean, self._squares, self._zeros = 0, 0.0, 0.0, 0
        self.least, self.most, self._between = math.inf, -math.inf, False

    def add(self, values: np.ndarray) -> None:
        if len(values):
            part = Moments()
            part.count, part.mean = len(values), float(values.mean())
            part.least, part.most = float(values.min()), float(values.max())
            part._squares = float(np.square(values - part.mean).sum())
            part._zeros = len(values) - int(np.count_nonzero(values))
            part._between = bool(((part.least < values) & (values < part.most)).any())
            self.merge(part)

    def merge(self, other: Moments) -> None:
        if not other.count:
            return
        count, gap = self.count + other.count, other.mean - self.mean
        ends = (self.least, self.most, other.least, other.most)
        self._squares += other._squares + gap**2 * self.count * other.count / count
        self.mean += gap * (other.count / count)
        self.count, self.least, self.most = count, min(self.least, other.least), max(self.most, other.most)
        self._between |= other._between or any(self.least < end < self.most for end in ends)
        self._zeros += other._zeros

    @property
    def varies(self) -> bool:
        return self.least < self.most and self._squares / self.count > 0

    def outcome(self) -> Outcome:
        mean, scale = self.mean, math.sqrt(self._squares / self.count)
        if not self._between:
            return Outcome(kind="binary", mean=mean, scale=scale, low=self.least, high=self.most)
        if self.least == 0 and self._zeros >= max(2, MASS_AT_ZERO * self.count):
            return Outcome(kind="nonnegative", mean=mean, scale=scale, low=0)
        return Outcome(kind="continuous", mean=mean, scale=scale)


class Census:
    def __init__(self, roles: Roles, outcome_is_words: bool) -> None:
        self._roles, self._outcome_is_words = roles, outcome_is_words
        self.outcome, self.weight, self.propensity_sum, self.auxiliary = (Moments() for _ in range(4))
        self.propensities = {column: Moments() for column in roles.propensity_columns}
        self.cluster_hashes = np.empty(0, np.uint64)  # the smallest
        self._ids = HashSample(SAMPLED_IDS)  # it holds all the rows of each id in it

    def add(self, batch: Batch) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        """The outcome, NaN where there is none; the weights; and whatever other columns were read."""
        roles, others = self._roles, []
        y = self._outcomes(batch)
        y = _checked(batch, roles.Y, y, ~(abs(y) > LARGEST), "is too large for an outcome. Correct or empty the cell.")
        self.outcome.add(y[~np.isnan(y)])
        weight = np.ones(len(batch))
        if roles.weight:
            weight = batch.number(roles.weight)
            fix = "is no weight. Give every row a number of 0 or more."
            weight = _checked(batch, roles.weight, weight, (weight >= 0) & (weight < LARGEST), fix)
        self.weight.add(np.nan_to_num(weight))
        total = np.zeros(len(batch))
        for propensity in roles.propensities:
            if isinstance(propensity, str):
                values = batch.number(propensity)
                fix = "is no propensity. Give every row a chance above 0 and below 1."
                others.append(_checked(batch, propensity, values, (values > 0) & (values < 1), fix))
                self.propensities[propensity].add(np.nan_to_num(others[-1]))
            total += others[-1] if isinstance(propensity, str) else np.clip(propensity, -1, 2)
        self.propensity_sum.add(total[~np.isnan(total)])
        if roles.question:
            others.append(batch.number(AUXILIARY))
            self.auxiliary.add(others[-1])
        if roles.cluster:
            others.append(hashes := hash_clusters(batch, roles.cluster))
            self._add_clusters(hashes)
        elif roles.id and not roles.count:
            ids = batch.series(roles.id)
            ids = ids.filter(~is_missing(ids)) if ids.dtype == pl.String else ids.drop_nulls().drop_nans()
            self._ids.add(ids.hash().to_numpy())
        return y, weight, others

    def merge(self, other: Census) -> None:
        for own, others in zip(self._moments(), other._moments(), strict=True):
            own.merge(others)
        self._add_clusters(other.cluster_hashes)
        self._ids.add(other._ids.hashes)

    def _moments(self) -> list[Moments]:
        return [self.outcome, self.weight, self.propensity_sum, self.auxiliary, *self.propensities.values()]

    def _add_clusters(self, hashes: np.ndarray) -> None:
        self.cluster_hashes = np.union1d(self.cluster_hashes, hashes)[:COUNTED_CLUSTERS]

    @property
    def ids_repeat(self) -> bool:
        return len(np.unique(self._ids.hashes)) < (1 - REPEATED) * len(self._ids.hashes)

    def _outcomes(self, batch: Batch) -> np.ndarray:
        column = self._roles.Y
        if self._outcome_is_words and not batch.part.codes(column):
            for row in parse_numbers(batch.text(column), ".", flags=True)[1][:1]:
                batch.complain(column, row, "is no outcome. Y must be numbers, or yes and no: recode it as 1 and 0.")
        return batch.number(column, flags=self._outcome_is_words)


def _checked(batch: Batch, column: str, values: np.ndarray, good: np.ndarray, problem: str) -> np.ndarray:
    batch.check(column, good, problem)
    return np.where(good, values, np.nan)
