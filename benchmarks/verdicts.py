"""How often the average effect's interval holds the truth, and how often each verdict is given.

    python benchmarks/verdicts.py [--runs 40] [--rows 3000] [--study NAME]...

Every run draws new functions and new rows, and trains the default estimator on them.
"""

import argparse
from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl

import pipcfr_cli

COLUMNS, SHOCKS = 12, 4
POPULATION = 200_000  # rows drawn to find the true average


@dataclass(frozen=True)
class Design:
    varies: bool = False
    average: float = 0.5
    confounding: float = 0.0  # the spread of the log odds of treatment
    share: float = 0.5  # treated, before confounding
    cluster_rows: int = 1  # whole clusters are treated, and their rows share a shock
    binary: bool = False


STUDIES = {
    "no-effect": Design(average=0, confounding=0.8),
    "trial": Design(),
    "confounded": Design(confounding=0.8),
    "clustered": Design(cluster_rows=25),
    "rare-arm": Design(share=0.03),
    "trial-varies": Design(varies=True),
    "confounded-varies": Design(varies=True, confounding=0.8),
    "clustered-varies": Design(varies=True, cluster_rows=25),
    "binary-varies": Design(varies=True, confounding=0.8, binary=True),
}


def sigmoid(z: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-z))


def curve(rng: np.random.Generator, x: np.ndarray) -> np.ndarray:
    """A standardised function of five columns: a line, a step, a bend and a product."""
    a, b, c, d, e = x[:, rng.choice(COLUMNS, 5, replace=False)].T
    total = rng.normal(size=4) @ np.stack([a, 2.0 * (b > 0.3), np.abs(c), 0.7 * d * np.tanh(e)])
    return (total - total.mean()) / total.std()


def simulate(design: Design, rows: int, rng: np.random.Generator) -> tuple[pl.DataFrame, float]:
    """A table, and the average effect in the population that it is drawn from."""
    x = rng.normal(size=(max(POPULATION, rows), COLUMNS))
    risk = curve(rng, x)
    baseline, effect = risk + curve(rng, x), design.average + design.varies * curve(rng, x)
    means = np.stack([baseline, baseline + effect])
    means = sigmoid(means - 1) if design.binary else means

    cluster = np.arange(rows) // design.cluster_rows
    chance = sigmoid(np.log(design.share / (1 - design.share)) + design.confounding * risk[:rows])
    t = (rng.random(rows)[cluster] < chance).astype(int)
    mean, shocks = means[t, np.arange(rows)], rng.normal(size=(rows, SHOCKS))
    shared = 0.7 * rng.normal(size=rows)[cluster]
    y = rng.binomial(1, mean) if design.binary else mean + 0.6 * shocks.sum(1) + shared + rng.normal(size=rows)
    s = shocks + 0.5 * rng.normal(size=shocks.shape) + 0.3 * t[:, None]
    columns = {
        f"{role}{index}": column for role, block in (("x", x[:rows]), ("s", s)) for index, column in enumerate(block.T)
    }
    return pl.DataFrame(columns | {"t": t, "y": y, "group": cluster}), float((means[1] - means[0]).mean())


def run(name: str, rows: int, seed: int) -> Counter[str]:
    design = STUDIES[name]
    frame, truth = simulate(design, rows, np.random.default_rng([seed, *name.encode()]))
    roles = {"X": ["x*"], "T": "t", "S": ["s*"], "Y": "y"} | ({"cluster": "group"} if design.cluster_rows > 1 else {})
    arm = pipcfr_cli.train(frame, roles, seed=seed).summary.arms["1"]
    return Counter({"runs": 1, "covered": int(arm.ate.low <= truth <= arm.ate.high), arm.verdict: 1})


def show(name: str, counts: Counter[str]) -> None:
    shares = (f"{counts[key] / counts['runs']:.1%}" for key in ("covered", "varies", "average-only", "undetected"))
    print(f"| {name} | {counts['runs']} | {' | '.join(shares)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=40, help="of each study")
    parser.add_argument("--rows", type=int, default=3000)
    parser.add_argument("--study", action="append", choices=STUDIES)
    options = parser.parse_args()

    print("| Study | Runs | Interval covers | `varies` | `average-only` | `undetected` |\n" + "|---" * 6 + "|")
    totals: dict[str, Counter[str]] = {"one effect for all": Counter(), "all studies": Counter()}
    for name in options.study or STUDIES:
        counts = sum((run(name, options.rows, seed) for seed in range(options.runs)), Counter())
        show(name, counts)
        totals["all studies"] += counts
        if not STUDIES[name].varies:
            totals["one effect for all"] += counts
    for name, counts in totals.items():
        if counts:
            show(f"**{name}**", counts)


if __name__ == "__main__":
    main()
