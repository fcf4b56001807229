"""The paper's Example 1 (Eq. 6): S carries both the treatment's effect and noise that reaches Y."""

import numpy as np
import polars as pl

from pipcfr_cli.research.simulate.study import Scenario, Simulation, spans

ROWS = 10_000
THROUGH_S = 2.0  # α₁
DIRECT = 1.0  # α₂


def example(design: Scenario, rng: np.random.Generator) -> Simulation:
    """The truth also has `luck` (u_s) and `counterfactual`, the row's outcome in the other arm."""

    def part(ids: np.ndarray) -> pl.DataFrame:
        x, assignment_noise, luck, y_noise, other_noise = rng.normal(size=(5, len(ids)))
        luck *= design.noise
        t = (x + assignment_noise > 0).astype(int)
        s = x + THROUGH_S * t + luck
        effect = THROUGH_S + DIRECT
        seen = {"id": ids, "x": x, "t": t, "s": s, "y": x + DIRECT * t + s + y_noise}
        other = 2 * x + effect * (1 - t) + luck + other_noise
        return pl.DataFrame(seen | {"mu0": 2 * x, "mu1": 2 * x + effect, "luck": luck, "counterfactual": other})

    return Simulation(map(part, spans(design.rows or ROWS)))
