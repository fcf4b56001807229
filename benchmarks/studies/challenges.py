"""Published benchmarks: real covariates with simulated outcomes."""

from pathlib import Path

import numpy as np
from numpy.random import Generator

from studies import public
from studies.study import X_COLUMNS, Study, seed_of


def ihdp(rng: Generator, data: Path) -> Study:
    """Hill's benchmark as published, with no S; seeds 0 to 9 are its ten replications."""
    table = public.read(data, "ihdp").filter(replication=seed_of(rng) % 10 + 1)
    x, tau = table.select(X_COLUMNS).to_numpy(), (table["mu1"] - table["mu0"]).to_numpy()
    return Study(x, table["t"].to_numpy(), x[:, :0], table["y"].to_numpy(), tau)


def acic(rng: Generator, data: Path) -> Study:
    """The 2016 ACIC challenge as published, with no S; seeds 0 to 4 are five of its settings."""
    x = public.numbers(public.read(data, "acic2016", "x"))
    table = public.read(data, "acic2016", "outcomes").filter(setting=seed_of(rng) % 5 + 1)
    return Study(x, table["t"].to_numpy(), x[:, :0], table["y"].to_numpy(), (table["mu1"] - table["mu0"]).to_numpy())


def ihdp_long(rng: Generator, data: Path) -> Study:
    """Real IHDP covariates and outcome, continued as a 60-step, 10-wide random walk."""
    table = public.read(data, "ihdp").filter(replication=1)
    x, t = table.select(X_COLUMNS).to_numpy(), table["t"].to_numpy()
    treated = rng.choice(5, (60, 25, 10), p=[0.5, 0.2, 0.15, 0.1, 0.05])
    control = rng.integers(-2, 3, (60, 25, 10))
    drift1, drift0 = (0.02 * np.einsum("nd,kdm->nkm", x, b).cumsum(1) for b in (treated, control))
    walk = np.where(t[:, None, None] == 1, drift1, drift0) + 0.02 * rng.laplace(size=drift1.shape).cumsum(1)
    path = table["y"].to_numpy()[:, None, None] + np.pad(walk, ((0, 0), (1, 0), (0, 0)))
    tau = (table["mu1"] - table["mu0"]).to_numpy() + (drift1 - drift0)[:, -3:].mean((1, 2))
    return Study(x, t, path[:, :-3].reshape(len(t), -1), path[:, -3:].mean((1, 2)), tau)


def acic2017(rng: Generator, data: Path) -> Study:
    """The 2017 ACIC challenge, with no S. Seeds 0 to 7 take each design once, and each kind of error twice."""
    seed = seed_of(rng)
    x = public.numbers(public.read(data, "acic2017", "x"))
    setting = seed % 8 + 8 * ((seed + seed // 4 + seed // 8) % 4) + 1
    table = public.read(data, "acic2017", "draws").filter(setting=setting, replication=seed // 32 % 2 + 1)
    return Study(x, table["t"].to_numpy(), x[:, :0], table["y"].to_numpy(), table["tau"].to_numpy())
