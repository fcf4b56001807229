"""Time every command, through the command line and the Python API, beside the peers, with peak memory.

    python benchmarks/speed.py BENCH FOLDER [--case NAME]... [--peer NAME]...

BENCH holds worlds.py, large.py and peers.py, which needs econml, lightgbm and stochtree. Tables are written into
FOLDER once and kept; all the cases take 10 GB. Command lines and peers are timed as whole processes, and API calls
after their imports. A ratio is a peer's time over that of our command line.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

FORESTS = ("x_boosted", "bayesian_forest", "causal_forest")
LONG_ROWS, PART_ROWS = 10_000_000, 500_000
API = """
import sys, time, warnings, pipcfr_cli.api.fitting, pipcfr_cli as pipcfr
warnings.simplefilter("ignore")
start = time.perf_counter()
{}
print(time.perf_counter() - start)
"""
READ_X = "import sys, polars as pl; pl.scan_parquet(sys.argv[1]).select('^x[0-9]+$').collect()"


@dataclass(frozen=True)
class Case:
    script: str  # in BENCH; it writes train.parquet, test.parquet, truth.parquet and roles.yaml
    arguments: tuple[str, ...]
    peers: tuple[str, ...] = ()
    kinds: tuple[str, ...] = ("parquet",)
    every_command: bool = True


CASES = {
    "small": Case("worlds.py", ("shocks", "50"), FORESTS, ("parquet", "csv")),
    "rare": Case("worlds.py", ("funnel", "50"), FORESTS, every_command=False),
    "medium": Case("worlds.py", ("players", "50"), FORESTS, ("parquet", "csv"), every_command=False),
    "wide": Case("large.py", ("200000",), ("x_boosted",)),
    "production": Case("large.py", ("3000000",), every_command=False),
}


@dataclass(frozen=True)
class Timing:
    started: float
    seconds: float
    megabytes: float
    output: str


def timed(folder: Path, *words: object) -> Timing:
    started = time.time()
    with subprocess.Popen(
        list(map(str, words)), cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as child:
        output = child.stdout.read().decode()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"Failed in {folder}: {' '.join(map(str, words))}")
    return Timing(started, time.time() - started, usage.ru_maxrss / 1024, output)


def pipcfr(folder: Path, *words: object) -> Timing:
    return timed(folder, sys.executable, "-m", "pipcfr_cli", *words)


def show(case: str, work: str, timing: Timing, note: str = "", seconds: float | None = None) -> None:
    print(f"| {case} | {work} | {seconds or timing.seconds:.1f} | {timing.megabytes:.0f} | {note} |", flush=True)


def peer(bench: Path, name: str, folder: Path, *scored: Path) -> tuple[Timing, dict]:
    timing = timed(folder, sys.executable, Path(__file__).resolve().with_name("peer.py"), bench, name, folder, *scored)
    return timing, json.loads(timing.output)


def time_case(name: str, bench: Path, folder: Path, peers: list[str] | None) -> None:
    case = CASES[name]
    if not (folder / "roles.yaml").exists():
        timed(folder.parent, sys.executable, bench / case.script, *case.arguments, folder)
    for kind in reversed(case.kinds):
        data = f"train.{kind}"
        if not (folder / data).exists():
            pl.scan_parquet(folder / "train.parquet").sink_csv(folder / data)
        trained = pipcfr(folder, "train", data, "--schema", "roles.yaml")
        errors = json.loads(pipcfr(folder, "evaluate", "test.parquet", "--truth", "truth.parquet", "--json").output)
        show(name, f"train, {kind}", trained, f"PEHE {errors['arms']['1']['pehe']:.3g}")
        scored = pipcfr(folder, "predict", data)
        show(name, f"predict, {kind}", scored)
    if case.script == "large.py":
        read = timed(folder, sys.executable, "-c", READ_X, data)
        show(name, "polars reads X", read, f"ratio {read.seconds / scored.seconds:.2f}")
    if case.every_command:
        time_other_commands(name, folder)
    for rival in (rival for rival in case.peers if rival in (peers or case.peers)):
        timing, result = peer(bench, rival, folder)
        seconds = result["trained_at"] - timing.started
        show(
            name,
            f"{rival} trains",
            timing,
            f"ratio {seconds / trained.seconds:.1f}, PEHE {result['pehe']:.3g}",
            seconds,
        )


def time_other_commands(name: str, folder: Path) -> None:
    (folder / "drafted.yaml").unlink(missing_ok=True)
    commands = {
        "init": "init train.parquet --treatment t --outcome y --pre x* --post s* --out drafted.yaml",
        "validate": "validate train.parquet --schema roles.yaml",
        "train --report": "train train.parquet --schema roles.yaml --report report.html",
        "predict --budget": "predict train.parquet --budget 0.2",
        "evaluate": "evaluate train.parquet",
        "inspect": "inspect",
    }
    for work, words in commands.items():
        show(name, work, pipcfr(folder, *words.split()))
    calls = {
        "train": "pipcfr.train('train.parquet', 'roles.yaml')",
        "predict": "pipcfr.predict('train.parquet', 'model.pipcfr')",
        "evaluate": "pipcfr.evaluate('train.parquet', 'model.pipcfr')",
    }
    for work, call in calls.items():
        timing = timed(folder, sys.executable, "-c", API.format(call))
        show(name, f"API {work}", timing, seconds=float(timing.output))


def time_long(bench: Path, folder: Path) -> None:
    """Scoring many rows with the small case's model."""
    parts, rng = folder / "long", np.random.default_rng(0)
    if not parts.exists():
        parts.mkdir()
        for start in range(0, LONG_ROWS, PART_ROWS):
            x = pl.DataFrame({f"x{j}": rng.standard_normal(PART_ROWS, np.float32) for j in range(20)})
            x.with_row_index("id", start).write_parquet(parts / f"{start:08}.parquet")
    ours = pipcfr(folder, "predict", parts)
    show("long", "predict", ours)
    show("long", "predict --budget", pipcfr(folder, "predict", parts, "--budget", 0.2))
    timing, result = peer(bench, "x_boosted", folder, parts)
    show("long", "x_boosted scores", timing, f"ratio {result['scoring'] / ours.seconds:.1f}", result["scoring"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bench", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--case", action="append", choices=CASES)
    parser.add_argument("--peer", action="append", choices=FORESTS)
    options = parser.parse_args()
    bench, folder = options.bench.resolve(), options.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    print("| Table | Work | Seconds | Peak MB | |\n|---|---|---|---|---|")
    for name in options.case or CASES:
        time_case(name, bench, folder / name, options.peer)
        if name == "small":
            time_long(bench, folder / name)


if __name__ == "__main__":
    main()
