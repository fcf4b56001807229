"""Training speed of `pipcfr-paper` at the width of the paper's production table: one member, one thread.

    python benchmarks/paper_speed.py [--rows 200000] [--device cpu]

Rows are random numbers, read from the scratch store as in `train`. The time is that of whole epochs, with their
held-out pass; the rows counted are only the four fifths that are trained on.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch

from pipcfr_cli import methods
from pipcfr_cli.core.settings import FOLDS, Settings
from pipcfr_cli.encoding.rows import CLUSTERS, Encoded, Outcome
from pipcfr_cli.engine import Store, Team
from pipcfr_cli.engine.job import Job
from pipcfr_cli.engine.store import Widths
from pipcfr_cli.engine.team import choose_device

SHAPE = Widths(x=621, s=320, arms=2)
REFERENCE_GFLOPS = 115


def random_rows(rows: int) -> Iterator[Encoded]:
    random = np.random.default_rng(0)
    for position in np.array_split(np.arange(rows), max(rows // 10_000, 1)):
        count = len(position)
        x, s = (random.standard_normal((count, width), np.float32) for width in (SHAPE.x, SHAPE.s))
        arm, ones, nothing = random.integers(2, size=count), np.ones(count, np.float32), x[:, :0]
        y = (x[:, 0] * arm + s[:, 0]).astype(np.float32)
        yield Encoded(
            x, s, arm, y, ones > 0, ones, nothing, position % CLUSTERS, position, nothing, nothing, nothing, 0 * arm
        )


def gflops(clock: Callable[[], float], size: int = 1024) -> float:
    matrix, seconds = torch.randn(size, size), []
    for _ in range(20):
        start = clock()
        matrix @ matrix
        seconds.append(clock() - start)
    return 2 * size**3 / min(seconds) / 1e9


def rows_a_second(store: Store, batch_size: int, epochs: int, clock: Callable[[], float]) -> float:
    settings = Settings(method="pipcfr-paper", batch_size=batch_size, epochs=epochs, patience=0)
    start = clock()
    methods.fit(Job(store, Outcome(kind="continuous", mean=0, scale=1), settings))
    return epochs * store.rows * (1 - 1 / FOLDS) / (clock() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine: count CPU time, not the clock's")
    options = parser.parse_args()
    clock, device = time.process_time if options.cpu_time else time.perf_counter, choose_device(options.device)
    torch.set_num_threads(1)
    core = gflops(clock)
    print(f"This core multiplies float32 matrices at {core:.0f} GFLOP/s.")
    with tempfile.TemporaryDirectory() as folder:
        store = Store(random_rows(options.rows), options.rows, SHAPE, Path(folder), Team(device))
        for batch_size in (250, 2048):
            speed = rows_a_second(store, batch_size, options.epochs, clock)
            scaled = f" ({speed * REFERENCE_GFLOPS / core:,.0f} at {REFERENCE_GFLOPS} GFLOP/s)" * (device.type == "cpu")
            print(f"Batch {batch_size}: {speed:,.0f} rows a second{scaled}")


if __name__ == "__main__":
    main()
