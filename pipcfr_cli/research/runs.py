"""Train methods on one draw of a study and measure them. The truth is read only after a method is fitted."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import torch

from pipcfr_cli import methods
from pipcfr_cli.api.common import stored
from pipcfr_cli.core import Settings, files
from pipcfr_cli.core.roles import load_roles
from pipcfr_cli.encoding import Study, encode_batch, encode_rows, survey
from pipcfr_cli.encoding.rows import Encoded, joined
from pipcfr_cli.engine import Job, Rows, Store
from pipcfr_cli.engine.store import as_array, in_full_precision
from pipcfr_cli.engine.team import alone
from pipcfr_cli.research.ledger import Result, Run
from pipcfr_cli.research.plans import REGRESSIONS
from pipcfr_cli.research.simulate import held_back, simulate
from pipcfr_cli.tables import open_table

Outcomes = tuple[np.ndarray, np.ndarray]  # [rows, 2] each: predicted from X, and as imputed for the counterfactual


class Quartered(Store):
    """Four folds. A lone network trains on three and stops on one, which with the test rows is the paper's 60/20/20."""

    def as_rows(self, batch: Encoded) -> Rows:
        rows = super().as_rows(batch)
        return replace(rows, fold=rows.position % 4)


def run_draw(runs: Sequence[Run], device: str, scratch: Path | None) -> Iterator[Result]:
    """The runs are of one draw, which is simulated and encoded once for all of them."""
    draw = runs[0]
    simulation = simulate(draw.study, draw.design, draw.seed)
    frame = pl.concat(simulation.parts)
    tested = held_back(frame)
    table = open_table(frame.filter(~tested))
    study = survey(table, load_roles(simulation.roles))
    with (
        alone(device) as team,
        stored(table, study, team, scratch, draw.seed) as store,
        files.scratch(scratch, study.rows * store.shape.row_bytes) as folder,
    ):
        quartered = Quartered(encode_rows(table, study), study.rows, store.shape, folder, store.team, draw.seed)
        batches = open_table(frame).batches(study.roles.columns)
        rows = joined([store.as_rows(encode_batch(batch, study)[1]) for batch in batches], torch.cat)
        for run in runs:
            start = time.perf_counter()
            if run.method in REGRESSIONS:
                outcomes = _regress(frame, ~tested, ["x", *REGRESSIONS[run.method]])
            else:
                outcomes = _fit(run, quartered if run.settings.get("members") == 1 else store, study, rows)
            yield Result(**dict(run), measures=_measure(frame, tested, *outcomes), seconds=time.perf_counter() - start)


def _fit(run: Run, store: Store, study: Study, rows: Rows) -> Outcomes:
    settings = Settings.model_validate({"method": run.method, "seed": run.seed, **run.settings})
    fit = methods.fit(Job(store, study.outcome, settings))
    rows = in_full_precision(rows.apply(lambda field: field.to(store.team.device)))
    with torch.no_grad():
        predicted = fit.predict(rows.x).outcomes
        imputed = fit.impute(rows) if fit.impute else predicted
    return study.outcome.restored(as_array(predicted)), study.outcome.restored(as_array(imputed))


def _regress(frame: pl.DataFrame, trained: np.ndarray, columns: list[str]) -> Outcomes:
    """Example 1: least squares on T and these columns, then T is switched and the columns are held as they are."""
    design = np.column_stack([frame["t"], np.ones(len(frame)), frame[columns].to_numpy()])
    slopes = np.linalg.lstsq(design[trained], frame["y"].to_numpy()[trained])[0]
    outcomes = (design[:, 1:] @ slopes[1:])[:, None] + [0, slopes[0]]
    return outcomes, outcomes


def _measure(frame: pl.DataFrame, tested: np.ndarray, predicted: np.ndarray, imputed: np.ndarray) -> dict[str, float]:
    squares = (predicted[:, 1] - predicted[:, 0] - (frame["mu1"] - frame["mu0"]).to_numpy()) ** 2
    measures = {"pehe_in": np.sqrt(squares[~tested].mean()), "pehe_out": np.sqrt(squares[tested].mean())}
    if "counterfactual" in frame:
        t = frame["t"].to_numpy()
        error = imputed[np.arange(len(t)), 1 - t] - frame["counterfactual"].to_numpy()
        signed = (error * (2 * t - 1))[tested]
        measures |= {"bias": signed.mean(), "variance": signed.var()}
    return {name: float(value) for name, value in measures.items()}
