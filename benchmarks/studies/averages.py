"""Small studies of each question whose average effect is known. Every draw has new functions and new rows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import polars as pl
from scipy.special import expit

ROWS = 900
POPULATION = 40_000  # rows over which the true average is taken
WIDTH = 6


@dataclass
class Asked:
    table: pl.DataFrame
    truth: Callable[[str, str], float]  # from an arm's label and the control's
    roles: dict = field(default_factory=dict)
    history: pl.DataFrame | None = None


def people(rng: np.random.Generator, rows: int) -> tuple[np.ndarray, Callable[[], np.ndarray]]:
    """X, with a skewed column and a flag; and a maker of random smooth functions of it, of about unit spread."""
    x = rng.normal(size=(rows, WIDTH)) + 0.4 * rng.normal(size=(rows, 1))

    def function() -> np.ndarray:
        a, b, c = x[:, rng.permutation(WIDTH - 1)[:3]].T
        return 0.6 * a + 0.8 * np.tanh(2 * b) * rng.choice([-1, 1]) + 0.4 * (abs(c) - 0.86) + 0.3 * (x[:, -1] > 0.5)

    return np.column_stack([x[:, :-2], np.exp(x[:, -2]), x[:, -1] > 0.5]), function


def frame(x: np.ndarray, s: list[np.ndarray], rows: slice = slice(ROWS), **columns: np.ndarray) -> pl.DataFrame:
    named = {f"x{j}": values for j, values in enumerate(x.T)} | {f"s{j}": values for j, values in enumerate(s)}
    return pl.DataFrame(named | columns)[rows].fill_nan(None)


def dose(rng: np.random.Generator) -> Asked:
    """Half of the draws have a mass at zero and a curve that levels off. The others have a hump or a root."""
    x, function = people(rng, POPULATION)
    risk, height, luck, mass = function(), 1 + 0.5 * function(), rng.normal(size=POPULATION), rng.random() < 0.5
    given = 10 * rng.beta(2 * expit(0.4 * risk) + 0.3, 1.3) * (rng.random(POPULATION) < 0.75 if mass else 1)

    shape = (
        (lambda dose: -np.expm1(-dose / 3))
        if mass
        else rng.choice([lambda dose: np.sin(dose / 4), lambda dose: np.sqrt(dose / 6)])
    )

    def curve(amount: np.ndarray | float) -> np.ndarray:
        return 2 * height * shape(amount)

    y = risk + function() + curve(given) + luck + rng.normal(size=POPULATION)
    s = [curve(given) + rng.normal(size=POPULATION), luck + 0.5 * rng.normal(size=POPULATION)]
    return Asked(
        frame(x, s, t=given, y=y),
        lambda arm, control: np.mean(curve(float(arm)) - curve(float(control))),
        {"dose": True},
    )


def uptake(rng: np.random.Generator, strength: float = 1.6) -> Asked:
    """An offer that depends on X. The keen gain more. In half of the draws nobody gets the treatment without it."""
    x, function = people(rng, POPULATION)
    risk, keen, luck = function(), *rng.normal(size=(2, POPULATION))
    t, tau = rng.binomial(1, expit(0.5 * risk)), 1 + 0.6 * function() + 0.4 * keen
    urge, one_sided = keen + 0.5 * function(), rng.random() < 0.5 and strength > 1
    without, offered = (urge > 1) & (not one_sided), urge + strength > 1
    took = np.where(t, offered, without)
    y = risk + function() + keen + took * tau + luck + 0.7 * rng.normal(size=POPULATION)
    s = [took * tau + rng.normal(size=POPULATION), luck + 0.5 * rng.normal(size=POPULATION)]
    return Asked(frame(x, s, t=t, took=took, y=y), lambda *_: tau[offered & ~without].mean(), {"uptake": "took"})


def event(rng: np.random.Generator) -> Asked:
    """Log-normal times, so that hazards are not proportional. Censoring depends on X and on the arm."""
    x, function = people(rng, POPULATION)
    risk, frailty = function(), rng.normal(size=POPULATION)
    t, lift = rng.binomial(1, expit(0.6 * risk)), 0.35 + 0.25 * function()
    untreated = np.exp(2.4 - 0.45 * risk + 0.9 * frailty)
    time = untreated * np.exp(t * lift)
    followed = np.minimum(
        35 * rng.weibull(1.3, POPULATION) * np.exp(0.4 * risk - 0.3 * t), rng.uniform(15, 60, POPULATION)
    )
    table = frame(
        x, [t * lift + frailty + rng.normal(size=POPULATION)], t=t, y=np.minimum(time, followed), ended=time <= followed
    )
    gain = np.mean((untreated * np.exp(lift)).clip(max=20) - untreated.clip(max=20))
    return Asked(table, lambda *_: gain, {"event": "ended", "horizon": 20})


def awaited(rng: np.random.Generator, past: int, seen: float = 0, direct: float = 0) -> Asked:
    """Y bends in S. A share of the outcomes is `seen`, and a `direct` effect passes S by."""
    rows = POPULATION + past
    x, function = people(rng, rows)
    t = rng.binomial(1, 0.5, rows) * (np.arange(rows) < POPULATION)
    usual = [0.6 * function() + rng.normal(size=rows) for _ in range(4)]
    lifts = [0.5 + 0.3 * function(), 0.3, 0.4, 0]

    def through(treated: np.ndarray | int) -> np.ndarray:
        a, b, _, d = (each + treated * lift for each, lift in zip(usual, lifts, strict=True))
        return a + 0.8 * np.tanh(b) + 0.3 * d

    s = [each + t * lift for each, lift in zip(usual, lifts, strict=True)]
    s, y = [np.exp(s[0] / 2), *s[1:]], function() + through(t) + direct * t + 1.5 * rng.normal(size=rows)
    table = frame(x, s, t=t, y=np.where(rng.random(rows) < seen, y, np.nan))
    effect = np.mean(through(1) - through(0)) + direct
    return Asked(table, lambda *_: effect, history=frame(x, s, slice(POPULATION, None), y=y))


AVERAGES: dict[str, Callable[[np.random.Generator], Asked]] = {
    "dose": dose,
    "uptake": uptake,
    "weak-offer": partial(uptake, strength=0.12),
    "event": event,
    "short-history": partial(awaited, past=400),
    "long-history": partial(awaited, past=400_000),
    "no-gap": partial(awaited, past=2000, seen=0.3),
    "gap": partial(awaited, past=2000, seen=0.3, direct=-1),
}
