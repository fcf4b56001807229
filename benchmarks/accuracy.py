"""The PEHE beside that of the best peer, which is picked for each study in hindsight.

A lead is that peer's PEHE over ours, on the same draws. Name studies, or groups of them for their mean lead as well.
"""

import argparse
from collections.abc import Iterator
from statistics import geometric_mean

import numpy as np
from console import add_data, header, parser_for, row, run_each
from scoring import add_peers, best_peer, judge, seeds_of
from studies.catalogue import GROUPS, STUDIES, draw
from studies.study import ROLES, Study, rmse

import pipcfr_cli as pipcfr

MEMBERS = {title: [make.__name__ for make in group] for title, group in GROUPS.items()}


def ours(train: Study, test: Study, with_s: bool, method: str) -> tuple[float, float]:
    """The PEHE and the intervals' coverage."""
    roles = ROLES if with_s and train.s.size else ROLES | {"S": []}
    model = pipcfr.train(train.table(), roles, method=method)
    return judge(pipcfr.predict(test.table(), model), {"ite": test.tau})


def lead(name: str, options: argparse.Namespace) -> float:
    """It prints the study's row as well."""
    draws = {seed: draw(name, seed, options.data) for seed in seeds_of(name, options)}

    def rerun(seed: int) -> Iterator[tuple[str, float]]:
        import peers

        if unknown := set(options.peer) - set(peers.LEARNERS):
            raise SystemExit(f"There is no peer {unknown.pop()!r}. Choose from {', '.join(peers.LEARNERS)}.")
        train, test = draws[seed]
        for peer, found in peers.effects(train, test.x, options.peer or list(peers.LEARNERS)):
            yield peer, rmse(found, test.tau)

    def means(with_s: bool) -> np.ndarray:
        return np.mean([ours(*pair, with_s, options.method) for pair in draws.values()], 0)

    peer, best = best_peer(name, options, rerun)
    error, covered = means(with_s=True)
    without = [means(with_s=False)[0]] if options.without_s else []
    row(name, peer, best, *without, error, f"{best / error:.2f}", f"{covered:.0%}")
    return best / error


def main() -> None:
    parser = parser_for(__doc__, [*GROUPS, *STUDIES], default=[title for title in GROUPS if title != "varied"])
    add_data(parser)
    add_peers(parser)
    parser.add_argument("--peer", action="append", default=[], help="rerun only this peer; may be repeated")
    parser.add_argument("--without-s", action="store_true", help="train a second time, with S left out")
    parser.add_argument("--method", default="pipcfr")
    options = parser.parse_args()
    options.rerun_peers |= bool(options.peer)
    names = dict.fromkeys(member for name in options.names for member in MEMBERS.get(name, [name]))

    header("Study", "Best peer", "Its PEHE", *["Without S"] * options.without_s, options.method, "Lead", "Covered")
    leads = run_each(names, lambda name: lead(name, options))
    for title, members in MEMBERS.items():
        if all(leads.get(name, 0) > 0 for name in members):
            print(f"\nThe mean lead on {title} is {geometric_mean(leads[name] for name in members):.2f}.")
    raise SystemExit(len(leads) < len(names))


if __name__ == "__main__":
    main()
