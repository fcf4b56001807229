"""The default estimator against the best peer, on the studies of planted.py, studies.py, or fresh draws of BENCH's.

    python benchmarks/accuracy.py BENCH [--draws 3] [--first 100] [--study NAME]... [--peer NAME]... [--keep FILE]

BENCH holds worlds.py, field.py and peers.py, which needs econml, lightgbm, stochtree and R's grf; the public tables are
in BENCH/../data. The best peer is picked in hindsight. `--keep` holds the peers' errors between runs.
"""

import argparse
import json
import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from planted import PLANTED
from studies import STUDIES, Study

import pipcfr_cli as pipcfr

ROLES = {"X": ["x*"], "T": "t", "Y": "y"}
TEST_SHARE = 0.2


def draw(make: Callable, seed: int) -> tuple[Study, Study]:
    """The training rows and the test rows."""
    drawn = make(np.random.default_rng(seed))
    order = np.random.default_rng(seed).permutation(len(drawn.t))
    train, test = np.split(order, [round(len(order) * (1 - TEST_SHARE))])
    return tuple(Study(*(getattr(drawn, field)[rows] for field in Study._fields)) for rows in (train, test))


def frame(study: Study) -> pl.DataFrame:
    named = {f"{role}{j}": column for role in "xs" for j, column in enumerate(getattr(study, role).T)}
    return pl.DataFrame(named | {"t": study.t, "y": study.y})


def pehe(effects: np.ndarray, test: Study) -> float:
    return float(np.sqrt(np.mean((effects.ravel() - test.tau) ** 2)))


def ours(train: Study, test: Study, with_s: bool) -> tuple[float, float]:
    """The PEHE and the intervals' coverage."""
    roles = ROLES | {"S": ["s*"] if with_s and train.s.size else []}
    found = pipcfr.predict(frame(test), pipcfr.train(frame(train), roles))
    return pehe(found["ite"].to_numpy(), test), pl.Series(test.tau).is_between(
        found["ite_low"], found["ite_high"]
    ).mean()


def peer_error(name: str, train: Study, test: Study) -> float:
    import peers

    if name in peers.ON_THE_INDEX and not train.s.size:
        return np.inf
    y = peers.surrogate_index(train.x, train.s, train.y) if name in peers.ON_THE_INDEX else train.y
    return pehe(peers.LEARNERS[name](train.x, train.t, y)(test.x), test)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bench", type=Path)
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--first", type=int, default=100, help="the first draw's seed")
    parser.add_argument("--study", action="append")
    parser.add_argument("--peer", action="append")
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    sys.path.append(str(options.bench))
    from peers import LEARNERS
    from score import WORLDS

    warnings.simplefilter("ignore")
    makers = {name: partial(make, data=options.bench.resolve().parent / "data") for name, make in PLANTED.items()}
    kept = json.loads(options.keep.read_text()) if options.keep and options.keep.exists() else {}
    print("| Study | Best peer | Its PEHE | Without S | pipcfr | Lead | Covered |\n|---|---|---|---|---|---|---|")
    for name in options.study or makers:
        seeds, errors = range(options.first, options.first + options.draws), {}
        draws = [draw((makers | STUDIES | WORLDS)[name], seed) for seed in seeds]
        for peer in options.peer or LEARNERS:
            for seed, pair in zip(seeds, draws, strict=True):
                if (key := f"{name} {peer} {seed}") not in kept:
                    kept[key] = peer_error(peer, *pair)
            errors[peer] = np.mean([kept[f"{name} {peer} {seed}"] for seed in seeds])
        if options.keep:
            options.keep.write_text(json.dumps(kept))
        (without, _), (error, covered) = (
            np.mean([ours(*pair, with_s) for pair in draws], 0) for with_s in (False, True)
        )
        best = min(errors, key=errors.__getitem__)
        figures = " | ".join(f"{value:.3g}" for value in (errors[best], without, error))
        print(f"| {name} | {best} | {figures} | {errors[best] / error:.2f} | {covered:.0%} |", flush=True)


if __name__ == "__main__":
    main()
