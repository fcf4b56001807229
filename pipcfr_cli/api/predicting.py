"""Score a table that holds X."""

import warnings
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from pipcfr_cli.api.common import Resources, scoring_device
from pipcfr_cli.api.row_by_row import checked_output, like_input, open_x
from pipcfr_cli.core import Progress, files, silent
from pipcfr_cli.encoding.views import read_counts
from pipcfr_cli.evaluation.concerns import about_cautions, about_targeting
from pipcfr_cli.model.columns import PredictionColumns, Receipt
from pipcfr_cli.model.doses import at_doses
from pipcfr_cli.model.drift import about_drift, find_drift
from pipcfr_cli.model.file import Location, Model, load
from pipcfr_cli.model.policy import Options, Policy, Recommender
from pipcfr_cli.model.scoring import Predictor
from pipcfr_cli.tables import Batch, CsvOptions, Source, write_table
from pipcfr_cli.tables.spill import Spill

STAKES = "(stakes)"  # goes with each row until it is decided: the people whom it stands for, then its costs


def predict(
    data: Source,
    model: Model | Location,
    *,
    keep: Sequence[str] = (),
    doses: Sequence[str | float] = (),
    policy: Policy | None = None,
    device: str = "auto",
    csv: CsvOptions | None = None,
) -> Any:
    """One row of predictions for each row of `data`: a polars frame, or for a pandas frame one with its index.

    For a table too long to hold, use `write_predictions`.
    """
    request = Request(data, at_doses(load(model), doses), keep, policy, csv)
    frame = pl.concat(request.frames(Resources(device)))
    for warning in request.receipt.warnings:
        warnings.warn(warning, stacklevel=2)
    return like_input(frame, data)


def write_predictions(
    data: Source,
    model: Model | Location,
    out: Location | None = None,
    *,
    keep: Sequence[str] = (),
    doses: Sequence[str | float] = (),
    policy: Policy | None = None,
    device: str = "auto",
    scratch: Path | None = None,
    csv: CsvOptions | None = None,
    progress: Progress = silent,
) -> Receipt:
    """Stream the predictions to `out`: by default predictions.csv or predictions.parquet, as `data` is."""
    request = Request(data, at_doses(load(model), doses), keep, policy, csv)
    out = checked_output(out, "predictions", request.table, model)
    with write_table(out) as write, closing(request.frames(Resources(device, scratch, progress))) as frames:
        for frame in frames:
            write(frame)
    return request.receipt.model_copy(update={"out": out})


class Request:
    """A table to score, checked against the model. The receipt is complete once the frames have been read."""

    def __init__(
        self, data: Source, model: Model, keep: Sequence[str], policy: Policy | None, csv: CsvOptions | None
    ) -> None:
        self.model, self.tariff = model, policy.per_arm(model.card.study) if policy else None
        card = self.model.card
        self.study, self.receipt = card.study, Receipt(warnings=about_targeting(card.summary) if policy else [])
        self.table, self.carried = open_x(data, self.study, keep, csv)
        self.layout = PredictionColumns(self.study)
        self.layout.check(self.carried)
        count = self.study.roles.count
        self._count = [count] if policy and count and count in self.table.header else []
        if self.tariff:
            self.tariff.require(self.table)

    def frames(self, on: Resources) -> Generator[pl.DataFrame]:
        frames = self._scored(on)
        if self.tariff is None:
            yield from frames
        elif not self.tariff.policy.limited:
            yield from self._recommended(frames, Recommender(self.tariff, list))
        else:  # no row can be decided until all are scored
            row_bytes = 8 * len(self.layout.numbers) + 16 * (len(self.carried) + len(self.tariff.columns) + 2)
            with files.scratch(on.scratch, row_bytes * (self.table.rows or 0)) as folder:
                spill = Spill(folder, "predictions")
                for frame in frames:
                    spill.add(frame)
                recommender = Recommender(self.tariff, lambda: map(self._options, spill.frames()))
                yield from self._recommended(spill.frames(), recommender)

    def _scored(self, on: Resources) -> Iterator[pl.DataFrame]:
        predictor, encoder = Predictor(self.model, scoring_device(on.device)), self.study.x
        columns = [*encoder.sources, *self.carried, *self._count, *(self.tariff.columns if self.tariff else [])]
        batches = self.table.batches(columns, encoder.width, keep_gaps=not self.carried)
        carried = self.carried + [STAKES] * bool(self.tariff)
        for frame in predictor.frames(map(self._with_stakes, batches) if self.tariff else batches, carried):
            on.progress("Scoring", predictor.rows, self.table.rows)
            yield frame
        self.receipt.rows, self.receipt.cautions = predictor.rows, predictor.cautions
        self.receipt.warnings += [*self.table.notes, *about_cautions(predictor.cautions, predictor.rows)]
        count = self.study.roles.count
        if not (count and count in self.table.header):  # counted rows are kinds of row, and not a sample of them
            self.receipt.drift = find_drift(self.study, predictor.sums)
            self.receipt.warnings += about_drift(self.receipt.drift)

    def _with_stakes(self, batch: Batch) -> Batch:
        assert self.tariff
        people = read_counts(batch, self._count[0]) if self._count else np.ones(len(batch))
        stakes = pl.Series(np.column_stack([people, self.tariff.read(batch)]))
        return replace(batch, data=batch.data.append_column(STAKES, stakes.to_arrow()))

    def _options(self, frame: pl.DataFrame) -> Options:
        """An offer acts only on those whom it moves."""
        assert self.tariff
        effects, stakes = frame[self.layout.effects].to_numpy(), frame[STAKES].to_numpy()
        effects = effects * frame[["uptake"]].to_numpy() if self.study.roles.uptake else effects
        return self.tariff.options(effects, stakes[:, 1:], stakes[:, 0])

    def _recommended(self, frames: Iterable[pl.DataFrame], recommender: Recommender) -> Iterator[pl.DataFrame]:
        arms, counts = pl.Series("recommended", self.study.arms), np.zeros(len(self.study.arms), np.int64)
        for frame in frames:
            chosen = recommender.recommend(self._options(frame))
            counts += np.bincount(chosen, minlength=len(arms))
            yield frame.drop(STAKES).with_columns(arms.gather(chosen))
        self.receipt.recommended = dict(zip(arms, counts.tolist(), strict=True))
        if self.tariff and self.tariff.policy.cost != 0:
            self.receipt.spent = recommender.spent
