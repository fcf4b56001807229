"""The part of `train` that needs torch: store the rows, fit, judge, and write the outputs."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pipcfr_cli import methods
from pipcfr_cli.api.common import Outputs, Resources, stored, write_report
from pipcfr_cli.core import Settings
from pipcfr_cli.core.files import Delivery, Opener
from pipcfr_cli.encoding import Study, encode_batch
from pipcfr_cli.encoding.history import History
from pipcfr_cli.encoding.kinds import has_treatment
from pipcfr_cli.encoding.views import viewed
from pipcfr_cli.engine import Job, Prediction, Rows, Store
from pipcfr_cli.engine.checkpoint import Checkpoint
from pipcfr_cli.engine.store import as_array, in_full_precision
from pipcfr_cli.engine.team import Team, alone
from pipcfr_cli.evaluation.judge import judge
from pipcfr_cli.evaluation.missingness import showing_who_is_missing
from pipcfr_cli.evaluation.scored import PredictRows
from pipcfr_cli.methods.result import Fit
from pipcfr_cli.model.file import Card, Model
from pipcfr_cli.model.footprint import Footprint, RowHashes
from pipcfr_cli.model.policy import Policy
from pipcfr_cli.model.program import Program
from pipcfr_cli.model.pruning import ROWS_TRIED, pruned
from pipcfr_cli.model.scoring import Predictor
from pipcfr_cli.model.tracing import trace
from pipcfr_cli.questions import ask
from pipcfr_cli.stats.results import NamedResponse, PostTreatment, TrainingAccount
from pipcfr_cli.tables import Batch, Table, write_table

ROUNDING = 1e-3  # more than NumPy and torch may differ by


def run(
    table: Table,
    study: Study,
    history: History | None,
    settings: Settings,
    policy: Policy | None,
    outputs: Outputs,
    delivery: Delivery,
    resume: bool,
    on: Resources,
) -> Model:
    identity, hashes = {"data": study.fingerprint, "settings": settings.model_dump(exclude_none=True)}, RowHashes()
    tariff = policy.per_arm(study) if policy else None
    with ExitStack() as held:
        team = on.processes if isinstance(on.processes, Team) else held.enter_context(alone(on.device))
        with team.together():
            checkpoint = held.enter_context(Checkpoint(outputs.checkpoint, identity, team, resume))
            storing = partial(stored, team=team, scratch=on.scratch, seed=settings.seed, progress=on.progress)
            store = held.enter_context(storing(table, study, hashes=hashes, tariff=tariff))
            past = held.enter_context(storing(history.table, history.study)) if history else None
        # Format 1 encoded such columns in another way, so its stages do not hold for them.
        scope = "special columns/" if study.x.special or study.s.special else ""
        question = ask(Job(store, study.outcome, settings, checkpoint, on.progress, scope, past), study)
        fit = methods.fit(question.job, question.nuisance)

        def held_out(rows: Rows) -> Prediction:
            return question.completed(fit.held_out(rows), rows.x, rows.fold)

        def predict(x: Tensor) -> dict[str, Tensor]:
            propensities = question.nuisance.propensity.predict(x.T)
            return question.completed(fit.predict(x.T), x.T).outputs() | {"propensities": propensities}

        question.job.announce("Evaluating")
        summary = judge(question, held_out, cross_fitted=True, policy=policy, best=fit.averages)
        summary.training = _account(fit, settings.method, study)
        summary.warnings[:0] = checkpoint.warnings + study.warnings
        card = Card(
            settings=settings,
            study=study.outline(),
            summary=summary,
            curve=question.curve,
            footprint=Footprint.of(RowHashes.joined(team.gather(hashes))),
            showing_missing=[] if history else showing_who_is_missing(store, study),
        )
        model = Model(card, _program(predict, store))
        if team.leads and outputs.model:
            model.save(outputs.model, delivery.open)
        if team.leads and outputs.scores:
            _write_scores(outputs.scores, table, study, store, held_out, model, delivery.open)
        if team.leads and outputs.report:
            write_report(outputs.report, summary, study, delivery.open)
        delivery.finish()
    return model


def _program(predict: Callable[[Tensor], dict[str, Tensor]], store: Store) -> Program:
    """It is tried beside the function on a sample, so that a fault in tracing cannot reach a file."""
    x = store.sample(ROWS_TRIED, with_s=False).x.T.contiguous()
    program = trace(predict, len(x))
    found, wanted = program(as_array(x))["outcomes"], as_array(predict(x)["outcomes"])
    if not np.median(abs(found - wanted)) <= ROUNDING * (1 + abs(wanted).mean()):
        raise RuntimeError("The traced program does not predict as the method does. See model/tracing.py.")
    return pruned(program, as_array(x))


def _write_scores(
    path: Path, table: Table, study: Study, store: Store, held_out: PredictRows, model: Model, opener: Opener
) -> None:
    """A row with no treatment was seen by no member, so it keeps the whole model's prediction."""

    def leave_out(batch: Batch, outputs: dict[str, np.ndarray]) -> None:
        places = np.flatnonzero(has_treatment(batch, study.roles.T))
        encoded = replace(store.as_rows(encode_batch(batch, study)[1]), position=torch.from_numpy(places))
        for rows in encoded.split(store.chunk_rows):
            unseen = held_out(in_full_precision(rows.apply(lambda field: field.to(store.team.device))))
            for name, values in unseen.outputs().items():
                outputs[name][:, rows.position.numpy()] = as_array(values)

    # Training never looked at the cells of rows with no treatment, such as notes, so they must not stop it now.
    batches = viewed(table, study.roles, study.bands, once=True).batches(
        study.roles.columns, study.x.width + study.s.width
    )
    lenient = (replace(batch, problems={}, totals_line=None) for batch in batches)
    with write_table(path, opener) as write:
        for frame in Predictor(model).frames(lenient, study.roles.ids, leave_out):
            write(frame)


def _account(fit: Fit, method: str, study: Study) -> TrainingAccount:
    """What the method says of its own run, in the table's names and Y's unit."""
    curves = {name: [loss for loss in losses if np.isfinite(loss)] for name, losses in fit.curves.items()}
    training = TrainingAccount(method=method, notes=fit.notes, curves=curves)

    def by_arm(values: list[float]) -> dict[str, float]:
        return {label: value * study.outcome.scale for label, value in zip(study.arms[1:], values, strict=True)}

    if (contribution := fit.contribution) and not study.history:  # there, all that is known comes from S
        sources = [*(feature.source for feature in study.s.features), study.roles.uptake or ""]
        responses = [
            NamedResponse(
                columns=list(dict.fromkeys(sources[index] for index in response.columns)),
                weights=by_arm(response.weights),
            )
            for response in contribution.responses
        ]
        training.post_treatment = PostTreatment(
            narrowing=contribution.narrowing,
            noise_removed=contribution.noise_removed,
            responses=responses,
            put_back=by_arm(contribution.put_back),
        )
    return training
