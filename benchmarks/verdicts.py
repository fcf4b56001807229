"""How often the average effect's interval holds the truth, and how often each verdict is given.

Every run draws new functions and new rows, and trains the default estimator on them.
"""

from collections import Counter

import numpy as np
from console import add_seeds, header, parser_for, row
from studies.designs import DESIGNS, simulate
from studies.study import ROLES

import pipcfr_cli as pipcfr


def run(name: str, rows: int, seed: int) -> Counter[str]:
    design = DESIGNS[name]
    frame, truth = simulate(design, rows, np.random.default_rng([seed, *name.encode()]))
    roles = ROLES | ({"cluster": "group"} if design.cluster_rows > 1 else {})
    arm = pipcfr.train(frame, roles, seed=seed).summary.arms["1"]
    return Counter({"runs": 1, "covered": int(arm.ate.low <= truth <= arm.ate.high), arm.verdict: 1})


def show(name: str, counts: Counter[str]) -> None:
    shares = (f"{counts[key] / counts['runs']:.1%}" for key in ("covered", "varies", "average-only", "undetected"))
    row(name, counts["runs"], *shares)


def main() -> None:
    parser = parser_for(__doc__, DESIGNS)
    add_seeds(parser, seeds=40, first=0)
    parser.add_argument("--rows", type=int, default=3000)
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.seeds)

    header("Study", "Runs", "Interval covers", "`varies`", "`average-only`", "`undetected`")
    totals: dict[str, Counter[str]] = {"one effect for all": Counter(), "all studies": Counter()}
    for name in options.names:
        counts = sum((run(name, options.rows, seed) for seed in seeds), Counter())
        show(name, counts)
        totals["all studies"] += counts
        if not DESIGNS[name].varies:
            totals["one effect for all"] += counts
    for name, counts in totals.items():
        if counts:
            show(f"**{name}**", counts)


if __name__ == "__main__":
    main()
