"""Ordinary tables that invite a confident wrong answer. Each stands for a kind of table."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.random import Generator

from studies.study import sigmoid


@dataclass
class Case:
    table: pl.DataFrame
    roles: dict
    tau: np.ndarray
    limit: float  # on the PEHE


def case(
    x: dict, t: np.ndarray, y: np.ndarray, tau: float | np.ndarray, limit: float, s: dict | None = None, **roles: str
) -> Case:
    table = pl.DataFrame(x | (s or {}) | {"t": t.astype(int), "y": y}, nan_to_null=True)
    return Case(table, {"X": list(x), "T": "t", "S": list(s or {}), "Y": "y", **roles}, tau + np.zeros(len(t)), limit)


def plain(rng: Generator, rows: int, width: int = 6) -> dict[str, np.ndarray]:
    return {f"x{j}": rng.normal(size=rows) for j in range(width)}


def days(offsets: np.ndarray) -> pl.Series:
    return pl.Series(np.datetime64("2024-01-01") + offsets)


def many_labels(rng: Generator, labels: int = 400, rows: int = 12_000, name: Callable = "shop {}".format) -> Case:
    """Busy shops both treat more and sell more."""
    x, shop, level = plain(rng, rows, 1), rng.integers(labels, size=rows), rng.normal(size=labels)
    t = rng.random(rows) < 0.1 + 0.8 * sigmoid(1.5 * level[shop])
    y = 2 * level[shop] + x["x0"] + t + rng.normal(size=rows)
    return case(x | {"shop": [name(k) for k in shop]}, t, y, 1, 0.1)


def coded_labels(rng: Generator) -> Case:
    """The same, with the shop as a number that nobody listed under `categorical`."""
    return many_labels(rng, 50, 6_000, lambda k: 101 + k)


def panel(rng: Generator, firms: int = 300, years: int = 12) -> Case:
    """Firms by year. Stronger firms adopt sooner, and then stay treated."""
    firm, year = np.repeat(np.arange(firms), years), np.tile(np.arange(years), firms)
    x, level = plain(rng, len(firm), 1), rng.normal(size=firms)
    t = year >= np.round(years / 2 - 2 * level + 2 * rng.normal(size=firms)).clip(1, years - 1)[firm]
    y = 3 * level[firm] + 0.2 * year + x["x0"] + t + rng.normal(size=len(firm))
    return case(x | {"firm": [f"F{k}" for k in firm], "year": 2010 + year}, t, y, 1, 0.2, cluster="firm")


def store_trial(rng: Generator, stores: int = 40, rows: int = 5_000) -> Case:
    """Whole stores are randomised, and the store is in X as well as being the cluster."""
    x, store = plain(rng, rows), rng.integers(stores, size=rows)
    t = (rng.permutation(stores) % 2)[store]
    y = x["x0"] + 0.3 * rng.normal(size=stores)[store] + 0.5 * t + rng.normal(size=rows)
    return case(x | {"store": [f"s{k}" for k in store]}, t, y, 0.5, 0.2, cluster="store")


def weekly_waves(rng: Generator, rows: int = 8_000) -> Case:
    """Each week has its own demand and its own share treated. X has the date."""
    x, week = plain(rng, rows), rng.integers(52, size=rows)
    demand = rng.normal(size=52)[week]
    t = rng.random(rows) < sigmoid(0.7 * demand)
    return case(x | {"day": days(7 * week)}, t, x["x0"] + 0.5 * demand + rng.normal(size=rows), 0, 0.05)


def weekends(rng: Generator, rows: int = 8_000) -> Case:
    """Weekends have more treatment and higher outcomes. X has the date."""
    x, day = plain(rng, rows), rng.integers(365, size=rows)
    t = rng.random(rows) < np.where(day % 7 >= 5, 0.7, 0.3)
    return case(x | {"day": days(day)}, t, x["x0"] + (day % 7 >= 5) + rng.normal(size=rows), 0, 0.05)


def dropouts(rng: Generator, rows: int = 5_000, tau: float = 0.5) -> Case:
    """A trial in which 30% drop out at random, and lose both S and Y."""
    x, t, mood = plain(rng, rows), rng.random(rows) < 0.5, rng.normal(size=rows)
    stays = np.where(rng.random(rows) < 0.3, np.nan, 1)
    y = x["x0"] + mood + tau * t + 0.5 * rng.normal(size=rows)
    return case(x, t, y * stays, tau, 0.08, {"s": (mood + 0.5 * t) * stays})


def pending(rng: Generator, rows: int = 5_000) -> Case:
    """A year's trial, with the date in X. Only the first 90 days have an outcome yet."""
    x, t, day = plain(rng, rows), rng.random(rows) < 0.5, rng.integers(365, size=rows)
    s = rng.normal(size=rows) + 0.2 * t
    y = np.where(day < 90, x["x0"] + 0.3 * s + rng.normal(size=rows), np.nan)
    return case(x | {"day": days(day)}, t, y, 0.06, 0.1, {"s": s})


def like_arms(rng: Generator, arms: int = 8, rows: int = 8_000) -> Case:
    """Seven variants of a message, which all work equally well."""
    x, t = plain(rng, rows), rng.integers(arms, size=rows)
    return case(x, t, x["x0"] + 0.5 * x["x1"] ** 2 + 0.2 * (t > 0) + rng.normal(size=rows), 0.2, 0.06)


def like_responders(rng: Generator, arms: int = 12, rows: int = 8_000) -> Case:
    """Eleven variants, to which the same people respond."""
    x, t = plain(rng, rows), rng.integers(arms, size=rows)
    tau = 0.3 * x["x2"]
    return case(x, t, x["x0"] + 0.5 * x["x1"] ** 2 + tau * (t > 0) + rng.normal(size=rows), tau, 0.1)


def small_effect(rng: Generator, rows: int = 5_000) -> Case:
    """One faint effect for all, which `ite` must not shrink away."""
    x, t = plain(rng, rows), rng.random(rows) < 0.5
    return case(x, t, x["x0"] + 0.5 * x["x1"] + 0.07 * t + rng.normal(size=rows), 0.07, 0.035)


def small_holdout(rng: Generator, rows: int = 6_000) -> Case:
    """5% are held out, revenue is skewed and mostly zero, and nothing works. False gains show only over many draws."""
    x, t = plain(rng, rows), rng.random(rows) < 0.95
    buys = rng.random(rows) < sigmoid(-2 + 0.8 * x["x0"])
    return case(x, t, buys * np.exp(3 + 0.6 * x["x1"] + 1.3 * rng.normal(size=rows)), 0, 5)


def percent_lift(rng: Generator, rows: int = 6_000) -> Case:
    """Spending is past spending times noise, and the treatment adds 10%."""
    x, t, past = plain(rng, rows), rng.random(rows) < 0.5, np.exp(3 + 1.3 * rng.normal(size=rows))
    return case(
        x | {"past": past}, t, past * np.exp(0.5 * rng.normal(size=rows) - 0.125) * (1 + 0.1 * t), 0.1 * past, 4
    )


def narrow_segment(rng: Generator, rows: int = 6_000) -> Case:
    """Only those who meet five conditions gain."""
    x, t = plain(rng, rows, 12), rng.random(rows) < 0.5
    tau = 3.0 * ((x["x0"] > 0) & (x["x1"] > -0.3) & (x["x2"] < 0.3) & (x["x3"] > -0.5) & (x["x4"] < 0.5))
    return case(x, t, x["x5"] + tau * t + rng.normal(size=rows), tau, 0.3)


def hot_spots(rng: Generator, rows: int = 6_000) -> Case:
    """Patches of the map drive both the treatment and the outcome."""
    x, place, towns = plain(rng, rows, 4), rng.random((rows, 2)), rng.random((25, 2))
    wealth = np.exp(-((place[:, None] - towns) ** 2).sum(2) / (2 * 0.06**2)) @ rng.choice([-1, 1], 25)
    wealth = (wealth - wealth.mean()) / wealth.std()
    t = rng.random(rows) < sigmoid(wealth)
    return case(x | {"lat": place[:, 0], "lon": place[:, 1]}, t, wealth + x["x0"] + rng.normal(size=rows), 0, 0.12)


def wavy_cause(rng: Generator, rows: int = 5_000) -> Case:
    """The treatment and the outcome share a cause that bends a lot."""
    x = plain(rng, rows, 8)
    risk = np.sin(2 * x["x0"] + x["x1"]) + np.cos(2 * x["x2"] * x["x3"])
    t = rng.random(rows) < sigmoid(1.2 * (risk - 0.45))
    return case(x, t, risk + 0.3 * t + rng.normal(size=rows), 0.3, 0.12)


def sparse_counts(rng: Generator, rows: int = 5_000, width: int = 300) -> Case:
    """Hundreds of rare counts, each a faint confounder."""
    x = rng.poisson(rng.uniform(0.005, 0.06, width), (rows, width))
    need = x @ rng.exponential(size=width)
    need = (need - need.mean()) / need.std()
    t = rng.random(rows) < sigmoid(0.8 * need)
    return case({f"x{j}": x[:, j] for j in range(width)}, t, need + rng.normal(size=rows), 0, 0.06)


CASES = {
    make.__name__: make
    for make in (
        *(many_labels, coded_labels, panel, store_trial, weekly_waves, weekends, dropouts, pending),
        *(like_arms, like_responders, small_effect, small_holdout, percent_lift, narrow_segment),
        *(hot_spots, wavy_cause, sparse_counts),
    )
}
