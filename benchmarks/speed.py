"""Time every command, through the command line and the Python API, beside the peers, with peak memory.

Tables are written into the folder once and kept; all the cases take 13 GB. Command lines and peers are timed as whole
processes, and API calls after their imports. A ratio is a peer's time over that of our command line.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import polars as pl
from console import header, parser_for, row
from studies.files import write_long, write_question, write_study, write_wide
from studies.questions import churn, discount, offer
from studies.simulated import funnel, players, shocks
from studies.study import X_COLUMNS

FORESTS = ("x_boosted", "bayesian_forest", "causal_forest")
ASKED = {"discount": discount, "offer": offer, "churn": churn}
API = """
import sys, time, warnings, pipcfr_cli.api.fitting, pipcfr_cli as pipcfr
warnings.simplefilter("ignore")
start = time.perf_counter()
{}
print(time.perf_counter() - start)
"""
SHARED_ROWS, EXPLAINED_ROWS = 1_000_000, 100_000
TWO_PROCESSES = (
    "-m torch.distributed.run --nproc-per-node=2 --rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0 --local-addr=127.0.0.1"
)
READ_X = "import sys, polars as pl\nfor _ in pl.scan_parquet(sys.argv[1]).select('^x[0-9]+$').collect_batches(): pass"


@dataclass(frozen=True)
class Case:
    write: Callable[[Path], None]
    peers: tuple[str, ...] = ()
    kinds: tuple[str, ...] = ("parquet",)
    every_command: bool = True
    beside_polars: bool = False


CASES = {
    "small": Case(partial(write_study, shocks), FORESTS, ("parquet", "csv")),
    "rare": Case(partial(write_study, funnel), FORESTS, every_command=False),
    "medium": Case(partial(write_study, players), FORESTS, ("parquet", "csv"), every_command=False),
    "million": Case(partial(write_study, partial(funnel, rows=1_250_000)), ("x_boosted",), every_command=False),
    "wide": Case(partial(write_wide, 200_000), ("x_boosted",), beside_polars=True),
    "production": Case(partial(write_wide, 3_000_000), every_command=False, beside_polars=True),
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


def pehe(folder: Path) -> float:
    """Of the model that was last trained there."""
    errors = json.loads(pipcfr(folder, "evaluate", "test.parquet", "--truth", "truth.parquet", "--json").output)
    return errors["arms"]["1"]["pehe"]


def show(case: str, work: str, timing: Timing, note: str = "", seconds: float | None = None) -> None:
    row(case, work, f"{seconds or timing.seconds:.1f}", f"{timing.megabytes:.0f}", note)


def peer(name: str, folder: Path, *scored: Path) -> tuple[Timing, dict]:
    timing = timed(folder, sys.executable, Path(__file__).resolve().with_name("peers.py"), name, folder, *scored)
    return timing, json.loads(timing.output)


def write_apart(write: Callable[[Path], None], folder: Path) -> None:
    """In another process, since a child's peak memory starts from its parent's."""
    folder.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        pool.submit(write, folder).result()


def time_case(name: str, folder: Path, peers: Sequence[str]) -> None:
    case = CASES[name]
    if not (folder / "roles.yaml").exists():
        write_apart(case.write, folder)
    for kind in reversed(case.kinds):
        data = f"train.{kind}"
        if not (folder / data).exists():
            pl.scan_parquet(folder / "train.parquet").sink_csv(folder / data)
        trained = pipcfr(folder, "train", data, "--schema", "roles.yaml")
        show(name, f"train, {kind}", trained, f"PEHE {pehe(folder):.3g}")
        if case.beside_polars:  # so that neither of the two readers finds the file out of the cache
            timed(folder, sys.executable, "-c", READ_X, data)
        scored = pipcfr(folder, "predict", data)
        show(name, f"predict, {kind}", scored)
    if case.beside_polars:
        read = timed(folder, sys.executable, "-c", READ_X, data)
        show(name, "polars streams X", read, f"predict takes {scored.seconds / read.seconds:.1f} times as long")
    if case.every_command:
        time_other_commands(name, folder)
    for rival in (rival for rival in case.peers if rival in peers):
        timing, result = peer(rival, folder)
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
        "explain": "explain test.parquet",
        "rules": "rules train.parquet",
        "export": "export --out model.onnx",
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


def time_long(folder: Path, peers: Sequence[str]) -> None:
    """Scoring many rows with the small case's model."""
    parts = folder / "long"
    if not parts.exists():
        write_apart(write_long, parts)
    ours = pipcfr(folder, "predict", parts)
    show("long", "predict", ours)
    show("long", "predict --budget", pipcfr(folder, "predict", parts, "--budget", 0.2))
    pl.scan_parquet(parts).head(EXPLAINED_ROWS).sink_parquet(folder / "some.parquet")
    scored, explained = (pipcfr(folder, command, "some.parquet") for command in ("predict", "explain"))
    note = f"{explained.seconds / scored.seconds:.1f} times as long as predict"
    show("long", f"explain, {EXPLAINED_ROWS:,} rows", explained, note)
    if "x_boosted" in peers:
        timing, result = peer("x_boosted", folder, parts)
        show("long", "x_boosted scores", timing, f"ratio {result['scoring'] / ours.seconds:.1f}", result["scoring"])


def time_processes(folder: Path) -> None:
    """One process on one core, then two that share two cores."""
    if not (folder / "roles.yaml").exists():
        write_apart(partial(write_wide, SHARED_ROWS), folder)
    train = "-m pipcfr_cli train train.parquet --schema roles.yaml --device cpu --threads 1"
    cores, seconds = sorted(os.sched_getaffinity(0)), []
    for count, launcher in enumerate(("", TWO_PROCESSES), 1):
        os.sched_setaffinity(0, cores[:count])
        timing = timed(folder, sys.executable, *launcher.split(), *train.split())
        os.sched_setaffinity(0, cores)
        seconds.append(timing.seconds)
        note = f"speed-up {seconds[0] / timing.seconds:.2f}, PEHE {pehe(folder):.3g}"
        show("processes", f"train, {count} of one core", timing, note)


def time_devices(name: str, folder: Path) -> None:
    """The GPU beside all of the machine's cores."""
    if not (folder / "roles.yaml").exists():
        write_apart(CASES[name].write, folder)
    for device in ("cpu", "cuda"):
        trained = pipcfr(folder, "train", "train.parquet", "--schema", "roles.yaml", "--device", device)
        show(name, f"train, {device}", trained, f"PEHE {pehe(folder):.3g}")
        show(name, f"predict, {device}", pipcfr(folder, "predict", "train.parquet", "--device", device))


def time_questions(folder: Path, sizes: Sequence[int], with_grf: bool) -> None:
    """grf's time is that of its fit alone, with the rows already in R."""
    for name, rows in product(ASKED, sizes):
        if not (own := folder / f"{name}-{rows}").joinpath("roles.yaml").exists():
            write_apart(partial(write_question, ASKED[name], rows), own)
        ours = pipcfr(own, "train", "train.parquet", "--schema", "roles.yaml")
        show(name, f"train, {rows:,} rows", ours)
        if with_grf:
            import peers

            table = pl.read_parquet(own / "train.parquet")
            columns = {column.name: column.to_numpy() for column in table.drop("^[xs][0-9]+$")}
            seconds = peers.in_r(
                f"system.time({peers.FORESTS[name]})[[3]]", x=table.select(X_COLUMNS).to_numpy(), **columns
            )
            row(name, "grf trains", f"{seconds:.1f}", "", f"ratio {seconds / ours.seconds:.1f}")


def main() -> None:
    parser = parser_for(__doc__, [*CASES, "processes", "questions"])
    parser.add_argument(
        "--folder", type=Path, default=Path("build/speed"), help="for the tables (default: %(default)s)"
    )
    parser.add_argument("--rerun-peers", action="store_true", help="time the peers too")
    parser.add_argument("--peer", action="append", default=[], choices=FORESTS, help="time this peer; may be repeated")
    parser.add_argument("--rows", type=int, action="append", help="of the questions' tables; may be repeated")
    parser.add_argument("--gpu", action="store_true", help="time train and predict on the CPU and on a GPU instead")
    options = parser.parse_args()
    folder, peers = options.folder.resolve(), options.peer or (FORESTS if options.rerun_peers else ())
    header("Table", "Work", "Seconds", "Peak MB", "")
    for name in options.names:
        if options.gpu:
            time_devices(name, folder / name)
        elif name == "processes":
            time_processes(folder / name)
        elif name == "questions":
            time_questions(folder / name, options.rows or (5_000, 20_000), options.rerun_peers)
        else:
            time_case(name, folder / name, peers)
            if name == "small":
                time_long(folder / name, peers)


if __name__ == "__main__":
    main()
