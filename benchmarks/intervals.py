"""How often the interval of the average holds the truth, for each question; and how often a gap is reported."""

import argparse

import numpy as np
from console import add_seeds, header, parser_for, row, run_each
from studies.averages import AVERAGES
from studies.study import ROLES

import pipcfr_cli as pipcfr


def draw(name: str, seed: int) -> np.ndarray:
    """Whether the interval covers, the error, the standard error, and whether there is a gap: means over the arms."""
    asked = AVERAGES[name](np.random.default_rng(seed))
    summary = pipcfr.train(asked.table, ROLES | asked.roles, history=asked.history, seed=seed).summary
    found = []
    for label, arm in summary.arms.items():
        ate, true = arm.ate, asked.truth(label, next(iter(summary.levels)))
        gap = bool(arm.gap and arm.gap.excludes_zero)
        found.append(
            [ate.low <= true <= ate.high, ate.estimate - true, (ate.estimate - true) ** 2, ate.variance**0.5, gap]
        )
    return np.mean(found, 0)


def measure(name: str, options: argparse.Namespace) -> None:
    draws = [draw(name, seed) for seed in range(options.first, options.first + options.seeds)]
    covered, bias, squared, error, gap = np.mean(draws, 0)
    row(name, len(draws), f"{covered:.1%}", bias, squared**0.5, error, f"{gap:.1%}" if "gap" in name else "")


def main() -> None:
    parser = parser_for(__doc__, AVERAGES)
    add_seeds(parser, seeds=200, first=0)
    options = parser.parse_args()
    header("Study", "Draws", "Interval covers", "Bias", "Error", "Standard error", "Gap reported")
    run_each(options.names, lambda name: measure(name, options))


if __name__ == "__main__":
    main()
