"""The average effect on real trials, beside a plain regression's.

    python benchmarks/trials.py DATA

DATA holds a folder for each trial, with its table and roles.yaml. The regression is of Y on the arms and X, over the
rows that have an outcome, with robust standard errors.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import polars as pl

import pipcfr_cli as pipcfr
from pipcfr_cli.core.roles import Roles, load_roles

TRIALS = ("ist", "gusto", "social_pressure", "jobcorps", "oregon_ed")


def regression(table: pl.DataFrame, roles: Roles, arms: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each arm's coefficient and its standard error."""
    table = table.drop_nulls(roles.Y)
    x = table.select(roles.X).to_dummies(pl.selectors.string()).cast(pl.Float64).fill_null(strategy="mean").to_numpy()
    given = [(table[roles.T].cast(pl.String) == arm).to_numpy() for arm in arms]
    design, y = np.column_stack([*given, np.ones(len(x)), x - x.mean(0)]), table[roles.Y].to_numpy()
    inverse = np.linalg.pinv(design, rcond=1e-10)
    residual = y - design @ (inverse @ y)
    return (inverse @ y)[: len(arms)], np.linalg.norm(inverse[: len(arms)] * residual, axis=1)


def main(data: Path) -> None:
    warnings.simplefilter("ignore")
    print("| Trial | Arm | Regression | pipcfr | Its interval | Width over the regression's |\n" + "|---" * 6 + "|")
    for name in TRIALS:
        table, roles = pl.read_parquet(data / name / f"{name}.parquet"), load_roles(data / name / "roles.yaml")
        arms = pipcfr.train(table, roles).summary.arms
        for (label, arm), effect, error in zip(arms.items(), *regression(table, roles, list(arms)), strict=True):
            ate = arm.ate
            figures = f"{effect:.3g} | {ate.estimate:.3g} | {ate.low:.3g} to {ate.high:.3g}"
            print(f"| {name} | {label} | {figures} | {(ate.high - ate.low) / (3.92 * error):.2f} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
