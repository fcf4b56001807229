"""Each run's result, as a line of JSON. Files from several processes or machines are merged by sharing a folder."""

import math
import statistics
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from pipcfr_cli.research.plans import Cell
from pipcfr_cli.research.simulate.study import Scenario


class Run(BaseModel):
    """One method on one draw of a study."""

    study: str
    seed: int
    design: Scenario
    method: str
    settings: dict[str, Any]

    @property
    def draw(self) -> tuple[object, ...]:
        """A source counts by its name, since its folder may differ between machines."""
        design = self.design
        return self.study, self.seed, design.rows, design.noise, design.length, design.source and design.source.name

    @property
    def key(self) -> tuple[object, ...]:
        return *self.draw, self.method, *sorted(self.settings.items())


class Result(Run):
    measures: dict[str, float]
    seconds: float


def read_results(folder: Path) -> dict[tuple[object, ...], Result]:
    results = {}
    for path in sorted(folder.glob("*.jsonl")):
        for line in path.read_bytes().splitlines():
            with suppress(ValidationError):  # a line that a crash cut short is run again
                result = Result.model_validate_json(line)
                results[result.key] = result
    return results


def append_result(folder: Path, result: Result) -> None:
    """One write to a file opened for appending, so that processes do not mix their lines."""
    with (folder / "results.jsonl").open("a+b") as file:
        file.seek(max(file.tell() - 1, 0))
        ended = file.read(1) in (b"", b"\n")
        file.write(b"\n" * (not ended) + result.model_dump_json().encode() + b"\n")


class Figure(BaseModel):
    """One measure of one cell, over its runs."""

    row: str
    column: str
    measure: str
    runs: int
    mean: float
    error: float | None  # the standard error, if there are two runs or more
    near_best: bool = False  # the lowest in its column, or within noise of that

    @classmethod
    def of(cls, cell: Cell, measure: str, values: Sequence[float]) -> Self:
        mean, error = statistics.fmean(values), standard_error(values)
        return cls(row=cell.row, column=cell.column, measure=measure, runs=len(values), mean=mean, error=error)

    def describe(self, runs: int) -> str:
        """As a cell of a table that was meant to have `runs` runs."""
        places = 0 if abs(self.mean) >= 100 else 2 if abs(self.mean) >= 1 else 3
        error = "" if self.error is None else f" ± {self.error:,.{places}f}"
        short = f" ({self.runs} of {runs})" if self.runs < runs else ""
        return f"{self.mean:,.{places}f}{error}{short}{'*' if self.near_best else ' '}"


def standard_error(values: Sequence[float]) -> float | None:
    return statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else None
