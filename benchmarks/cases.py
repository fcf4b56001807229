"""Whether the answer holds on ordinary tables that invite a wrong one.

A case holds when, over the draws, the PEHE is within its limit, the average effect's interval covers in 80% and is no
wider than six limits, row intervals cover 85%, and at most 20% say `varies` of one effect for all.
"""

from typing import NamedTuple

import numpy as np
from console import add_seeds, header, parser_for, row, run_each
from scoring import judge
from studies.cases import CASES, Case

import pipcfr_cli as pipcfr


class Figures(NamedTuple):
    true: float
    average: float
    width: float
    covered: float
    mean_ite: float
    pehe: float
    limit: float
    rows_covered: float
    false_varies: float


def measure(case: Case) -> Figures:
    """Means over the arms, which all have the same true effect."""
    model = pipcfr.train(case.table, case.roles)
    found, arms, true = pipcfr.predict(case.table, model), model.summary.arms, case.tau.mean()
    columns = [f"ite_{name}" for name in arms] if len(arms) > 1 else ["ite"]
    pehe, rows_covered = judge(found, dict.fromkeys(columns, case.tau))
    each = [
        (arm.ate.estimate, arm.ate.high - arm.ate.low, arm.ate.low <= true <= arm.ate.high, arm.verdict == "varies")
        for arm in arms.values()
    ]
    average, width, covered, varies = np.mean(each, 0)
    mean_ite, false_varies = found.select(columns).to_numpy().mean(), varies * (np.ptp(case.tau) == 0)
    return Figures(true, average, width, covered, mean_ite, pehe, case.limit, rows_covered, false_varies)


def holds(name: str, seeds: range) -> bool:
    """It prints the case's row as well."""
    mean = Figures(*np.mean([measure(CASES[name](np.random.default_rng(seed))) for seed in seeds], 0))
    sharp = mean.pehe <= mean.limit and mean.width <= 6 * mean.limit
    honest = round(mean.covered, 3) >= 0.8 and mean.rows_covered >= 0.85 and round(mean.false_varies, 3) <= 0.2
    row(name, "holds" if sharp and honest else "FAILS", *mean)
    return bool(sharp and honest)


def main() -> None:
    parser = parser_for(__doc__, CASES)
    add_seeds(parser, seeds=10, first=0)
    options = parser.parse_args()
    header("case", "result", *(field.replace("_", " ") for field in Figures._fields))
    results = run_each(options.names, lambda name: holds(name, range(options.first, options.first + options.seeds)))
    print(f"\n{sum(results.values())} of {len(results)} hold.")
    raise SystemExit(not all(results.values()))


if __name__ == "__main__":
    main()
