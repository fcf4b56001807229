"""The part of `compare` that needs torch. The table's first fold is held out; no method sees it in any way."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from pipcfr_cli import methods
from pipcfr_cli.api.common import Resources, stored
from pipcfr_cli.core import InputError, Settings, files
from pipcfr_cli.encoding import Study
from pipcfr_cli.engine import Job, Store
from pipcfr_cli.engine.store import as_array
from pipcfr_cli.engine.team import alone
from pipcfr_cli.evaluation.matching import matched_sums
from pipcfr_cli.evaluation.scored import Scorer
from pipcfr_cli.methods.result import Fit
from pipcfr_cli.questions import ask
from pipcfr_cli.questions.base import Question
from pipcfr_cli.research.compare import Comparison, Standing
from pipcfr_cli.stats.results import Matching
from pipcfr_cli.stats.tally import Tally
from pipcfr_cli.tables import Table

HELD_OUT = 0  # the fold
LEAST_OUTCOMES = 5  # of each arm, both held out and not


@torch.no_grad()
def hold_contest(
    table: Table, study: Study, entrants: Sequence[Settings], matched: Matching | None, on: Resources
) -> Comparison:
    seed = entrants[0].seed
    with alone(on.device) as team, stored(table, study, team, on.scratch, seed, on.progress) as whole:
        held_out_rows = _count_held_out(whole, table, study)
        question = ask(Job(whole, study.outcome, Settings(seed=seed), progress=on.progress), study)
        whole, kept = question.job.store, study.rows - held_out_rows
        with files.scratch(on.scratch, kept * whole.shape.row_bytes) as folder:
            # Another seed deals the kept rows into folds anew, so that none of the methods' own is empty.
            blocks = (block[block.fold != HELD_OUT].apply(as_array) for block in whole.blocks())
            job = replace(question.job, store=Store(blocks, kept, whole.shape, folder, team, seed + 1))
            scorers = {each.method: _scorer(question, methods.fit(replace(job, settings=each))) for each in entrants}
        standings = _rank(whole, question.needs_s, scorers)
        if matched:
            for standing in standings:
                standing.pehe_in, standing.pehe_out = _against_matches(scorers[standing.method], matched)
    return Comparison(
        rows=study.rows, held_out_rows=held_out_rows, methods=standings, matched=matched, warnings=study.warnings
    )


def _scorer(question: Question, fit: Fit) -> Scorer:
    return Scorer(question, lambda rows: question.completed(fit.predict(rows.x), rows.x), cross_fitted=True)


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


def _rank(store: Store, with_s: bool, scorers: dict[str, Scorer]) -> list[Standing]:
    """A doubly robust score is the true effect plus noise of mean 0, and that noise costs every method alike."""
    any_scorer, totals, weight = next(iter(scorers.values())), np.zeros(store.shape.arms - 1), 0.0
    for chunk in store.chunks(with_s=with_s):
        rows = any_scorer(chunk[chunk.fold != HELD_OUT])
        totals, weight = totals + rows.weight @ rows.scores, weight + rows.weight.sum()
    constant, tally = totals / weight, Tally()
    for chunk in store.chunks(with_s=with_s):
        saved = {}
        for name, scorer in scorers.items():
            rows = scorer(chunk[chunk.fold == HELD_OUT])
            saved[name] = rows.weight * ((rows.scores - constant) ** 2 - (rows.scores - rows.effects) ** 2).mean(1)
        tally.add(rows.cluster, weight=rows.weight, **saved)
    ranked = sorted(scorers, key=lambda name: -tally.total(name))
    return [_standing(name, ranked[0], tally) for name in ranked]


def _standing(name: str, first: str, tally: Tally) -> Standing:
    saved, behind = tally.mean(name), tally.jackknife(lambda means: means[first] - means[name])
    assert saved and behind  # there are two clusters or more
    return Standing(method=name, error_saved=saved, behind=behind, within_noise=not behind.excludes_zero)


def _against_matches(scorer: Scorer, kind: Matching) -> list[float | None]:
    """The PEHE of the training rows and of the held-out rows, each matched among rows of both kinds."""
    sums = matched_sums(scorer, kind).sum(0)
    sides = (sums.sum(0) - sums[HELD_OUT], sums[HELD_OUT])
    return [math.sqrt(squares / weight) if weight else None for weight, _, squares, _ in sides]
