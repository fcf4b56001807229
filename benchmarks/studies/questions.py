"""Studies of the questions beyond a few arms and a plain outcome: a dose, an offer, a duration, a long wait."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.random import Generator

from studies.simulated import surface
from studies.study import named, sigmoid

ROWS, NEW_ROWS, DOSES, HORIZON = 5_000, 2_000, (0.1, 0.2, 0.3), 24


@dataclass
class Question:
    """Every array holds the training rows and then the new ones. `truth` is keyed by the columns of `predict`."""

    x: np.ndarray
    s: np.ndarray
    columns: dict[str, np.ndarray]
    truth: dict[str, np.ndarray]
    roles: dict = field(default_factory=dict)
    predict_options: dict = field(default_factory=dict)
    history: Question | None = None

    def table(self) -> pl.DataFrame:
        return pl.DataFrame(named(x=self.x, s=self.s) | self.columns).fill_nan(None)

    def new_effects(self) -> np.ndarray:
        """A column for each of `truth`, on the new rows."""
        return np.column_stack(list(self.truth.values()))[ROWS:]


def people(rng: Generator, rows: int) -> np.ndarray:
    x = rng.normal(size=(rows, 15)) + 0.5 * rng.normal(size=(rows, 1))
    return np.hstack([x, np.exp(x[:, :2]), rng.binomial(1, 0.3, (rows, 3))])


def readings(rng: Generator, *hidden: np.ndarray) -> np.ndarray:
    """Eight noisy columns that each blend the hidden quantities."""
    return np.column_stack(hidden) @ rng.normal(size=(len(hidden), 8)) + 0.7 * rng.normal(size=(len(hidden[0]), 8))


def discount(rng: Generator, rows: int = ROWS + NEW_ROWS) -> Question:
    """A dose. A quarter get none, weaker customers get more, and the response levels off at a pace of its own."""
    x = people(rng, rows)
    risk, height, pace = surface(rng, x, 3), 1.5 + surface(rng, x, 3), 0.15 * np.exp(0.4 * surface(rng, x, 2))
    lean = 0.2 + 0.6 * sigmoid(-risk)
    dose = 0.3 * rng.beta(3 * lean, 3 * (1 - lean)) * rng.binomial(1, 0.75, len(x))
    early, luck = -height * np.expm1(-dose / pace) + 0.5 * rng.normal(size=len(x)), rng.normal(size=len(x))
    y = risk + surface(rng, x, 4) + early + 2 * luck + rng.normal(size=len(x))
    truth = {f"ite_{d}": -height * np.expm1(-d / pace) for d in DOSES}
    return Question(x, readings(rng, early, luck), {"t": dose, "y": y}, truth, {"dose": True}, {"doses": list(DOSES)})


def offer(rng: Generator, rows: int = ROWS + NEW_ROWS) -> Question:
    """A random offer. The keen take it up more often, some even without it, and do better anyway."""
    x = people(rng, rows)
    t, keen, tau = rng.binomial(1, 0.5, len(x)), rng.normal(size=len(x)), 1 + surface(rng, x, 3)
    took = (keen + 0.5 * surface(rng, x, 2) + 2 * t > 1.5).astype(int)
    early, luck = took * tau + 0.5 * rng.normal(size=len(x)), rng.normal(size=len(x))
    y = surface(rng, x, 4) + 1.5 * keen + early + 1.5 * luck + rng.normal(size=len(x))
    return Question(x, readings(rng, early, luck), {"t": t, "took": took, "y": y}, {"ite": tau}, {"uptake": "took"})


def churn(rng: Generator, rows: int = ROWS + NEW_ROWS) -> Question:
    """Months until leaving, often cut short. The truth is the months gained within the horizon."""
    x = people(rng, rows)
    risk, lift, habit = surface(rng, x, 4), 0.3 + 0.3 * surface(rng, x, 3), 0.7 * rng.normal(size=len(x))
    t = rng.binomial(1, 0.1 + 0.8 * sigmoid(risk))
    leaves = rng.exponential(18 * np.exp(-0.5 * risk + t * lift + habit))
    followed = np.minimum(rng.exponential(40 * np.exp(0.5 * risk)), 36)
    nodes, weights = np.polynomial.hermite_e.hermegauss(20)

    def months(shift: np.ndarray) -> np.ndarray:
        mean = 18 * np.exp((shift - 0.5 * risk)[:, None] + 0.7 * nodes)
        return -mean * np.expm1(-HORIZON / mean) @ weights / weights.sum()

    columns = {"t": t, "y": np.minimum(leaves, followed), "left": (leaves <= followed).astype(int)}
    roles = {"event": "left", "horizon": HORIZON}
    return Question(x, readings(rng, t * lift + habit), columns, {"ite": months(lift) - months(0 * lift)}, roles)


def waiting(rng: Generator, seen: float = 0, direct: float = 0) -> Question:
    """No outcome has arrived. 20,000 earlier, untreated customers have S and Y, and the effect passes through S."""
    rows = ROWS + NEW_ROWS
    x = people(rng, rows + 20_000)
    t = rng.binomial(1, 0.5, len(x)) * (np.arange(len(x)) < rows)
    responses = [0.5 + 0.5 * surface(rng, x, 2) for _ in range(3)]
    signs = [0.7 * surface(rng, x, 2) + t * response + rng.normal(size=len(x)) for response in responses]
    s = np.column_stack([np.exp(signs[0] / 2), signs[1], signs[2], rng.normal(size=(len(x), 9))])
    y = surface(rng, x, 4) + 1.2 * signs[0] - 0.5 * signs[1] + direct * t + 2 * rng.normal(size=len(x))
    tau = 1.2 * responses[0] - 0.5 * responses[1] + direct
    columns = {"t": t[:rows], "y": np.where(rng.random(rows) < seen, y[:rows], np.nan)}
    history = Question(x[rows:], s[rows:], {"y": y[rows:]}, {})
    return Question(x[:rows], s[:rows], columns, {"ite": tau[:rows]}, history=history)


def bypass(rng: Generator) -> Question:
    """Trap: the same, but part of the effect passes S by. A fifth of the outcomes have arrived, and can show it."""
    return waiting(rng, seen=0.2, direct=-1)


QUESTIONS = {make.__name__: make for make in (discount, offer, churn, waiting, bypass)}
