"""Grow the rules on a sample, and measure them on every row by a tree that was grown without that row's fold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipcfr_cli.core import FOLDS
from pipcfr_cli.engine.store import as_array
from pipcfr_cli.evaluation.earnings import Earnings, Plan
from pipcfr_cli.evaluation.rules.columns import Binned, Source
from pipcfr_cli.evaluation.rules.findings import Benchmark, Rules
from pipcfr_cli.evaluation.rules.tree import Evidence, Tree, assign, grow_within
from pipcfr_cli.evaluation.scored import Scored, Scorer
from pipcfr_cli.model.policy import Tariff
from pipcfr_cli.stats.results import Evaluation, Interval

SAMPLE_ROWS = 200_000
SAMPLE_CELLS = 8_000_000  # wide tables get a smaller sample
UNSEEN, FINAL = "rules without the fold", "rules"


@dataclass
class Grown:
    columns: list[Binned]
    tree: Tree
    sample: Evidence
    earnings: Earnings


def grow_rules(scorer: Scorer, sources: Sequence[Source], tariff: Tariff, depth: int, result: Evaluation) -> Grown:
    """The stored `subgroups` are what the `sources` read. No rule gives an arm that has no effect in `result`."""
    question = scorer.question
    store, needs_s = question.job.store, question.needs_s
    drawn = store.sample(min(SAMPLE_ROWS, SAMPLE_CELLS // (1 + store.shape.x + store.shape.s * needs_s)), needs_s)
    rows, fold = scorer(drawn), as_array(drawn.fold)
    columns = [Binned.of(source, values) for source, values in zip(sources, rows.subgroups.T, strict=True)]
    earnings = Earnings(tariff, question.study.arms, rows, store.rows)
    options, known = earnings.options(rows, rows.payoffs), [True, *(bool(arm.ate) for arm in result.arms.values())]
    gains, uses = (part.T * options.sizes for part in (options.gains * known, tariff.uses(options)))
    sample = Evidence(_bins(columns, rows), gains, uses, options.sizes, rows.cluster)

    def without(left_out: int) -> Tree:
        question.job.progress("Growing the rules", left_out, FOLDS + 1)
        return grow_within(columns, sample[fold != left_out], depth, tariff.limit(store.rows), len(rows) / store.rows)

    *by_fold, tree = map(without, range(FOLDS + 1))
    for folds, rows in store.map(lambda chunk: (as_array(chunk.fold), scorer(chunk)), with_s=needs_s):
        bins = _bins(columns, rows)
        unseen = np.choose(folds, [assign(each, bins) for each in by_fold])
        earnings.add(rows, {UNSEEN: unseen, FINAL: assign(tree, bins)})
    earnings.align(result)
    return Grown(columns, tree, sample, earnings)


def _bins(columns: Sequence[Binned], rows: Scored) -> np.ndarray:
    found = [column.bins(values) for column, values in zip(columns, rows.subgroups.T, strict=True)]
    return np.array(found, np.uint8).reshape(len(columns), len(rows))


def record_gains(rules: Rules, earnings: Earnings) -> None:
    """Trees that differ from fold to fold widen the intervals, since each was shaped by the others' rows."""
    final = earnings.plan(FINAL)
    unseen = earnings.plan(UNSEEN) if rules.columns else final  # with no split, the rule is a simple plan
    wavering = earnings.lead(unseen, final)

    def widened(found: Interval | None) -> Interval | None:
        return found and found.widened(wavering.variance if wavering else 0)

    def beside(arm: str | None, plan: Plan) -> Benchmark:
        lead = widened(earnings.lead(unseen, plan))
        return Benchmark(arm=arm, share=plan.shares.sum(), gain=earnings.gain(plan), lead=lead)

    simple = [beside(arm, plan) for arm, plan in earnings.simple_plans().items()]
    rules.gain, rules.spent = widened(earnings.gain(unseen)), earnings.spent(final) or None
    rules.shares = {arm: share for arm, share in zip(earnings.treatments, final.shares.tolist(), strict=True) if share}
    rules.all = max(simple, key=lambda found: found.gain.estimate if found.gain else -np.inf)
    rules.model = beside(None, earnings.targeting)
