"""Run what an experiment still lacks, then sum it up."""

import signal
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
from dataclasses import dataclass, field
from multiprocessing import active_children, get_context
from pathlib import Path

from pipcfr_cli.api.common import Resources, make_settings
from pipcfr_cli.core import CATALOGUE, InputError, files, nearest
from pipcfr_cli.research.ledger import Figure, Run, append_result, read_results, standard_error
from pipcfr_cli.research.plans import EXPERIMENTS, Cell, Name, applicable
from pipcfr_cli.research.simulate.study import Scenario


@dataclass(frozen=True)
class Benchmark:
    name: Name
    folder: Path
    runs: int
    sources: Mapping[str, Path | None] = field(default_factory=dict)  # by study
    rows: int | None = None
    tuning: Mapping[str, int | None] = field(default_factory=dict)  # settings, for the methods that take them

    def run(self, methods: Sequence[str], jobs: int, on: Resources) -> None:
        """Make the runs of these methods, or of all, that the folder has no result for."""
        draws = self._missing(methods)
        self.folder.mkdir(parents=True, exist_ok=True)
        files.check_outputs([self.folder / "results.jsonl"])
        done, total = 0, sum(map(len, draws))
        on.progress("Benchmark", done, total)
        alone = (count for runs in draws for count in _record(runs, self.folder, on.device, on.scratch))
        for count in alone if jobs == 1 else _in_processes(draws, jobs, self.folder, on.device, on.scratch):
            done += count
            on.progress("Benchmark", done, total)

    def figures(self) -> list[Figure]:
        """Every cell that has results, whichever process or machine made them."""
        results, experiment, figures = read_results(self.folder), EXPERIMENTS[self.name], []
        for measure in experiment.measures:
            columns = defaultdict(list)
            for cell in experiment.cells:
                found = {run.seed: results[run.key].measures[measure] for run in self._runs(cell) if run.key in results}
                if values := list(found.values()):
                    figures.append(Figure.of(cell, measure, values))
                    columns[cell.column].append((figures[-1], found))
            for column in columns.values() if measure.startswith("pehe") else ():
                best = min(column, key=lambda entry: entry[0].mean)[1]
                for figure, found in column:
                    figure.near_best = _within_noise([found[seed] - best[seed] for seed in found if seed in best])
        return figures

    def _runs(self, cell: Cell) -> list[Run]:
        design = Scenario(self.rows, source=self.sources.get(cell.study), **cell.design)
        settings = cell.settings | applicable(cell.method, self.tuning)
        seeds = range(self.runs)
        return [
            Run(study=cell.study, seed=seed, design=design, method=cell.method, settings=settings) for seed in seeds
        ]

    def _missing(self, methods: Sequence[str]) -> list[list[Run]]:
        """By draw, the early seeds first, so that a benchmark cut short still covers every cell."""
        cells, done = EXPERIMENTS[self.name].cells, read_results(self.folder)
        known = list(dict.fromkeys(cell.method for cell in cells))
        for method in methods:
            if method not in known:
                raise InputError(f"--method {method!r} is not in the {self.name} benchmark. {nearest(method, known)}")
        wanted = {run.key: run for cell in cells if cell.method in (methods or known) for run in self._runs(cell)}
        draws = defaultdict(list)
        for run in sorted(wanted.values(), key=lambda run: run.seed):
            if run.key not in done:
                if run.method in CATALOGUE:
                    make_settings(method=run.method, **run.settings)  # refuses now what could not run later
                draws[run.draw].append(run)
        return list(draws.values())


def _within_noise(gaps: list[float]) -> bool:
    """Whether a method's gaps to the best, draw by draw, could have a mean of 0."""
    from pipcfr_cli.stats.tally import interval

    error = standard_error(gaps)
    return error is not None and not interval(statistics.fmean(gaps), error, len(gaps) - 1).excludes_zero


def _record(runs: list[Run], folder: Path, device: str, scratch: Path | None) -> Iterator[int]:
    """Yields 1 for each run that it has recorded."""
    from pipcfr_cli.research.runs import run_draw

    for result in run_draw(runs, device, scratch):
        append_result(folder, result)
        yield 1


def _record_all(runs: list[Run], folder: Path, device: str, scratch: Path) -> int:
    return sum(_record(runs, folder, device, scratch))


def _in_processes(draws: list[list[Run]], jobs: int, folder: Path, device: str, scratch: Path | None) -> Iterator[int]:
    """Yields each finished draw's number of runs. Workers leave Ctrl-C, and tidying up, to this process."""
    others = set(active_children())
    with (
        files.scratch(scratch, 0) as shared,
        ProcessPoolExecutor(jobs, get_context("spawn"), signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool,
    ):
        try:
            for done in as_completed([pool.submit(_record_all, runs, folder, device, shared) for runs in draws]):
                yield done.result()
        except BaseException as error:
            for worker in set(active_children()) - others:
                worker.terminate()
            if isinstance(error, BrokenExecutor):
                raise InputError("A worker died, perhaps for want of memory. Run again with fewer --jobs.") from error
            raise
