"""Effects planted in real customers' histories, on which the estimator was developed.

X, the noise, the tails and the ties between S and Y are real. A treated customer responds with a chance that depends on
X; one who responds adds the purchases of another customer, drawn at random, to their own. The pattern of that chance is
one that the real table shows.
"""

import warnings
from pathlib import Path

import numpy as np
import polars as pl
from numpy.random import Generator

from studies import public
from studies.study import Study, seed_of


def ranks(values: np.ndarray) -> np.ndarray:
    """Of each column, from 0 to 1, with ties equal."""
    table = pl.DataFrame(values.reshape(len(values), -1), orient="row")
    return table.select(pl.all().rank() / (len(values) + 1)).to_numpy().reshape(values.shape)


def pattern(rng: Generator, x: np.ndarray, column: np.ndarray) -> np.ndarray:
    """From 0 to 1: rising, falling or humped in what X says of a real column, as trees and a network learn it."""
    from sklearn.ensemble import HistGradientBoostingRegressor
    from sklearn.neural_network import MLPRegressor

    inputs, target, some = 3 * ranks(x) - 1.5, ranks(column), rng.permutation(len(x))[:5_000]
    trees = HistGradientBoostingRegressor(max_iter=40, max_depth=3, random_state=0)
    network = MLPRegressor(hidden_layer_sizes=16, alpha=1, max_iter=40, random_state=0)
    with warnings.catch_warnings(action="ignore"):
        fits = [model.fit(inputs[some], target[some]).predict(inputs) for model in (trees, network)]
    index = ranks(np.mean(fits, 0))
    return [index, 1 - index, 4 * index * (1 - index)][seed_of(rng) % 3]


def planted(
    rng: Generator, x: np.ndarray, later: np.ndarray, early: int, lasting: np.ndarray, rows: int, chosen: bool
) -> Study:
    """`later` is [customers, periods, measures]. Y sums the first measure, and S is the first `early` periods.

    `lasting` is, for each period, the chance that a response shows in it. If `chosen`, the treatment goes more often
    to those whom X shows to be active.
    """
    amounts = later[:, :, 0]
    chance = 0.05 + 0.75 * pattern(rng, x, amounts[:, rng.integers(amounts.shape[1])])
    activity = ranks(ranks(x) @ np.linalg.lstsq(ranks(x), ranks(amounts.sum(1)))[0])
    own, other = rng.permutation(len(x))[:rows], rng.integers(len(x), size=rows)
    t = rng.binomial(1, 0.15 + 0.6 * activity[own] if chosen else 0.5, rows)
    shows = (t * rng.binomial(1, chance[own]))[:, None] * rng.binomial(1, lasting, (rows, len(lasting)))
    path = later[own] + shows[:, :, None] * later[other]
    tau = chance[own] * (lasting @ amounts.mean(0))
    return Study(x[own], t, path[:, :early].reshape(rows, -1), path[:, :, 0].sum(1), tau)


def history(data: Path, name: str, first: str, measures: int) -> tuple[np.ndarray, np.ndarray]:
    """A table cut before the column `first`: X, and the later periods."""
    table = public.read(data, name)
    cut = table.columns.index(first)
    periods = (table.width - cut) // measures
    later = table[:, cut : cut + periods * measures].to_numpy().astype(float)
    return public.numbers(table[:, :cut]), later.reshape(-1, periods, measures)


def music(rng: Generator, data: Path, rows: int = 12_000) -> Study:
    """A year of CD purchases, mostly none; S is its first quarter. Randomised, and the effect lasts."""
    x, later = history(data, "cdnow", "spend_1997_07", 3)
    return planted(rng, x, later, 3, np.ones(12), rows, chosen=False)


def grocery(rng: Generator, data: Path, rows: int = 2_469) -> Study:
    """32 weeks of grocery spending; S is the first twelve. Randomised, and the effect builds up."""
    x, later = history(data, "complete_journey", "spend_w21", 1)
    return planted(rng, x, later[:, :32], 12, np.linspace(0, 1, 32), rows, chosen=False)


def wholesale(rng: Generator, data: Path, rows: int = 4_372) -> Study:
    """Six months of orders, with a few huge buyers; S is the first two. Not randomised, and the effect fades."""
    x, later = history(data, "online_retail", "spend_2011_06", 3)
    return planted(rng, x, later[:, :6], 2, np.linspace(1, 0.3, 6), rows, chosen=True)


def cards(rng: Generator, data: Path, rows: int = 8_000) -> Study:
    """Three months of card payments; S is the first two, with their bills. Not randomised, and the effect lasts."""
    x, later = history(data, "credit_taiwan", "status_jul", 3)
    return planted(rng, x, later[:, :, [2, 1]], 2, np.ones(3), rows, chosen=True)
