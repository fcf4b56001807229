"""Appendix B.1: Hill's IHDP study, whose outcome starts a sequence that the treatment keeps steering."""

import numpy as np
import polars as pl

from pipcfr_cli.core import InputError
from pipcfr_cli.research.simulate.source import choose, read_source
from pipcfr_cli.research.simulate.study import Scenario, Simulation, outcome_of, sigmoid, spans, tabulate

ROWS = 747
CONTINUOUS = 6
COVARIATES = [f"x{number}" for number in range(1, 26)]
WIDTH = 10  # m
CARRY_OVER = 0.5  # C₁
STAND_IN = "These are simulated stand-ins for the IHDP covariates and outcome. Give the real ones with --source."


def ihdp(design: Scenario, rng: np.random.Generator) -> Simulation:
    shape = (len(COVARIATES), WIDTH)
    slopes = np.stack([rng.choice(5, shape, p=[0.5, 0.2, 0.15, 0.1, 0.05]), rng.integers(-2, 3, shape)])

    def part(ids: np.ndarray, children: pl.DataFrame) -> pl.DataFrame:
        x, t = children.select(COVARIATES).to_numpy(), children["t"].cast(pl.Int64).to_numpy()
        drifts = x @ slopes  # [arms, rows, m]
        noise = rng.laplace(0, design.noise, (design.length - 1, len(t), WIDTH))
        s = sequence(children["y"].to_numpy(), drifts[t, np.arange(len(t))] + noise)
        mu0, mu1 = (
            outcome_of(sequence(children[start].to_numpy(), np.broadcast_to(drift, noise.shape)))
            for start, drift in zip(("mu0", "mu1"), drifts, strict=True)
        )
        return tabulate(ids, x, s, t=t, y=outcome_of(s), mu0=mu0, mu1=mu1)

    if design.source is None:
        hill = StandIn(rng)
        return Simulation(
            (part(ids, hill.children(len(ids), rng)) for ids in spans(design.rows or ROWS)), notes=[STAND_IN]
        )
    table = read_source(design.source, ["t", "y", "mu0", "mu1", *COVARIATES], optional=["replication"])
    if not table["t"].is_in([0.0, 1.0]).all():
        raise InputError(f"{design.source}: column 't' must be 0 or 1. Check that the header names the right column.")
    if "replication" in table.columns:
        table = table.filter(replication=rng.choice(table["replication"].unique().sort()))
    order = choose(design, len(table), rng)
    return Simulation(part(ids, table[order[ids]]) for ids in spans(len(order)))


def sequence(start: np.ndarray, pushes: np.ndarray) -> np.ndarray:
    """Eq. 26: each step is its push [steps - 1, rows, m] plus a share of the mean of the earlier steps."""
    steps = [np.repeat(start[:, None], WIDTH, 1)]
    total = steps[0]
    for push in pushes:
        steps.append(push + CARRY_OVER * total / len(steps))
        total = total + steps[-1]
    return np.stack(steps)


class StandIn:
    """Covariates of the same kinds as IHDP's, about a fifth treated, and Hill's response surface B."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.shares = rng.uniform(0.1, 0.6, len(COVARIATES) - CONTINUOUS)
        self.selection = rng.normal(0, 0.25, len(COVARIATES))
        self.slopes = rng.choice(5, len(COVARIATES), p=[0.6, 0.1, 0.1, 0.1, 0.1]) / 10
        self.offset = 0.0
        pilot = self.children(10_000, rng).filter(t=1)
        self.offset = 4 - np.mean((pilot["mu1"] - pilot["mu0"]).to_numpy())  # the mean effect on the treated is 4

    def children(self, rows: int, rng: np.random.Generator) -> pl.DataFrame:
        x = np.hstack([rng.normal(size=(rows, CONTINUOUS)), rng.random((rows, len(self.shares))) < self.shares])
        centre = np.concatenate([np.zeros(CONTINUOUS), self.shares])
        t = rng.binomial(1, sigmoid((x - centre) @ self.selection - 1.6))
        mu0, mu1 = np.exp((x + 0.5) @ self.slopes), x @ self.slopes + self.offset
        y = np.where(t, mu1, mu0) + rng.normal(size=rows)
        return pl.DataFrame(dict(zip(COVARIATES, x.T, strict=True)) | {"t": t, "y": y, "mu0": mu0, "mu1": mu1})
