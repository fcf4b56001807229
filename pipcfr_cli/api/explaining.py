"""Say which columns of X make each row's effect what it is."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from pipcfr_cli.api.row_by_row import checked_output, like_input, open_x
from pipcfr_cli.core import InputError, Progress, silent
from pipcfr_cli.core.names import distinct
from pipcfr_cli.evaluation.story import ArmStory, Reason, Story
from pipcfr_cli.evaluation.wording import outcome_name
from pipcfr_cli.model.columns import Receipt
from pipcfr_cli.model.doses import at_doses
from pipcfr_cli.model.explaining import Explainer
from pipcfr_cli.model.file import Location, Model, load
from pipcfr_cli.model.scoring import Predictor
from pipcfr_cli.tables import Batch, CsvOptions, Source, in_threads, write_table
from pipcfr_cli.tables.cells import is_missing

PIECE_ROWS = 16_384  # so that even a table of one batch keeps several threads busy


def explain(
    data: Source,
    model: Model | Location,
    *,
    keep: Sequence[str] = (),
    doses: Sequence[str | float] = (),
    csv: CsvOptions | None = None,
) -> Any:
    """For each row, `base` and each column's contribution, which add up to `ite`. pandas in gives pandas out."""
    return like_input(pl.concat(Inquiry(data, at_doses(load(model), doses), keep, csv).frames()), data)


def write_explanations(
    data: Source,
    model: Model | Location,
    out: Location | None = None,
    *,
    keep: Sequence[str] = (),
    doses: Sequence[str | float] = (),
    csv: CsvOptions | None = None,
    progress: Progress = silent,
) -> Receipt:
    """Stream them to `out`: by default explanations.csv or explanations.parquet, as `data` is."""
    inquiry, rows = Inquiry(data, at_doses(load(model), doses), keep, csv), 0
    table = inquiry.table
    out = checked_output(out, "explanations", table, model)
    with write_table(out) as write, closing(inquiry.frames()) as frames:
        for frame in frames:
            write(frame)
            rows += len(frame)
            progress("Explaining", rows, table.rows)
    return Receipt(rows=rows, out=out, warnings=table.notes)


def explain_row(
    data: Source,
    model: Model | Location,
    id: object,
    *,
    doses: Sequence[str | float] = (),
    csv: CsvOptions | None = None,
) -> Story:
    """The story of the first row with this id; or, where there is no id column, of the row of this number from 1."""
    return Inquiry(data, at_doses(load(model), doses), (), csv).story(str(id).strip())


class Inquiry:
    """A table to explain, checked against the model."""

    def __init__(self, data: Source, model: Model, keep: Sequence[str], csv: CsvOptions | None) -> None:
        self.model, self.study = model, model.card.study
        self.table, self.carried = open_x(data, self.study, keep, csv)
        self.layout = Predictor(self.model).columns

    def frames(self) -> Generator[pl.DataFrame]:
        endings = [effect.removeprefix("ite") for effect in self.layout.effects]
        own = [name + ending for ending in endings for name in ("base", *self.study.x.sources)]
        names = distinct([*own, *self.carried])
        explainer = Explainer(self.model)

        def explained(batch: Batch) -> pl.DataFrame:
            base, contributions = explainer(self.study.x.encode(batch).values.T)
            by_arm = np.concatenate([base[None], contributions]).swapaxes(0, 1).reshape(len(own), len(batch))
            carried = (column.alias(names[len(own) + at]) for at, column in enumerate(batch.frame(self.carried)))
            return pl.DataFrame([*carried, *map(pl.Series, names[: len(own)], by_arm, strict=True)])

        batches = self._batches(len(own))
        pieces = (batch[at : at + PIECE_ROWS] for batch in batches for at in range(0, len(batch) or 1, PIECE_ROWS))
        with threadpool_limits(1, "blas"):  # whole pieces run side by side instead
            yield from in_threads(explained, pieces)

    def story(self, wanted: str) -> Story:
        row, sources, roles = self._find(wanted), self.study.x.sources, self.study.roles
        base, contributions = Explainer(self.model)(self.study.x.encode(row).values.T)
        (predicted,) = (frame.row(0, named=True) for frame in Predictor(self.model).frames([row]))
        values = [None if is_missing(cell)[0] else cell[0].strip() for cell in map(row.text, sources)]
        arms, summary = {}, self.model.summary
        for arm, label in enumerate(self.study.arms[1:]):
            reasons = [
                Reason(column=column, value=value, contribution=contribution)
                for column, value, contribution in zip(sources, values, contributions[:, arm, 0], strict=True)
            ]
            arms[label] = ArmStory(
                ite=predicted[self.layout.effects[arm]],
                ite_low=predicted.get(self.layout.lows[arm]),
                ite_high=predicted.get(self.layout.highs[arm]),
                base=base[arm, 0],
                reasons=sorted(reasons, key=lambda reason: -abs(reason.contribution)),
                verdict=found.verdict if (found := summary.arms.get(label)) else None,
            )
        return Story(
            row=f"{self.carried[0] if self.carried else 'row'} {wanted}",
            outcome=outcome_name(summary),
            if_taken=bool(roles.uptake),
            control=self.study.arms[0],
            arms=arms,
            caution=predicted["caution"],
            rests_on_s=summary.rests_on_s(*summary.arms.values()),
        )

    def _find(self, wanted: str) -> Batch:
        for batch in self._batches():
            if self.carried:  # a whole number may have been stored as a float
                matches = batch.text(self.carried[0]).str.strip_chars().is_in([wanted, f"{wanted}.0"]).fill_null(False)
            else:
                matches = pl.Series(batch.positions + 1).cast(pl.String) == wanted
            for at in matches.arg_true():
                return batch[at : at + 1]
        if self.carried:
            raise InputError(f"No row of {self.table.name} has {wanted!r} in {self.carried[0]!r}. Check the id.")
        raise InputError(
            f"{self.table.name} has no row {wanted!r}. With no id column, --id takes a row's number, counted from 1. "
            "To use ids, train with their column as `id` in the roles, and keep it in this table."
        )

    def _batches(self, written: int = 0) -> Iterator[Batch]:
        encoder = self.study.x
        return self.table.batches([*encoder.sources, *self.carried], encoder.width + written, not self.carried)
