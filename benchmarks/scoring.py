"""Our errors, and the peers' errors on the same draws."""

import argparse
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
import polars as pl
from console import add_seeds
from studies.study import rmse

RECORD = Path(__file__).with_name("peer_errors.csv")
KEY = ["study", "seed", "peer"]
FRESH_SEEDS = 3


def add_peers(parser: argparse.ArgumentParser) -> None:
    add_seeds(parser)
    parser.epilog = "The draws are those with recorded peer errors, unless --first asks for fresh ones."
    parser.add_argument("--rerun-peers", action="store_true", help="run the peers, in place of their recorded errors")
    parser.add_argument("--record", action="store_true", help=f"run the peers, and keep their errors in {RECORD.name}")


def seeds_of(study: str, options: argparse.Namespace) -> Sequence[int]:
    recorded = pl.read_csv(RECORD).filter(study=study)["seed"].unique().sort().to_list()
    if recorded and options.first is None:
        return recorded[: options.seeds]
    first = options.first or 0
    return range(first, first + (options.seeds or FRESH_SEEDS))


def best_peer(
    study: str, options: argparse.Namespace, rerun: Callable[[int], Iterable[tuple[str, float]]]
) -> tuple[str, float]:
    """The peer with the least mean error on the draws, and that error. `rerun` gives the peers' errors for a seed."""
    errors, seeds = pl.read_csv(RECORD), seeds_of(study, options)
    if options.rerun_peers or options.record:
        rows = [(study, seed, peer, float(f"{error:.5g}")) for seed in seeds for peer, error in rerun(seed)]
        fresh = pl.DataFrame(rows, errors.schema, orient="row")
        if options.record:
            pl.concat([errors, fresh]).unique(KEY, keep="last").sort(KEY).write_csv(RECORD)
        errors = fresh
    errors = errors.filter(pl.col("seed").is_in(list(seeds)), study=study).filter(pl.len().over("peer") == len(seeds))
    if errors.is_empty():
        return "none recorded; use --rerun-peers", np.nan
    return errors.group_by("peer").agg(pl.col("error").mean()).sort("error", "peer").row(0)


def judge(found: pl.DataFrame, truth: dict[str, np.ndarray]) -> tuple[float, float]:
    """The error, and the share of true effects inside the intervals. `truth` is keyed by the columns of `found`."""
    true = np.column_stack(list(truth.values()))
    error = rmse(found.select(list(truth)).to_numpy(), true)
    low, high = ([name.replace("ite", end, 1) for name in truth] for end in ("ite_low", "ite_high"))
    if low[0] not in found.columns:
        return error, np.nan
    return error, float(np.mean((found.select(low).to_numpy() <= true) & (true <= found.select(high).to_numpy())))
