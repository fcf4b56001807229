"""Judge a saved model on a table: by its T and Y, by true effects, or both."""

from collections.abc import Sequence
from pathlib import Path

from pipcfr_cli.api.common import Resources, paths_among, scoring_device, write_report
from pipcfr_cli.api.revisiting import asked_again, require_outcomes, surveyed
from pipcfr_cli.api.truth import Truth
from pipcfr_cli.core import Header, InputError, Progress, Settings, files, fold, require_torch, silent, with_detail
from pipcfr_cli.encoding import Outline, Study
from pipcfr_cli.encoding.kinds import with_treatment
from pipcfr_cli.encoding.views import viewed
from pipcfr_cli.evaluation.concerns import about_cautions, about_training_rows
from pipcfr_cli.evaluation.grouping import group_rows
from pipcfr_cli.model.file import Card, Location, Model, load
from pipcfr_cli.model.policy import Policy
from pipcfr_cli.model.scoring import Predictor
from pipcfr_cli.stats.results import Arm, Evaluation, Matching
from pipcfr_cli.tables import CsvOptions, Source, Table, open_table


def evaluate(
    data: Source,
    model: Model | Location,
    *,
    truth: Source | None = None,
    matched: Matching | None = None,
    by: str | Sequence[str] | None = None,
    policy: Policy | None = None,
    report: Location | None = None,
    device: str = "auto",
    scratch: Path | None = None,
    csv: CsvOptions | None = None,
    progress: Progress = silent,
) -> Evaluation:
    """`truth` is a column of `data`, a file or a frame. Without it, `data` needs T and Y."""
    saved = load(model)
    card, trained = saved.card, saved.card.study
    table = open_table(data, trained.roles.columns, csv)
    by = [by] if isinstance(by, str) else by or []
    table.header.require([*trained.x.sources, *by])
    by = list({fold(column): column for column in by}.values())
    _require_earlier(by, trained)
    known = _truth(truth, table, card, matched, csv)
    tariff = (policy or Policy()).per_arm(trained)
    tariff.require(table)
    inputs = [*table.paths, *paths_among(model), *(known.table.paths if known else [])]
    files.check_outputs(paths_among(report), inputs)
    study, unused = _beside_truth(table, card, progress) if known else (surveyed(table, card, progress), [])
    rows = viewed(table, study.roles, study.bands) if study else table
    groups = group_rows(rows, by, study.roles.T) if study and by else None

    predictor = Predictor(saved, scoring_device(device))
    if known:
        batches = table.batches([*trained.x.sources, *known.keys], trained.x.width)
        errors = known.errors(predictor.frames(batches, known.keys), scratch)
    else:  # only to count the cautions
        batches = rows.batches([*trained.x.sources, trained.roles.T], trained.x.width)
        for _ in predictor.frames(with_treatment(batch, trained.roles.T) for batch in batches):
            progress("Scoring", predictor.rows, table.rows)
    if study:
        require_torch("Judging by T and Y")
        from pipcfr_cli.engine.prediction import predictor_of
        from pipcfr_cli.evaluation.judge import judge

        predict, on = predictor_of(saved.program), Resources(device, scratch, progress)
        with asked_again(table, study, card, Settings(), tariff, groups, on) as (question, shared):
            result = judge(
                question,
                lambda rows: predict(rows.x),
                cross_fitted=False,
                policy=policy,
                unseen=not shared,
                by=groups,
                matched=matched,
            )
        result.warnings[:0] = [*about_training_rows(shared), *study.warnings]
    else:
        result = Evaluation(
            rows=predictor.rows, outcome=trained.roles.Y, arms={trained.arms[1]: Arm()}, warnings=unused
        )
        if by or policy:
            result.warnings.append("Without T and Y there are no subgroups and no value of a policy.")
    if known:
        errors.record(result.arms[trained.arms[1]])
    notes = [*table.notes, *about_cautions(predictor.cautions, predictor.rows)]
    result.warnings = list(dict.fromkeys(result.warnings + notes))
    if report is not None:
        write_report(Path(report), result, trained, files.write_whole)
    return result


def _require_earlier(by: Sequence[str], trained: Outline) -> None:
    roles = trained.roles
    later = Header([roles.T, *roles.S, roles.Y, *filter(None, [roles.uptake, roles.event])], "the roles")
    for column in by:
        if column in later:
            raise InputError(
                f"--by {column!r} was not known before treatment, so the arms cannot be compared within its groups. "
                "Name a column that was."
            )


def _beside_truth(table: Table, card: Card, progress: Progress) -> tuple[Study | None, list[str]]:
    """With true effects, T and Y are a bonus: their survey if they can be used, or else any reason why not."""
    if card.study.roles.T not in table.header or card.study.roles.Y not in table.header:
        return None, []
    try:
        return surveyed(table, card, progress), []
    except InputError as error:
        return None, [with_detail("Only the true effects were used, not T and Y.", str(error))]


def _truth(
    source: Source | None, table: Table, card: Card, matched: Matching | None, csv: CsvOptions | None
) -> Truth | None:
    """The truth if there is one; if not, the table must have T and Y."""
    trained = card.study
    if matched not in (None, "knn", "psm"):
        raise InputError(f"--matched cannot be {matched!r}. Use knn or psm.")
    if matched and (key := trained.roles.question):
        raise InputError(f"--matched does not apply to a model with `{key}` in its roles. Leave it out.")
    if source is None:
        require_outcomes(table, card, "`evaluate` needs T and Y, or --truth. To score X alone, use `predict`.")
        return None
    if matched:
        raise InputError("--matched is a stand-in for true effects. Give --truth or --matched, not both.")
    if len(trained.arms) > 2 or trained.roles.dose:
        raise InputError(f"--truth is for two arms, and the model has {len(trained.arms)}. Leave it out.")
    return Truth(source, table, trained.roles.id, csv)
