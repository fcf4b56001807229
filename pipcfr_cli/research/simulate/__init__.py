"""Simulated studies whose true effects are known."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl
import yaml

from pipcfr_cli.core import Header, InputError, Progress, silent
from pipcfr_cli.core.files import Delivery, check_outputs
from pipcfr_cli.core.roles import load_roles
from pipcfr_cli.research.simulate import campaign, example, ihdp, news, shop, synthetic
from pipcfr_cli.research.simulate.study import Scenario, Simulation
from pipcfr_cli.tables import write_table

MARK = "# A study from `pipcfr simulate`.\n"
SEQUENCES = ("ihdp", "news", "synthetic")  # the studies whose S is a sequence
SIMULATORS: dict[str, Callable[[Scenario, np.random.Generator], Simulation]] = {
    "campaign": campaign.campaign,
    "waiting": shop.waiting,
    "discount": shop.discount,
    "invitation": shop.invitation,
    "churn": shop.churn,
    "example": example.example,
    "ihdp": ihdp.ihdp,
    "news": news.news,
    "synthetic": synthetic.synthetic,
}


def simulate(name: str, design: Scenario, seed: int = 0) -> Simulation:
    """The seed draws both the study's coefficients and its rows."""
    if design.source and name not in ("ihdp", "news"):
        raise InputError(f"--source is for ihdp and news, not {name}. Leave it out.")
    if design.length != Scenario.length and name not in SEQUENCES:
        raise InputError(f"--length is for ihdp, news and synthetic, not {name}. Leave it out.")
    return SIMULATORS[name](design, np.random.default_rng(seed))


def held_back(part: pl.DataFrame) -> np.ndarray:
    """Every fifth row is kept for testing. Rows are in random order."""
    return np.arange(len(part)) % 5 == 4


def write_simulation(
    name: str, design: Scenario, seed: int, folder: Path, progress: Progress = silent
) -> tuple[list[Path], list[str]]:
    """Write the training table and its roles, and of the test rows their X, all their columns, and their truth.

    The answer is the files, and what the simulator wants the user to know.
    """
    simulation, ending = simulate(name, design, seed), "parquet" if name in (*SEQUENCES, "example") else "csv"
    paths = [
        folder / f"{stem}.{ending}"
        for stem in ("train", "new", "test", "truth", *["history"] * bool(simulation.history))
    ]
    roles_path = folder / "roles.yaml"
    folder.mkdir(parents=True, exist_ok=True)
    check_outputs([*paths, roles_path], [design.source] if design.source else [])
    ours = roles_path.is_file() and roles_path.read_bytes().startswith(MARK.encode())
    if not ours and (taken := [path for path in (*paths, roles_path) if path.exists()]):
        raise InputError(f"{taken[0]} is not from `pipcfr simulate`, and would be overwritten. Choose another --out.")
    with Delivery([*paths, roles_path]) as delivery, ExitStack() as stack:
        train, new, test, truth, *history = (stack.enter_context(write_table(path, delivery.open)) for path in paths)
        done = 0
        for part in simulation.parts:
            roles = load_roles(simulation.roles).resolve(Header(part.columns, name))[0]
            seen, features, tested = set(roles.columns), {roles.id, *roles.X}, part.filter(held_back(part))
            hidden = [column for column in part.columns if column not in seen]
            train(part.filter(~held_back(part)).drop(hidden + [roles.Y] * bool(history)))
            test(tested.drop(hidden))
            new(tested[[column for column in part.columns if column in features]])
            truth(tested.select(roles.id, (pl.col("mu1") - pl.col("mu0")).round(9).alias("tau"), *hidden))
            done += len(part)
            progress("Simulating", done, design.rows)
        for part in simulation.history or ():
            history[0](part)
        text = MARK + yaml.safe_dump(simulation.roles, default_flow_style=None, sort_keys=False, width=120)
        stack.enter_context(delivery.open(roles_path)).write(text.encode())
        stack.close()
        delivery.finish()
    return [*paths, roles_path], simulation.notes
