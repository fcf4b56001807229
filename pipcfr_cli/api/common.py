"""Steps that several commands share."""

import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from pydantic import ValidationError

from pipcfr_cli.core import InputError, Progress, files, require_torch, silent, without_details
from pipcfr_cli.core.processes import ALONE, Processes
from pipcfr_cli.core.settings import Settings, check_installed, flag_of
from pipcfr_cli.encoding import Outline, Study, encode_rows
from pipcfr_cli.model.footprint import RowHashes
from pipcfr_cli.model.policy import Tariff
from pipcfr_cli.stats.results import Evaluation
from pipcfr_cli.tables import Table, check_format

if TYPE_CHECKING:
    from pipcfr_cli.engine import Store, Team
    from pipcfr_cli.evaluation.grouping import Subgroups


@dataclass(frozen=True)
class Resources:
    """Where a run works, and whom it tells how far it is."""

    device: str = "auto"
    scratch: Path | None = None
    progress: Progress = silent
    processes: Processes = ALONE


@dataclass(frozen=True)
class Outputs:
    model: Path | None
    report: Path | None = None
    scores: Path | None = None

    @property
    def checkpoint(self) -> Path | None:
        """None where the model is not kept, or goes to a device such as /dev/null."""
        if self.model is None or (self.model.exists() and not self.model.is_file()):
            return None
        return Path(f"{self.model}.checkpoint")

    @property
    def has_checkpoints(self) -> bool:
        """Whether any run left one for this model, in its place or set aside."""
        return bool(glob.glob(f"{glob.escape(str(self.model))}.*checkpoint"))  # noqa: PTH207

    def reserve(self, inputs: list[Path]) -> files.Delivery:
        if "-" in map(str, (self.model, self.report, self.scores)):
            raise InputError("Standard output holds the summary of training. Give each output the name of a file.")
        if self.scores:
            check_format(self.scores)
        files.check_outputs([self.model, self.checkpoint, self.report, self.scores], inputs)
        return files.Delivery([self.model, self.report, self.scores])


def make_settings(**given: Any) -> Settings:
    """Settings whose method can run here."""
    try:
        settings = Settings(**given)
    except ValidationError as error:
        problem = error.errors()[0]
        flag = flag_of(str(problem["loc"][0]))
        raise InputError(f"{flag} cannot be {problem['input']!r}. {problem['msg']}.") from None
    check_installed(settings.method)
    return settings


def paths_among(*sources: object) -> list[Path]:
    """Those of these arguments that name files, rather than being frames, models or dictionaries."""
    return [Path(source) for source in sources if isinstance(source, str | os.PathLike)]


@contextmanager
def stored(
    table: Table,
    study: Study,
    team: Team,
    scratch: Path | None = None,
    seed: int = 0,
    progress: Progress = silent,
    by: Subgroups | None = None,
    hashes: RowHashes | None = None,
    tariff: Tariff | None = None,
) -> Iterator[Store]:
    """This process's share of the table, encoded into a scratch folder that is then removed. `hashes` sees it."""
    from pipcfr_cli.engine import Store
    from pipcfr_cli.engine.store import Widths

    shape = Widths(study.x.width, study.s.width, len(study.arms))
    with files.scratch(scratch, study.rows * shape.row_bytes * team.local_size // team.size) as folder:
        team.gather(None)  # all check for room before any takes some
        readers = [*([by.codes] if by else []), *([tariff.read] if tariff and tariff.columns else [])]
        extra = (lambda batch: np.hstack([read(batch) for read in readers])) if readers else None
        extra_columns = [*(by.columns if by else []), *(tariff.columns if tariff else [])]
        batches = encode_rows(table, study, team.rank, team.size, progress, extra, extra_columns)
        store = Store(hashes.watching(batches) if hashes else batches, study.rows, shape, folder, team, seed)
        pa.default_memory_pool().release_unused()  # what the reading threads left
        yield store


def scoring_device(name: str) -> Any:
    """None for NumPy, which needs no torch and is faster than sending rows to a GPU; one is used only by name."""
    if name in ("auto", "cpu"):
        return None
    require_torch(f"--device {name}")
    from pipcfr_cli.engine.team import choose_device

    return choose_device(name)


def write_report(path: Path, result: Evaluation, study: Outline, opener: files.Opener) -> None:
    from pipcfr_cli.report import render

    shown = result.model_copy(update={"warnings": without_details(result.warnings)})
    with opener(path) as file:
        file.write(render(shown, f"The effect of {study.roles.T} on {study.roles.Y}").encode())
