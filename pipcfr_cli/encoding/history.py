"""The survey of a history: earlier rows with X, S and Y, to be encoded as the experiment's are."""

import hashlib
from collections import Counter
from dataclasses import dataclass

import numpy as np

from pipcfr_cli.core import InputError, Progress, listing, refuse
from pipcfr_cli.core.roles import Roles
from pipcfr_cli.encoding.arms import Arms
from pipcfr_cli.encoding.census import Census
from pipcfr_cli.encoding.columns import by_label, checksum
from pipcfr_cli.encoding.encoder import Matrix
from pipcfr_cli.encoding.kinds import find_kinds, with_treatment
from pipcfr_cli.encoding.study import HistoryOutline, Study
from pipcfr_cli.encoding.views import viewed, with_constant
from pipcfr_cli.tables import Batch, Table, in_threads, label_key

NO_TREATMENT = "(no treatment)"  # stands in for the column of a history that was no experiment
FEWEST_HISTORY = 50  # rows with an outcome
FEWEST_ARM_ROWS = 10  # for a history to count as an experiment
MISMATCH = 0.5  # of the rows: with so many unlike the experiment's in one column, it is not the same column


@dataclass(frozen=True)
class History:
    table: Table
    study: Study


def check_columns(history: Table, roles: Roles) -> None:
    if not roles.S:
        raise InputError("--history needs columns under S in the roles: the effect on Y is learned through them.")
    if key := roles.question:
        raise InputError(f"--history cannot be used with `{key}` in the roles. Leave one of them out.")
    try:
        history.header.require([*roles.X, *roles.S, roles.Y])
    except InputError as error:
        raise InputError(
            f"{error}\nA history needs Y, and every column of X and S under the experiment's names. "
            "Rename its columns, or take those that it lacks out of the roles."
        ) from None


def survey_history(table: Table, study: Study, progress: Progress) -> tuple[Study, History]:
    """The experiment's study with Y's unit from the history, and the history."""
    roles = study.roles.limited_to(table.header).model_copy(update={"id": None, "propensity": None})
    if not _was_experiment(table, study):
        roles, table = roles.model_copy(update={"T": NO_TREATMENT}), with_constant(table, NO_TREATMENT, study.arms[0])
    rows = viewed(table, roles, None)
    census, arms = Census(roles, find_kinds(rows, [roles.Y], roles.T)[roles.Y] == "label"), Arms(roles, table.name)
    cautions, digest, total = Counter[str](), hashlib.sha256(), 0

    def encoded(whole: Batch) -> tuple[int, Batch, list[Matrix]]:
        batch = with_treatment(whole, roles.T)
        return len(whole), batch, [encoder.encode(batch) for encoder in (study.x, study.s)]

    for size, batch, matrices in in_threads(encoded, rows.batches(roles.columns, study.x.width + study.s.width)):
        y, weight, others = census.add(batch)
        arms.add(batch, ~np.isnan(y))
        for encoder, matrix in zip((study.x, study.s), matrices, strict=True):
            cautions.update(dict(zip(encoder.cautions, matrix.counts.tolist(), strict=True)))
        for values in (
            y,
            weight,
            *others,
            batch.labels(roles.T).lookup(checksum),
            *(each.values.sum(1) for each in matrices),
        ):
            digest.update(values.tobytes())
        total += size
        progress("Reading the history", total, rows.rows)

    sizes = {label_key(label): size for label, size in arms.sizes.items()}
    arm_rows, arm_missing = zip(*(sizes.get(label_key(arm), (0, 0)) for arm in study.arms), strict=True)
    if census.outcome.count < FEWEST_HISTORY or not census.outcome.varies:
        raise InputError(
            f"{table.name} has too little to learn {roles.Y!r} from: {census.outcome.count} rows have it, where "
            f"{FEWEST_HISTORY} are needed, and it must vary. Give a longer history."
        )
    refuse([
        f"In {count / sum(arm_rows):.0%} of the rows of the history, {caution.replace('training', 'the experiment')}. "
        "Give that column the same unit, spelling and empty cells in both tables, or take it out of the roles."
        for caution, count in cautions.items()
        if count > MISMATCH * sum(arm_rows) and caution.split(" is far")[0] not in _dates(study)
    ])  # fmt: skip
    study = study.model_copy(
        update={
            "outcome": census.outcome.outcome(),
            "history": HistoryOutline(rows=sum(arm_rows), outcomes=np.subtract(arm_rows, arm_missing).tolist()),
            "fingerprint": study.fingerprint + digest.hexdigest()[:32],
            "warnings": study.warnings + table.notes,
        }
    )
    own = {
        "roles": roles,
        "arm_rows": list(arm_rows),
        "arm_missing": list(arm_missing),
        "missing_treatment": total - sum(arm_rows),
        "propensities": [],
        "mean_weight": census.weight.mean,
        "cluster_hashes": census.cluster_hashes.tobytes(),
        "groupings": [each for each in study.groupings if each.column in roles.columns],
    }
    return study, History(table, study.model_copy(update=own))


def _dates(study: Study) -> list[str]:
    """A history's dates are earlier by its nature."""
    return [column.name for column in (*study.x.columns, *study.s.columns) if column.kind == "date"]


def _was_experiment(table: Table, study: Study) -> bool:
    if study.roles.T not in table.header:
        return False
    counts = Counter[str]()
    for batch in table.batches([study.roles.T]):
        counts.update(by_label(batch.labels(study.roles.T).counts(), study.roles.T)[0])
    keys = [label_key(arm) for arm in study.arms]
    if counts.keys() <= {"", keys[0]}:
        return False
    if counts.keys() - {"", *keys} or min(counts[key] for key in keys) < FEWEST_ARM_ROWS:
        raise InputError(
            f"{table.name}: {study.roles.T!r} holds {listing(filter(None, counts))}, and the experiment's arms are "
            f"{listing(study.arms)}. If the history tried the same arms, spell them alike and give each "
            f"{FEWEST_ARM_ROWS} rows or more. If not, remove that column from it."
        )
    return True
