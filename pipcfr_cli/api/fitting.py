"""The part of `train` that needs torch: store the rows, fit, judge, and write the outputs."""

from dataclasses import replace
from pathlib import Path

import torch

from pipcfr_cli import methods
from pipcfr_cli.api.common import Outputs, stored, write_report
from pipcfr_cli.encoding import Encoder, Study, encode_batch
from pipcfr_cli.evaluation.footprint import Footprint, RowHashes
from pipcfr_cli.evaluation.judge import account, judge
from pipcfr_cli.evaluation.missingness import showing_who_is_missing
from pipcfr_cli.files import Delivery, Opener
from pipcfr_cli.methods.base import Fit, Prediction
from pipcfr_cli.model import FORMAT, Card, Model
from pipcfr_cli.nuisance import fit_nuisance
from pipcfr_cli.progress import Progress
from pipcfr_cli.rows import Store
from pipcfr_cli.rows.team import choose_device, join
from pipcfr_cli.scoring import CHUNK_ROWS, Predictor
from pipcfr_cli.settings import Settings
from pipcfr_cli.tables import Batch, Table, write_table
from pipcfr_cli.training.checkpoint import Checkpoint
from pipcfr_cli.training.job import Job


def run(
    table: Table,
    study: Study,
    settings: Settings,
    outputs: Outputs,
    delivery: Delivery,
    resume: bool,
    device: str,
    scratch: Path | None,
    progress: Progress,
) -> Model:
    fingerprint, hashes = f"{study.fingerprint} {settings.model_dump_json()}", RowHashes()
    with (
        join(choose_device(device)) as team,
        Checkpoint(outputs.checkpoint, fingerprint, team, resume) as checkpoint,
        stored(table, study, team, scratch, settings.seed, progress, hashes=hashes) as store,
    ):
        job = Job(store, study.outcome, settings, checkpoint, progress)
        nuisance = fit_nuisance(job)
        fit = methods.fit(job, nuisance)
        progress("Evaluating", 0, None)
        summary = judge(store, nuisance, fit.held_out, study, cross_fitted=True, best=fit.averages)
        summary.training = account(fit, settings.method, study)
        summary.warnings[:0] = checkpoint.warnings + study.warnings
        card = Card(
            format=FORMAT.version,
            settings=settings,
            study=study.model_copy(update={"s": Encoder(), "content": "", "fingerprint": ""}),
            summary=summary,
            footprint=Footprint.of(RowHashes.joined(team.gather(hashes))),
            showing_missing=showing_who_is_missing(store, study),
        )
        model = Model.of(card, estimator=fit.estimator.state(), propensity=nuisance.propensity.state())
        if team.leads and outputs.model:
            model.save(outputs.model, delivery.open)
        if team.leads and outputs.scores:
            _write_scores(outputs.scores, table, study, store, fit, model, delivery.open)
        if team.leads and outputs.report:
            write_report(outputs.report, summary, study, delivery.open)
        delivery.finish()
    return model


def _write_scores(path: Path, table: Table, study: Study, store: Store, fit: Fit, model: Model, opener: Opener) -> None:
    """A row with no treatment was seen by no member, so it keeps the whole model's prediction."""
    device = store.team.device

    def leave_out(batch: Batch, prediction: Prediction) -> Prediction:
        rows = store.as_rows(encode_batch(batch, study)[1]).apply(lambda field: field.to(device))
        places = torch.searchsorted(torch.tensor(batch.positions, device=device), rows.position)
        for start in range(0, len(rows), CHUNK_ROWS):
            chunk, chosen = rows[start : start + CHUNK_ROWS], places[start : start + CHUNK_ROWS]
            unseen = fit.held_out(replace(chunk, x=chunk.x.float(), s=chunk.s.float()))
            prediction.outcomes[chosen] = unseen.outcomes.to(prediction.outcomes)
            if prediction.errors is not None and unseen.errors is not None:
                prediction.errors[chosen] = unseen.errors.to(prediction.errors)
        return prediction

    # Training never looked at the cells of rows with no treatment, such as notes, so they must not stop it now.
    batches = table.batches(study.roles.columns, study.x.width + study.s.width)
    lenient = (replace(batch, problems={}, totals_line=None) for batch in batches)
    with write_table(path, opener) as write:
        for frame in Predictor(model, device).frames(lenient, [study.roles.id] if study.roles.id else [], leave_out):
            write(frame)
