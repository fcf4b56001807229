"""What `evaluate` and `rules` share: a saved model's question is asked again, of a table with T and Y."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from pipcfr_cli.api.common import Resources, stored
from pipcfr_cli.core import InputError, Progress, Settings, listing
from pipcfr_cli.encoding import Study, resurvey
from pipcfr_cli.evaluation.grouping import Subgroups
from pipcfr_cli.model.file import Card
from pipcfr_cli.model.footprint import RowHashes
from pipcfr_cli.model.policy import Tariff
from pipcfr_cli.tables import Table

if TYPE_CHECKING:
    from pipcfr_cli.questions.base import Question


def require_outcomes(table: Table, card: Card, advice: str) -> None:
    trained = card.study
    if card.summary.history and trained.roles.Y not in table.header:
        raise InputError(
            f"{table.name} has no column {trained.roles.Y!r}, and a history cannot stand in for it here. "
            "Until the outcomes have arrived, use `predict`."
        )
    try:
        table.header.require([trained.roles.T, trained.roles.Y])
    except InputError as error:
        raise InputError(f"{error}\n{advice}") from None


def surveyed(table: Table, card: Card, progress: Progress, keep_s: bool = False) -> Study:
    """Where outcomes are missing, the table needs the columns of S that showed training who was."""
    trained, study = card.study, resurvey(table, card.study, progress, keep_s)
    if missing := sum(study.arm_missing):
        showing = trained.roles.S * any(trained.arm_missing) if card.showing_missing is None else card.showing_missing
        if needed := [name for name in showing if name not in table.header]:
            raise InputError(
                f"{table.name} has {missing:,} rows with no outcome, and lacks {listing(needed, most=30)}, which "
                "training used to correct for who is missing. The estimates would be biased: add what it lacks."
            )
        if absent := [name for name in trained.roles.S if name not in table.header]:
            study.warnings.append(
                f"The table lacks {listing(absent)}, so its missing outcomes are corrected for without that part of S."
            )
    return study


@contextmanager
def asked_again(
    table: Table, study: Study, card: Card, settings: Settings, tariff: Tariff, by: Subgroups | None, on: Resources
) -> Iterator[tuple[Question, float]]:
    """The question with its nuisance models, and about what share of the rows the model was trained on."""
    from pipcfr_cli.engine import Job
    from pipcfr_cli.engine.team import alone
    from pipcfr_cli.questions import ask

    hashes, as_spelt = RowHashes(), study.model_copy(update={"arms": card.study.arms})  # by the model
    with (
        alone(on.device) as team,
        stored(table, study, team, on.scratch, settings.seed, on.progress, by, hashes, tariff) as store,
    ):
        shared = card.footprint.shared(hashes) if card.footprint else float(study.content == card.content)
        yield ask(Job(store, study.outcome, settings, progress=on.progress), as_spelt), shared
