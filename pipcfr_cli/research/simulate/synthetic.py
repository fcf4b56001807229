"""Appendix B.3: a drifting state that is treated again at every step. The first treatment is the one studied."""

from copy import deepcopy

import numpy as np
import polars as pl

from pipcfr_cli.research.simulate.study import Scenario, Simulation, sigmoid, spans, tabulate

ROWS = 10_000
WIDTH = 10  # N
WINDOW = 0.05  # α
DECAY = 0.99  # γ_y
GRID_STEP = 0.02


class System:
    """The coefficients of Eq. 28 to 33. S is three groups of columns: v, m and a."""

    def __init__(self, design: Scenario, rng: np.random.Generator) -> None:
        self.noise = design.noise
        self.state_to_t, self.state_to_y = rng.normal(0, WIDTH**-0.5, (2, WIDTH))
        push = rng.normal(size=WIDTH)
        self.t_to_state = push * np.sign(push @ self.state_to_t)  # a treatment makes the next more likely
        self.state_to_s = rng.normal(0, WIDTH**-0.5, (WIDTH, 3 * WIDTH))
        self.t_to_s = np.concatenate([rng.normal(size=2 * WIDTH), np.zeros(WIDTH)])
        self.s_to_y = np.concatenate([np.zeros(WIDTH), rng.normal(0, WIDTH**-0.5, 2 * WIDTH)])
        terms = int(WINDOW * design.length) + 1  # C
        steps_left = np.arange(design.length)[::-1]
        self.step_weights = np.where(steps_left < terms, DECAY**steps_left, 0) / terms
        self.last_t_to_y = rng.normal() / terms

    def treat(self, state: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return (rng.random(len(state)) < sigmoid(state @ self.state_to_t + rng.laplace(size=len(state)))).astype(int)

    def run(self, state: np.ndarray, t: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """S [steps, rows, 3 N] and Y, from the first state and treatment."""
        sequence, y = [], np.zeros(len(t))
        for step, weight in enumerate(self.step_weights):
            if step:
                state = state + np.outer(t, self.t_to_state) + rng.laplace(size=state.shape)
                t = self.treat(state, rng)
            s = state @ self.state_to_s + np.outer(t, self.t_to_s) + rng.laplace(0, self.noise, (len(t), 3 * WIDTH))
            y += weight * (state @ self.state_to_y + s @ self.s_to_y) * (1 + rng.laplace(0, self.noise, len(t)))
            sequence.append(s.astype(np.float32))
        return np.stack(sequence), y + self.last_t_to_y * t

    def means(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """E[Y | x] after each first treatment.

        Y's mean is linear in x and in the treatments, and they depend on the state through one index alone.
        So what the later treatments are worth is found exactly, backwards from the last step, on a grid of that index.
        """
        state_worth = self.state_to_y + self.state_to_s @ self.s_to_y
        later_weights = self.step_weights.sum() - self.step_weights.cumsum()
        worths = later_weights * (self.t_to_state @ state_worth) + self.step_weights * (self.t_to_s @ self.s_to_y)
        worths[-1] += self.last_t_to_y

        push = self.t_to_state @ self.state_to_t
        reach = 50 + len(worths) * (push + 3)  # no path comes near the edges, where the blur wraps round
        grid = np.arange(-reach, reach, GRID_STEP)
        propensity = blur(sigmoid(grid), np.ones(1))
        value = np.zeros_like(grid)
        for worth in worths[::-1]:
            untreated = blur(value, self.state_to_t)
            treated = worth + np.interp(grid + push, grid, untreated)
            value = propensity * treated + (1 - propensity) * untreated
        index, level = x @ self.state_to_t, self.step_weights.sum() * x @ state_worth
        return level + np.interp(index, grid, untreated), level + np.interp(index, grid, treated)


def blur(values: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """The mean of a function on the grid, after Laplace noise of each of these scales is added to its argument."""
    frequencies = 2 * np.pi * np.fft.rfftfreq(len(values), GRID_STEP)
    return np.fft.irfft(np.fft.rfft(values) / (1 + np.outer(scales, frequencies) ** 2).prod(0), len(values))


def synthetic(design: Scenario, rng: np.random.Generator) -> Simulation:
    """The truth also has `counterfactual`: the outcome after the other first treatment, with the same noise."""
    system = System(design, rng)

    def part(ids: np.ndarray) -> pl.DataFrame:
        x = rng.normal(size=(len(ids), WIDTH))
        t = system.treat(x, rng)
        counterfactual = system.run(x, 1 - t, deepcopy(rng))[1]
        s, y = system.run(x, t, rng)
        mu0, mu1 = system.means(x)
        return tabulate(ids, x, s, t=t, y=y, mu0=mu0, mu1=mu1, counterfactual=counterfactual)

    return Simulation(map(part, spans(design.rows or ROWS)))
