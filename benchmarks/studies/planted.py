"""Effects planted in real tables that played no part in the estimator's design.

X, the noise, the tails and the ties between S and Y are real. What the treatment adds is drawn apart from the row's
own outcome, so its mean given X is known exactly.
"""

from pathlib import Path

import numpy as np
import polars as pl
from numpy.random import Generator

from studies import public
from studies.study import Study, sigmoid, standard


def read(
    data: Path, name: str, later: list[str], rng: Generator, rows: int
) -> tuple[pl.DataFrame, np.ndarray, np.ndarray]:
    """Some rows whose `later` columns are all filled: the table, its X as numbers, and those columns."""
    table = public.read(data, name).drop_nulls(later)
    table = table[rng.permutation(len(table))[:rows]]
    x = public.numbers(table.select(public.ROLES[name]["X"]))
    return table, x, table.select(later).to_numpy().astype(float)


def rank(column: pl.Series) -> np.ndarray:
    return (column.fill_null(strategy="mean").rank() / (len(column) + 1)).to_numpy()


def responding(
    rng: Generator, x: np.ndarray, t: np.ndarray, later: np.ndarray, chance: np.ndarray, gains: np.ndarray
) -> Study:
    """A treated row responds by `chance`, and then gains a random row of `gains`. Y is the last column."""
    path = later + (t * rng.binomial(1, chance))[:, None] * gains[rng.integers(len(gains), size=len(t))]
    return Study(x, t, path[:, :-1], path[:, -1], chance * gains[:, -1].mean())


def wages(rng: Generator, data: Path) -> Study:
    """Job Corps. The older and the less schooled more often gain half of someone's earnings. The idle enrol more."""
    table, x, later = read(data, "jobcorps", ["earnq4", "earny2", "earny4"], rng, 9_000)
    t = rng.binomial(1, 0.65 - 0.4 * rank(table["mwearn"]))
    return responding(rng, x, t, later, 0.8 * sigmoid(5 * (rank(table["age"]) - rank(table["educ"]))), later / 2)


def clinic(rng: Generator, data: Path) -> Study:
    """RAND's medical bills. Who runs up another person's bills is a random network of all the columns. A trial."""
    _, x, later = read(data, "rand_hie", ["mdvis_y1", "outpdol_y1", "meddol_y1", "meddol_y2", "meddol_y3"], rng, 4_000)
    inputs = np.column_stack([standard(rank(pl.Series(column))) for column in x.T])
    index = np.tanh(inputs @ rng.normal(size=(x.shape[1], 4)) / x.shape[1] ** 0.5) @ rng.normal(size=4)
    return responding(rng, x, rng.binomial(1, 0.5, len(x)), later, sigmoid(1.5 * standard(index)), later)


def savings(rng: Generator, data: Path) -> Study:
    """Households' assets, with huge tails on both sides, and no S. Married homeowners above the median income save
    most. The well paid are offered more."""
    table, x, later = read(data, "pension401k", ["net_tfa"], rng, 10_000)
    segment = (rank(table["inc"]) > 0.5) & (table["marr"] * table["hown"]).to_numpy().astype(bool)
    t = rng.binomial(1, 0.15 + 0.55 * rank(table["inc"]))
    return responding(rng, x, t, later, 0.15 + 0.6 * segment, later[later[:, 0] > 0] / 2)


def mailing(rng: Generator, data: Path) -> Study:
    """Hillstrom's shoppers, of whom 1% buy. Recent and big customers more often visit as some visitor did. A trial."""
    table, x, later = read(data, "hillstrom", ["visit", "conversion", "spend"], rng, 30_000)
    chance = 0.4 * (1 - rank(table["recency"])) * (0.3 + rank(table["history"]))
    return responding(rng, x, rng.binomial(1, 0.5, len(x)), later, chance, later[later[:, 0] > 0])


def school(rng: Generator, data: Path) -> Study:
    """STAR's test scores, with even noise. All scores shift, most for the poor and the young. A trial."""
    table, x, later = read(data, "star", ["readk", "mathk", "read1", "math1", "read3"], rng, 3_000)
    tau = 3 + 8 * (table["lunchk"] == "free").fill_null(False).to_numpy() + 10 * rank(table["birth"]) ** 2
    t = rng.binomial(1, 0.5, len(x))
    path = later + (t * tau)[:, None] * [1.5, 1.0, 1.5, 1.0, 1.0]
    return Study(x, t, path[:, :-1], path[:, -1], tau)
