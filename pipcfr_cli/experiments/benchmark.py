"""Run what an experiment still lacks, then sum it up."""

import signal
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from pipcfr_cli.errors import InputError
from pipcfr_cli.experiments.ledger import Figure, Run, append_result, read_results, standard_error
from pipcfr_cli.experiments.plans import EXPERIMENTS, REGRESSIONS, Cell, Name
from pipcfr_cli.files import check_outputs
from pipcfr_cli.names import nearest
from pipcfr_cli.progress import Progress, silent
from pipcfr_cli.settings import CATALOGUE, Entry, check_installed
from pipcfr_cli.simulate import Design


@dataclass(frozen=True)
class Benchmark:
    name: Name
    folder: Path
    runs: int
    sources: Mapping[str, Path | None] = field(default_factory=dict)  # by study
    rows: int | None = None
    epochs: int | None = None

    def run(
        self,
        methods: Sequence[str] = (),
        jobs: int = 1,
        device: str = "auto",
        scratch: Path | None = None,
        progress: Progress = silent,
    ) -> None:
        """Make the runs of these methods, or of all, that the folder has no result for."""
        draws = self._missing(methods)
        self.folder.mkdir(parents=True, exist_ok=True)
        check_outputs([self.folder / "results.jsonl"])
        done, total = 0, sum(map(len, draws))
        progress("Benchmark", done, total)
        for count in _finished(draws, self.folder, jobs, device, scratch):
            done += count
            progress("Benchmark", done, total)

    def figures(self) -> list[Figure]:
        """Every cell that has results, whichever process or machine made them."""
        results, experiment, figures = read_results(self.folder), EXPERIMENTS[self.name], []
        for measure in experiment.measures:
            columns = defaultdict(list)
            for cell in experiment.cells:
                found = {run.seed: results[run.key].measures[measure] for run in self._runs(cell) if run.key in results}
                if values := list(found.values()):
                    summary = {"runs": len(values), "mean": statistics.fmean(values), "error": standard_error(values)}
                    figures.append(Figure(row=cell.row, column=cell.column, measure=measure, **summary))
                    columns[cell.column].append((figures[-1], found))
            for column in columns.values() if measure.startswith("pehe") else ():
                best = min(column, key=lambda entry: entry[0].mean)[1]
                for figure, found in column:
                    figure.near_best = _within_noise([found[seed] - best[seed] for seed in found if seed in best])
        return figures

    def _runs(self, cell: Cell) -> list[Run]:
        design = Design(self.rows, source=self.sources.get(cell.study), **cell.design)
        capped = self.epochs and cell.method not in REGRESSIONS and "epochs" in _entry(cell.method).takes
        settings = cell.settings | ({"epochs": self.epochs} if capped else {})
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
                draws[run.draw].append(run)
        for method in CATALOGUE:
            if any(run.method == method for runs in draws.values() for run in runs):
                check_installed(method)
        return list(draws.values())


def _entry(method: str) -> Entry:
    return next(entry for name, entry in CATALOGUE.items() if name == method)


def _within_noise(gaps: list[float]) -> bool:
    """Whether a method's gaps to the best, draw by draw, could have a mean of 0."""
    from pipcfr_cli.evaluation.tally import interval

    error = standard_error(gaps)
    return error is not None and not interval(statistics.fmean(gaps), error, len(gaps) - 1).excludes_zero


def _finished(draws: list[list[Run]], folder: Path, jobs: int, device: str, scratch: Path | None) -> Iterator[int]:
    """Counts of runs, as they are recorded."""
    if jobs == 1:
        for runs in draws:
            yield from _record(runs, folder, device, scratch)
    elif draws:
        with get_context("spawn").Pool(min(jobs, len(draws)), _stop_with_parent) as pool:
            yield from pool.imap_unordered(partial(_record_all, folder=folder, device=device, scratch=scratch), draws)


def _record(runs: list[Run], folder: Path, device: str, scratch: Path | None) -> Iterator[int]:
    from pipcfr_cli.experiments.runs import run_draw

    for result in run_draw(runs, device, scratch):
        append_result(folder, result)
        yield 1


def _record_all(runs: list[Run], folder: Path, device: str, scratch: Path | None) -> int:
    return sum(_record(runs, folder, device, scratch))


def _stop_with_parent() -> None:
    """A worker leaves Ctrl-C to its parent, and clears its scratch files when the parent then ends it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *details: sys.exit())
