"""The average effect on real trials, beside a plain regression's.

The regression is of Y on the arms and X, over the rows that have an outcome, with robust standard errors.
"""

from pathlib import Path

import numpy as np
import polars as pl
from console import row, run_on_public_tables
from studies import public

import pipcfr_cli as pipcfr

TRIALS = ("ist", "gusto", "social_pressure", "jobcorps", "oregon_ed")


def regression(table: pl.DataFrame, roles: dict, arms: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each arm's coefficient and its standard error."""
    table = table.drop_nulls(roles["Y"])
    x = public.numbers(table.select(roles["X"]))
    given = [(table[roles["T"]].cast(pl.String) == arm).to_numpy() for arm in arms]
    design, y = np.column_stack([*given, np.ones(len(x)), x - x.mean(0)]), table[roles["Y"]].to_numpy()
    inverse = np.linalg.pinv(design, rcond=1e-10)
    residual = y - design @ (inverse @ y)
    return (inverse @ y)[: len(arms)], np.linalg.norm(inverse[: len(arms)] * residual, axis=1)


def compare(name: str, data: Path) -> None:
    table, roles = public.read(data, name), public.ROLES[name]
    arms = pipcfr.train(table, roles).summary.arms
    for (label, arm), effect, error in zip(arms.items(), *regression(table, roles, list(arms)), strict=True):
        ate = arm.ate
        widths = (ate.high - ate.low) / (2 * 1.96 * error)
        row(name, label, effect, ate.estimate, f"{ate.low:.3g} to {ate.high:.3g}", f"{widths:.2f}")


def main() -> None:
    titles = "Trial", "Arm", "Regression", "pipcfr", "Its interval", "Width over the regression's"
    run_on_public_tables(__doc__, TRIALS, titles, compare)


if __name__ == "__main__":
    main()
