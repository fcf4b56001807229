"""Simulated studies in which S informs, and traps in which it misleads."""

import numpy as np
from numpy.random import Generator

from studies.study import Study, seed_of, sigmoid, standard


def surface(rng: Generator, x: np.ndarray, terms: int) -> np.ndarray:
    """A random unit-variance function of a few columns: lines, steps, bends and products."""
    total = np.zeros(len(x))
    for _ in range(terms):
        a, b = x[:, rng.choice(min(x.shape[1], 12), 2, replace=False)].T
        shapes = [a, a > rng.normal(0, 0.5), np.tanh(2 * a), np.abs(a), a * np.tanh(b)]
        term = shapes[rng.integers(len(shapes))].astype(float)
        total += rng.choice([-1, 1]) * rng.uniform(0.5, 1) * term / (term.std() + 1e-9)
    return standard(total)


def confounded(rng: Generator, rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Covariates, a treatment that depends on them, and a baseline outcome that shares that cause."""
    x = rng.normal(size=(rows, 20))
    risk = surface(rng, x, 3)
    t = rng.binomial(1, 0.05 + 0.9 * sigmoid(risk - 0.4))
    return x, t, risk + surface(rng, x, 5)


def temporal(rng: Generator, rows: int = 10_000, steps: int = 60, noise: float = 1.0) -> Study:
    """A drifting state that is treated again and again; the first treatment is the one studied."""
    push, to_y, m_to_y, a_to_y, t_to_v, t_to_m = rng.normal(size=(6, 10))
    to_t = rng.normal(size=10) / 3
    push += (1 - push @ to_t) * to_t / (to_t @ to_t)  # each treatment raises the odds of the next
    to_v, to_m, to_a = rng.normal(size=(3, 10, 10)) / np.sqrt(10)
    direct, window = rng.normal(), range(max(steps - 3, 0), steps)

    states, treatments = [rng.normal(size=(rows, 10))], []
    for _ in range(steps):
        treatments.append(rng.binomial(1, sigmoid(states[-1] @ to_t + rng.laplace(size=rows))))
        states.append(states[-1] + np.outer(treatments[-1], push) + noise * rng.laplace(size=(rows, 10)))
    x, t, centre, scale = states[0], treatments[0], np.mean(states, (0, 1)), np.std(states, (0, 1))
    state_to_y = (to_y + to_m @ m_to_y + to_a @ a_to_y) / scale

    s, y = [], direct * treatments[-1]
    for k, treated in enumerate(treatments):
        state = (states[k] - centre) / scale
        v, m, a = (state @ w + noise * rng.laplace(size=x.shape) for w in (to_v, to_m, to_a))
        v, m = v + np.outer(treated, t_to_v), m + np.outer(treated, t_to_m)
        s.append(np.hstack([v, m, a]))
        if k in window:
            level = state @ to_y + m @ m_to_y + a @ a_to_y
            y = y + 0.99 ** (steps - 1 - k) * level * (1 + noise * rng.laplace(size=rows))

    def mean_outcome(index: np.ndarray, first: int) -> np.ndarray:
        """Treatments depend on the state through one index, so a grid over it gives the truth."""
        draws = np.random.default_rng(0)
        z, total, out = np.tile(index, (20_000, 1)), 0, 0
        for k in range(steps):
            chance = sigmoid(z + draws.laplace(size=(len(z), 1)))
            now = np.full(z.shape, first) if k == 0 else draws.random((len(z), 1)) < chance
            if k in window:
                out = out + 0.99 ** (steps - 1 - k) * (total * (push @ state_to_y) + now * (t_to_m @ m_to_y))
            total = total + now
            z = z + now * (push @ to_t) + noise * (draws.laplace(size=(len(z), 10)) @ to_t)[:, None]
        return (out + direct * now).mean(0)

    index = x @ to_t
    grid = np.linspace(index.min(), index.max(), 25)
    return Study(x, t, np.hstack(s), y, np.interp(index, grid, mean_outcome(grid, 1) - mean_outcome(grid, 0)))


def shocks(rng: Generator, rows: int = 5_000) -> Study:
    """Most outcome noise is later shocks that S shows, blended with mediators in every column."""
    x, t, base = confounded(rng, rows)
    direct = 0.5 + 0.7 * surface(rng, x, 3)
    response = np.column_stack([1 + 0.7 * surface(rng, x, 2) for _ in range(2)])
    mediators = t[:, None] * response + 0.5 * rng.normal(size=(rows, 2))
    shock = rng.laplace(size=(rows, 10))
    s = np.hstack([mediators, shock]) @ rng.normal(size=(12, 40)) + x @ rng.normal(size=(20, 40)) / 3
    weight = np.array([0.6, -0.4])
    y = base + t * direct + mediators @ weight + shock @ rng.choice([-1.0, 1.0], 10) + 0.5 * rng.normal(size=rows)
    return Study(x, t, s + 0.3 * rng.normal(size=s.shape), y, direct + response @ weight)


def surrogate(rng: Generator, rows: int = 5_000) -> Study:
    """S shows clearly who responds; the outcome follows S under heavy noise of its own."""
    x, t, base = confounded(rng, rows)
    response = 1 + surface(rng, x, 4)
    early = 0.5 * base + t * response + 0.7 * rng.normal(size=rows)
    s = np.outer(early, rng.normal(size=15)) + rng.normal(size=(rows, 15))
    return Study(x, t, s, 0.5 * base + early + 4 * rng.normal(size=rows), response)


def funnel(rng: Generator, rows: int = 50_000) -> Study:
    """A randomised campaign with a rare purchase, preceded by visits and a basket."""
    x, t = rng.normal(size=(rows, 20)), rng.binomial(1, 0.5, rows)
    base, lift = -1.5 + 0.7 * surface(rng, x, 4), 0.4 + 0.6 * surface(rng, x, 3)
    keen = sigmoid(-1.5 + 0.5 * surface(rng, x, 3))
    visit = rng.binomial(1, sigmoid(base + t * lift))
    pages, basket = visit * (1 + rng.poisson(4 * keen)), visit * rng.binomial(1, keen)
    opened = t * rng.binomial(1, 0.3, rows)
    y = basket * rng.binomial(1, 0.4, rows)
    tau = (sigmoid(base + lift) - sigmoid(base)) * keen * 0.4
    return Study(x, t, np.column_stack([opened, visit, pages, basket]).astype(float), y.astype(float), tau)


def players(rng: Generator, rows: int = 50_000, width: int = 60, days: int = 30, part: int = 0) -> Study:
    """Game rounds over three days. Every column is a noisy blend of six hidden traits, which act jointly.

    Each `part` is another sample of the same population.
    """
    blend, day_weights = rng.normal(size=(6, width)), rng.uniform(-0.3, 0.8, (2, days))
    unblend = np.linalg.solve(blend @ blend.T + 4 * np.eye(6), blend).T
    sample = np.random.default_rng([seed_of(rng), part + 1])
    x = sample.normal(size=(rows, 6)) @ blend + 2 * sample.normal(size=(rows, width))

    def joint() -> np.ndarray:
        inner, shift, outer = rng.normal(0, 0.6, (6, 8)), rng.normal(size=8), rng.normal(size=8)
        value, usual = (np.tanh(z @ inner + shift) @ outer for z in (x @ unblend, rng.normal(size=(5000, 6))))
        return (value - usual.mean()) / usual.std()

    habit, lift = joint(), 0.1 + 0.15 * joint()
    t = sample.binomial(1, 0.05 + 0.9 * sigmoid(0.7 * habit - 0.3))
    mood, spare_time = sample.normal(size=(2, rows))
    engagement = 1.5 + 0.4 * habit + t * lift + 0.3 * mood
    signals = np.column_stack([engagement, spare_time]) @ day_weights
    s = sample.poisson(np.exp(signals + 0.3 * sample.normal(size=signals.shape)))
    y = sample.poisson(np.exp(engagement + 0.7 * spare_time))
    tau = np.exp(1.5 + 0.4 * habit + (0.3**2 + 0.7**2) / 2) * np.expm1(lift)
    return Study(x, t, s.astype(float), y.astype(float), tau)


def mediated(rng: Generator, rows: int = 5_000) -> Study:
    """Trap: the effect is faint inside S's noise and all of it passes through S."""
    x, t, base = confounded(rng, rows)
    tau = 1 + surface(rng, x, 3)
    s = (t * tau)[:, None] / 10 + rng.normal(size=(rows, 10))
    return Study(x, t, s, base + s.sum(1) + 0.5 * rng.normal(size=rows), tau)


def leak(rng: Generator, rows: int = 5_000) -> Study:
    """Trap: S holds a near copy of the outcome, a copy of the treatment, and a collider of both."""
    x, t, base = confounded(rng, rows)
    tau = 1 + surface(rng, x, 3)
    y = base + t * tau + 2 * rng.normal(size=rows)
    s = np.column_stack([y + 0.2 * rng.normal(size=rows), t, y - 3 * t + rng.normal(size=rows)])
    return Study(x, t, s, y, tau)


def junk(rng: Generator, rows: int = 2_000) -> Study:
    """Trap: S is 200 columns of noise."""
    x, t, base = confounded(rng, rows)
    tau = 1 + surface(rng, x, 3)
    return Study(x, t, rng.normal(size=(rows, 200)), base + t * tau + rng.normal(size=rows), tau)


def null(rng: Generator, rows: int = 5_000) -> Study:
    """Trap: the treatment moves S, a hidden cause ties S to the outcome, and the true effect is zero."""
    x, t, base = confounded(rng, rows)
    hidden = rng.normal(size=rows)
    s = (t * (1 + surface(rng, x, 3)) + hidden)[:, None] * rng.normal(size=8) + rng.normal(size=(rows, 8))
    return Study(x, t, s, base + 2 * hidden + rng.normal(size=rows), np.zeros(rows))
