"""The default estimator against the best peer, on the studies of studies.py or on fresh draws of worlds.py's.

    python benchmarks/accuracy.py BENCH [--draws 3] [--first 100] [--study NAME]... [--peer NAME]...

BENCH holds worlds.py and peers.py, which needs econml, lightgbm and stochtree. The best peer is picked in hindsight.
"""

import argparse
import sys
import warnings
from collections import defaultdict

import numpy as np
import polars as pl
from studies import STUDIES, Study

import pipcfr_cli as pipcfr

ROLES = {"X": ["x*"], "T": "t", "S": ["s*"], "Y": "y"}
TEST_SHARE = 0.2


def frame(study: Study) -> pl.DataFrame:
    named = {f"{role}{j}": column for role in "xs" for j, column in enumerate(getattr(study, role).T)}
    return pl.DataFrame(named | {"t": study.t, "y": study.y})


def measure(study: Study, peers: list) -> dict[str, float]:
    """Each method's PEHE on the last rows, and our intervals' coverage."""
    cut = round(len(study.t) * (1 - TEST_SHARE))
    table, tau = frame(study), study.tau[cut:]
    found = {peer.__name__: peer(study.x[:cut], study.t[:cut], study.y[:cut])(study.x[cut:]).ravel() for peer in peers}
    for name, roles in (("without S", ROLES | {"S": []}), ("pipcfr", ROLES)):
        ours = pipcfr.predict(table[cut:], pipcfr.train(table[:cut], roles))
        found[name] = ours["ite"].to_numpy()
    covered = (ours["ite_low"].to_numpy() <= tau) & (tau <= ours["ite_high"].to_numpy())
    return {name: np.sqrt(np.mean((ite - tau) ** 2)) for name, ite in found.items()} | {"covered": covered.mean()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bench")
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--first", type=int, default=100, help="the first draw's seed")
    parser.add_argument("--study", action="append")
    parser.add_argument("--peer", action="append")
    options = parser.parse_args()
    sys.path.append(options.bench)
    from peers import PEERS
    from worlds import WORLDS

    warnings.simplefilter("ignore")
    peers = [peer for peer in PEERS if peer.__name__ in (options.peer or [peer.__name__])]
    print("| Study | Best peer | Its PEHE | Without S | pipcfr | Lead | Covered |\n|---|---|---|---|---|---|---|")
    for name in options.study or STUDIES:
        means: dict[str, float] = defaultdict(float)
        for seed in range(options.first, options.first + options.draws):
            drawn = (STUDIES | WORLDS)[name](np.random.default_rng(seed))
            order = np.random.default_rng(seed).permutation(len(drawn.t))
            study = Study(*(getattr(drawn, field)[order] for field in Study._fields))
            for key, value in measure(study, peers).items():
                means[key] += value / options.draws
        best = min((peer.__name__ for peer in peers), key=means.__getitem__)
        errors = " | ".join(f"{means[key]:.3g}" for key in (best, "without S", "pipcfr"))
        print(
            f"| {name} | {best} | {errors} | {means[best] / means['pipcfr']:.2f} | {means['covered']:.0%} |", flush=True
        )


if __name__ == "__main__":
    main()
