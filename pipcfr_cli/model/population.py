"""Made-up encoded rows that stand for the training table, of which a model keeps only a summary of each column."""

from statistics import NormalDist

import numpy as np

from pipcfr_cli.encoding import Encoder
from pipcfr_cli.encoding.columns import LabelColumn, NumberColumn, checksum
from pipcfr_cli.encoding.derived import Season

ROWS = 1000
NORMAL_TENTHS = [NormalDist().inv_cdf((tenth + 0.5) / 10) for tenth in range(10)]


def stand_in_rows(encoder: Encoder) -> np.ndarray:
    """[width, ROWS]. Each column is spread as it was in training, and is independent of the others."""
    rows = np.empty((encoder.width, ROWS), np.float32)
    for column in encoder.columns:
        if column.features:
            random = np.random.RandomState(checksum(column.name))  # its stream is the same in every NumPy
            features = _labels(column, random) if isinstance(column, LabelColumn) else _numbers(column, random)
            rows[encoder.slices[column.name]] = features
    return rows


def _labels(column: LabelColumn, random: np.random.RandomState) -> np.ndarray:
    return column.patterns[:, _dealt(np.array(column.shares), random)]


def _numbers(column: NumberColumn, random: np.random.RandomState) -> np.ndarray:
    if column.values == "many":
        values = np.clip(column.tenths or NORMAL_TENTHS, column.low, column.high)
        shares = np.full(len(values), 1 / len(values))
    else:
        upper = 0.5 if column.upper_share is None else column.upper_share
        values, shares = np.array([0, 1]), np.array([1 - upper, upper])
    places = _dealt(np.append(shares * (1 - (column.empty or 0)), column.empty or 0), random)
    empty = places == len(values)
    features = [np.append(values, column.fill)[places]] * (column.values != "one") + [empty] * column.gaps
    for part in column.derived:
        count = len(part.names(column.name))
        if isinstance(part, Season):
            features.extend(np.eye(count)[:, _dealt(np.full(count, 1 / count), random)] * ~empty)
        else:  # standardised
            features.extend(random.choice(NORMAL_TENTHS, (count, ROWS)) * ~empty)
    return np.array(features)


def _dealt(shares: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """[ROWS] indices into `shares`, each as often as its share says, shuffled."""
    return random.permutation(shares.cumsum().searchsorted((np.arange(ROWS) + 0.5) / ROWS))
