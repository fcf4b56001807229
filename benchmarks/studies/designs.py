"""Trials and observational studies whose effect is absent, the same for all, or varied."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.random import Generator

from studies.study import named, sigmoid, standard

COLUMNS, SHOCKS = 12, 4
POPULATION = 200_000  # rows drawn to find the true average


@dataclass(frozen=True)
class Design:
    varies: bool = False
    average: float = 0.5
    confounding: float = 0.0  # the spread of the log odds of treatment
    share: float = 0.5  # treated, before confounding
    cluster_rows: int = 1  # whole clusters are treated, and their rows share a shock
    binary: bool = False


DESIGNS = {
    "no-effect": Design(average=0, confounding=0.8),
    "trial": Design(),
    "confounded": Design(confounding=0.8),
    "clustered": Design(cluster_rows=25),
    "rare-arm": Design(share=0.03),
    "trial-varies": Design(varies=True),
    "confounded-varies": Design(varies=True, confounding=0.8),
    "clustered-varies": Design(varies=True, cluster_rows=25),
    "binary-varies": Design(varies=True, confounding=0.8, binary=True),
}


def curve(rng: Generator, x: np.ndarray) -> np.ndarray:
    """A standardised function of five columns: a line, a step, a bend and a product."""
    a, b, c, d, e = x[:, rng.choice(COLUMNS, 5, replace=False)].T
    total = rng.normal(size=4) @ np.stack([a, 2.0 * (b > 0.3), np.abs(c), 0.7 * d * np.tanh(e)])
    return standard(total)


def simulate(design: Design, rows: int, rng: Generator) -> tuple[pl.DataFrame, float]:
    """A table, and the average effect in the population that it is drawn from."""
    x = rng.normal(size=(max(POPULATION, rows), COLUMNS))
    risk = curve(rng, x)
    baseline, effect = risk + curve(rng, x), design.average + design.varies * curve(rng, x)
    means = np.stack([baseline, baseline + effect])
    means = sigmoid(means - 1) if design.binary else means

    cluster = np.arange(rows) // design.cluster_rows
    chance = sigmoid(np.log(design.share / (1 - design.share)) + design.confounding * risk[:rows])
    t = (rng.random(rows)[cluster] < chance).astype(int)
    mean, shocks = means[t, np.arange(rows)], rng.normal(size=(rows, SHOCKS))
    shared = 0.7 * rng.normal(size=rows)[cluster]
    y = rng.binomial(1, mean) if design.binary else mean + 0.6 * shocks.sum(1) + shared + rng.normal(size=rows)
    s = shocks + 0.5 * rng.normal(size=shocks.shape) + 0.3 * t[:, None]
    columns = named(x=x[:rows], s=s)
    return pl.DataFrame(columns | {"t": t, "y": y, "group": cluster}), float((means[1] - means[0]).mean())
