"""Simulated studies, each of a different kind. Every draw has new effect and outcome functions."""

import numpy as np
from numpy.random import Generator

from studies.study import Study, sigmoid, standard


def columns(rng: Generator, rows: int, width: int = 16) -> np.ndarray:
    """Correlated columns: bell-shaped, skewed, flags and counts."""
    z = rng.normal(size=(rows, width)) + 0.5 * rng.normal(size=(rows, 1))
    z[:, 1::4], z[:, 2::4], z[:, 3::8] = np.exp(z[:, 1::4] / 2), z[:, 2::4] > 0.4, np.floor(np.abs(2 * z[:, 3::8]))
    return z


def wiggle(rng: Generator, x: np.ndarray, parts: int) -> np.ndarray:
    """A random function of a few columns, with unit variance: waves, bumps, roots, lines and corners."""
    total = np.zeros(len(x))
    for _ in range(parts):
        a, b = (standard(x[:, j]) for j in rng.choice(x.shape[1], 2, replace=False))
        kinds = [np.sin(1.5 * a), np.exp(-((a - 0.5) ** 2)), np.sqrt(a - a.min()), a, np.maximum(a, b), (a > 0) * b]
        total += rng.choice([-1, 1]) * rng.uniform(0.6, 1) * standard(kinds[rng.integers(len(kinds))])
    return standard(total)


def observational(rng: Generator, rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Columns, a confounded treatment, a baseline outcome and an effect."""
    x = columns(rng, rows)
    need = wiggle(rng, x, 3)
    return x, rng.binomial(1, 0.1 + 0.8 * sigmoid(need)), need + wiggle(rng, x, 4), 0.8 + wiggle(rng, x, 3)


def curves(rng: Generator, rows: int = 5_000) -> Study:
    """Later events move the outcome through squares, waves and a product, so no line in S shows them."""
    x, t, base, tau = observational(rng, rows)
    s = rng.normal(size=(rows, 8))
    luck = 1.5 * (s[:, 0] ** 2 - 1) + 3 * np.sin(2 * s[:, 1]) + 2 * s[:, 2] * s[:, 3]
    return Study(x, t, s, base + t * tau + luck + 0.7 * rng.normal(size=rows), tau)


def spreads(rng: Generator, rows: int = 5_000) -> Study:
    """The treatment widens the swings of S and leaves its mean alone; the outcome follows the size of the swings."""
    x, t, base, lift = observational(rng, rows)
    size = np.exp(0.25 * t * lift.clip(-2, 3))
    s = size[:, None] * rng.normal(size=(rows, 12))
    y = base + 4 * np.abs(s).mean(1) + 2.5 * rng.normal(size=rows)
    return Study(x, t, s, y, 4 * np.sqrt(2 / np.pi) * np.expm1(0.25 * lift.clip(-2, 3)))


def counts(rng: Generator, rows: int = 10_000) -> Study:
    """Weekly visits answer to the treatment; each visit may end in a sale of a skewed amount, so most Y are zero."""
    x, t, base, lift = observational(rng, rows)
    rate, lift = 0.5 * np.exp(0.3 * base), 0.3 * lift.clip(-2, 3)
    s = rng.poisson((rate * np.exp(t * lift) * rng.gamma(8, 1 / 8, rows))[:, None], (rows, 8))
    y = rng.gamma(2 * rng.binomial(s.sum(1), 0.06), 25)
    return Study(x, t, s.astype(float), y, 8 * 0.06 * 50 * rate * np.expm1(lift))


def joint(rng: Generator, rows: int = 20_000) -> Study:
    """Forty unrelated columns act through a few hidden blends; S is an early, noisy reading and a later shock."""
    x = rng.normal(size=(rows, 40))
    a, b, c = (x @ rng.normal(size=(40, 3)) / np.sqrt(40)).T
    t, tau = rng.binomial(1, 0.1 + 0.8 * sigmoid(a)), 0.5 + standard(np.tanh(b) * c + np.abs(b))
    early, shock = np.sin(2 * a) + c + t * tau + rng.normal(size=rows), rng.normal(size=rows)
    s = np.column_stack([early, shock]) @ rng.normal(size=(2, 6)) + 0.5 * rng.normal(size=(rows, 6))
    return Study(x, t, s, early + 3 * shock + 2 * rng.normal(size=rows), tau)


def trial(rng: Generator, rows: int = 1_000) -> Study:
    """A small randomised trial with a yes-or-no outcome, and markers measured part of the way."""
    x, _, base, lift = observational(rng, rows)
    t = rng.binomial(1, 0.5, rows)
    state = 0.6 * base + t * 0.7 * lift + rng.normal(size=rows)
    s = state[:, None] * rng.uniform(0.5, 1.5, 4) + rng.normal(size=(rows, 4))
    noise = np.random.default_rng(0).normal(size=(1, 2000))
    untreated, treated = (sigmoid(0.6 * base[:, None] + shift + noise).mean(1) for shift in (0, 0.7 * lift[:, None]))
    return Study(x, t, s, rng.binomial(1, sigmoid(state)).astype(float), treated - untreated)


def decoy(rng: Generator, rows: int = 5_000) -> Study:
    """Trap: S responds strongly, in a pattern unrelated to the effect, and shares a hidden cause with the outcome."""
    x, t, base, tau = observational(rng, rows)
    hidden = rng.standard_t(5, rows)
    s = (2 * t * wiggle(rng, x, 3) + hidden)[:, None] * rng.normal(size=5) + 0.5 * rng.normal(size=(rows, 5))
    return Study(x, t, s, base + t * tau + 1.5 * hidden + rng.normal(size=rows), tau)
