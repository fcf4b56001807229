"""The part of `compare` that needs torch. The table's first fold is held out; no method sees it in any way."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from pipcfr_cli import files, methods
from pipcfr_cli.api.common import make_settings, stored
from pipcfr_cli.encoding import Study
from pipcfr_cli.encoding.encoded import Encoded
from pipcfr_cli.errors import InputError
from pipcfr_cli.evaluation.matching import MOST_ROWS, POOL_ROWS, match
from pipcfr_cli.evaluation.result import Matching
from pipcfr_cli.evaluation.scored import Scorer, as_array
from pipcfr_cli.evaluation.tally import Tally
from pipcfr_cli.experiments.standings import Comparison, Standing
from pipcfr_cli.methods.base import Estimator
from pipcfr_cli.nuisance import Nuisance, fit_nuisance
from pipcfr_cli.progress import Progress
from pipcfr_cli.rows import Store
from pipcfr_cli.rows.team import Team, choose_device
from pipcfr_cli.settings import Settings
from pipcfr_cli.tables import Table
from pipcfr_cli.training.job import Job

HELD_OUT = 0  # the fold
LEAST_OUTCOMES = 5  # of each arm, both held out and not


@torch.no_grad()
def hold_contest(
    table: Table,
    study: Study,
    entrants: Sequence[Settings],
    matched: Matching | None,
    device: str,
    scratch: Path | None,
    progress: Progress,
) -> Comparison:
    team, seed = Team(choose_device(device)), entrants[0].seed
    with stored(table, study, team, scratch, seed, progress) as whole:
        held_out_rows = _count_held_out(whole, table, study)
        kept = study.rows - held_out_rows
        with files.scratch(scratch, kept * whole.shape.row_bytes) as folder:
            # Another seed deals the kept rows into folds anew, so that none of the methods' own is empty.
            store = Store(_kept_rows(whole), kept, whole.shape, folder, team, seed + 1)
            jobs = (Job(store, study.outcome, settings, progress=progress) for settings in entrants)
            estimators = {job.settings.method: methods.fit(job).estimator for job in jobs}
        nuisance = fit_nuisance(Job(whole, study.outcome, make_settings(seed=seed), progress=progress))
        scorers = {str(name): _scorer(estimator, nuisance, study) for name, estimator in estimators.items()}
        standings = _rank(whole, nuisance, scorers)
        if matched:
            for standing in standings:
                standing.pehe_in, standing.pehe_out = _against_matches(whole, scorers[standing.method], matched)
    return Comparison(
        rows=study.rows, held_out_rows=held_out_rows, methods=standings, matched=matched, warnings=study.warnings
    )


def _scorer(estimator: Estimator, nuisance: Nuisance, study: Study) -> Scorer:
    return Scorer(nuisance, lambda rows: estimator.predict(rows.x), study.outcome, cross_fitted=True)


def _count_held_out(store: Store, table: Table, study: Study) -> int:
    rows, outcomes, clusters = 0, np.zeros((2, len(study.arms))), set()
    for block in store.blocks(with_s=False):
        held = as_array(block.fold == HELD_OUT)
        rows += int(held.sum())
        clusters.update(as_array(block.cluster)[held & as_array(block.weight > 0)].tolist())
        np.add.at(outcomes, (held.astype(int), as_array(block.arm)), as_array(block.observed))
    if outcomes.min() < LEAST_OUTCOMES or len(clusters) < 2:
        raise InputError(
            f"{table.name} is too small to compare methods on: a fifth of it needs two clusters or more, "
            f"and {LEAST_OUTCOMES} outcomes of each arm. Use `pipcfr train`, which judges on every row."
        )
    return rows


def _kept_rows(store: Store) -> Iterator[Encoded]:
    for block in store.blocks():
        kept = block[block.fold != HELD_OUT]
        yield Encoded(**{name: as_array(field) for name, field in vars(kept).items() if name != "fold"})


def _rank(store: Store, nuisance: Nuisance, scorers: dict[str, Scorer]) -> list[Standing]:
    """A doubly robust score is the true effect plus noise of mean 0, and that noise costs every method alike."""
    any_scorer, totals, weight = next(iter(scorers.values())), np.zeros(store.shape.arms - 1), 0.0
    for chunk in store.chunks(with_s=nuisance.needs_s):
        rows = any_scorer(chunk[chunk.fold != HELD_OUT])
        totals, weight = totals + rows.weight @ (rows.robust[:, 1:] - rows.robust[:, :1]), weight + rows.weight.sum()
    constant, tally = totals / weight, Tally()
    for chunk in store.chunks(with_s=nuisance.needs_s):
        saved = {}
        for name, scorer in scorers.items():
            rows = scorer(chunk[chunk.fold == HELD_OUT])
            scores = rows.robust[:, 1:] - rows.robust[:, :1]
            saved[name] = rows.weight * ((scores - constant) ** 2 - (scores - rows.effects) ** 2).mean(1)
        tally.add(rows.cluster, weight=rows.weight, **saved)
    ranked = sorted(scorers, key=lambda name: -tally.total(name))
    return [_standing(name, ranked[0], tally) for name in ranked]


def _standing(name: str, first: str, tally: Tally) -> Standing:
    saved, behind = tally.mean(name), tally.jackknife(lambda means: means[first] - means[name])
    assert saved and behind  # there are two clusters or more
    return Standing(method=name, error_saved=saved, behind=behind, within_noise=not behind.excludes_zero)


def _against_matches(store: Store, scorer: Scorer, kind: Matching) -> list[float | None]:
    """The PEHE of the training rows and of the held-out rows, each matched among rows of both kinds."""
    squares, weights = np.zeros(2), np.zeros(2)
    for pool in store.chunks(POOL_ROWS, MOST_ROWS, scorer.nuisance.needs_s):
        rows = scorer(pool)
        for arm in range(1, store.shape.arms):
            own, treated, control = as_array(match(pool, torch.from_numpy(rows.propensity), arm, kind))
            error = rows.effects[own, arm - 1] - (rows.y[treated] - rows.y[control])
            held = rows.fold[own] == HELD_OUT
            squares += np.bincount(held, rows.weight[own] * error**2, minlength=2)
            weights += np.bincount(held, rows.weight[own], minlength=2)
    return [
        float(np.sqrt(square / weight)) if weight else None for square, weight in zip(squares, weights, strict=True)
    ]
