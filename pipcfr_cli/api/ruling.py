"""Find a few rules that say whom to treat, from a table with T and Y."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pipcfr_cli.api.common import Resources
from pipcfr_cli.api.revisiting import asked_again, require_outcomes, surveyed
from pipcfr_cli.core import CATALOGUE, FOLDS, InputError, Progress, Settings, require_torch, silent
from pipcfr_cli.encoding import Outline
from pipcfr_cli.encoding.kinds import with_treatment
from pipcfr_cli.evaluation.grouping import Subgroups
from pipcfr_cli.evaluation.rules.columns import Source as Column
from pipcfr_cli.evaluation.rules.findings import Rules
from pipcfr_cli.evaluation.rules.tree import splits
from pipcfr_cli.evaluation.rules.writing import Writer, Written
from pipcfr_cli.evaluation.wording import outcome_name
from pipcfr_cli.model.file import Location, Model, load
from pipcfr_cli.model.policy import Policy
from pipcfr_cli.stats.results import Evaluation
from pipcfr_cli.tables import Batch, CsvOptions, Source, Table, open_table

if TYPE_CHECKING:
    from pipcfr_cli.evaluation.rules.judging import Grown
    from pipcfr_cli.evaluation.scored import PredictRows
    from pipcfr_cli.questions.base import Question

DEEPEST = 4


def rules(
    data: Source,
    model: Model | Location,
    *,
    depth: int = 2,
    policy: Policy | None = None,
    device: str = "auto",
    scratch: Path | None = None,
    csv: CsvOptions | None = None,
    progress: Progress = silent,
) -> Rules:
    """The best tree of at most `depth` levels. The model gives the roles, and a gain to compare with."""
    if depth not in range(1, DEEPEST + 1):
        raise InputError(f"--depth cannot be {depth!r}. Give 1 to {DEEPEST}; for finer choices, use `predict`.")
    require_torch("Finding rules")
    saved = load(model)
    card, trained = saved.card, saved.card.study
    table, tariff = open_table(data, trained.roles.columns, csv), (policy or Policy()).per_arm(trained)
    require_outcomes(table, card, "`rules` needs T and Y, as in the table that the model was trained on.")
    tariff.require(table)
    study = surveyed(table, card, progress, keep_s=True)

    from pipcfr_cli.engine.prediction import predictor_of
    from pipcfr_cli.evaluation.judge import judge
    from pipcfr_cli.evaluation.rules.judging import grow_rules, record_gains
    from pipcfr_cli.evaluation.scored import Scorer

    sources = [Column(column) for column in trained.x.columns if column.features]

    def read(batch: Batch) -> np.ndarray:
        return np.column_stack([np.empty((len(batch), 0)), *(source.read(batch) for source in sources)])

    carried, settings, saved_predict = Subgroups([], [], read), _in_folds(card.settings), predictor_of(saved.program)
    on = Resources(device, scratch, progress)
    with asked_again(table, study, card, settings, tariff, carried, on) as (question, shared):
        seen = bool(shared)
        predict, best = _held_out(question) if seen else (lambda rows: saved_predict(rows.x), None)
        result = judge(question, predict, cross_fitted=seen, policy=policy, best=best)
        if not any(arm.ate for arm in result.arms.values()):
            raise InputError(
                " ".join([f"{table.name} cannot show the effect, so it gives no rules.", *result.warnings])
            )
        grown = grow_rules(Scorer(question, predict, seen, len(tariff.columns)), sources, tariff, depth, result)
    found = _written(grown, table, trained, result)
    record_gains(found, grown.earnings)
    found.terms = policy.terms(trained) if policy else None
    found.warnings = list(dict.fromkeys([*found.warnings, *study.warnings, *result.warnings, *table.notes]))
    return found


def _in_folds(settings: Settings) -> Settings:
    """With a member to leave out each fold."""
    has_members = "members" in CATALOGUE[settings.method].takes
    return settings.model_copy(update={"members": max(settings.members or 0, FOLDS)}) if has_members else settings


def _held_out(question: Question) -> tuple[PredictRows, list[float] | None]:
    """A saved model flatters itself on its own rows, so its method is fitted again and leaves each fold out.

    The method's own averages come too, so that the gains agree with those of training.
    """
    from pipcfr_cli import methods

    fit = methods.fit(question.job, question.nuisance)
    return lambda rows: question.completed(fit.held_out(rows), rows.x, rows.fold), fit.averages


def _written(grown: Grown, table: Table, trained: Outline, result: Evaluation) -> Rules:
    """A pass over the columns that the tree tests finds how the table spells their cells."""
    header, roles = table.header, trained.roles
    used = {split.column: grown.columns[split.column] for split in splits(grown.tree)}
    columns = {at: Written(column, header.names[header.index(column.source.name)]) for at, column in used.items()}
    for batch in table.batches([roles.T, *(column.source.name for column in used.values())]) if used else ():
        for column in columns.values():
            column.note(with_treatment(batch, roles.T))
    verb = "offer" if roles.uptake else "give"
    actions = [f"{verb} {roles.T} = {arm}" if roles.dose else f"{verb} '{arm}'" for arm in trained.arms]
    actions[0] = actions[0] if roles.dose else f"leave on '{trained.arms[0]}'"
    writer = Writer(grown.tree, columns, trained.arms)
    found = Rules(
        text=writer.lines(actions, grown.sample.bins, grown.sample.weight),
        sql=writer.sql(),
        columns=[column.name for column in columns.values()],
        rows=result.rows,
        outcome=outcome_name(result),
        warnings=[
            f"{column.name!r} is written here in a way that a database would not read. "
            f"The SQL needs it as {'dates' if column.binned.source.column.kind == 'date' else 'plain numbers'}."
            for column in columns.values()
            if not column.readable
        ],
    )
    found.keep(grown.tree, used, trained.arms)
    return found
