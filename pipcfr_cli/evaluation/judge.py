"""Evaluate a model's predictions: a fixed sample sets the bins and describes the rows, then one pass sums them all."""

from collections.abc import Iterable, Iterator

from pipcfr_cli.core import FOLDS
from pipcfr_cli.encoding import Study
from pipcfr_cli.engine import Team
from pipcfr_cli.engine.store import as_array
from pipcfr_cli.evaluation import concerns
from pipcfr_cli.evaluation.averages import Average, Mean
from pipcfr_cli.evaluation.balance import robustness
from pipcfr_cli.evaluation.decision import decide
from pipcfr_cli.evaluation.earnings import Earnings
from pipcfr_cli.evaluation.grouping import Subgroups
from pipcfr_cli.evaluation.matching import record_matched
from pipcfr_cli.evaluation.sample import Sample
from pipcfr_cli.evaluation.scored import PredictRows, Scored, Scorer
from pipcfr_cli.evaluation.variation import Variation
from pipcfr_cli.model.policy import Policy
from pipcfr_cli.nuisance.gaps import Gaps
from pipcfr_cli.questions.base import Question
from pipcfr_cli.regression.factors import FEW_CLUSTERS
from pipcfr_cli.stats.results import Arm, Evaluation, Interval, Matching, Overlap

UNANSWERABLE = 0.9  # the share of rows, extrapolated to, from which no effect is given
ALIKE = 0.25  # standard deviations: a larger gap in X is no sign of a trial, however few the rows
SAMPLE_ROWS = 50_000
SAMPLE_CELLS = 6_000_000  # wide tables get a smaller sample


def judge(
    question: Question,
    predict: PredictRows,
    *,
    cross_fitted: bool,
    policy: Policy | None = None,
    unseen: bool = True,
    by: Subgroups | None = None,
    matched: Matching | None = None,
    best: list[float] | None = None,
) -> Evaluation:
    """`cross_fitted` says that each fold has a model of its own. Every process calls this and gets the same result.

    `best` are a method's own estimates of the average effects, standardised. They get the scores' intervals.
    `unseen` says that no row trained the model that predicts it. The store must hold the policy's costs.
    """
    store, study = question.job.store, question.study
    tariff = (policy or Policy()).per_arm(study)
    scorer = Scorer(question, predict, cross_fitted, len(tariff.columns))
    width = 1 + store.shape.x + store.shape.s * question.needs_s
    drawn = store.sample(min(SAMPLE_ROWS, SAMPLE_CELLS // width), question.needs_s)
    sample = Sample(as_array(drawn.x), scorer(drawn), study)
    ranked, treatments = sample.rows[sample.rows.predicted], range(1, len(study.arms))

    means = [Mean(arm) for arm in range(len(study.arms))]
    averages = [Average(arm, sample.shares, by.labels if by else []) for arm in treatments]
    variations = [Variation(arm, ranked, FOLDS if cross_fitted else 1, study.outcome.scale) for arm in treatments]
    earnings = Earnings(tariff, study.arms, ranked, study.rows)
    is_whole = len(drawn) == store.rows and store.team.size == 1
    everything = [sample.rows] if is_whole else store.map(scorer, with_s=question.needs_s)
    _sum_rows(everything, store.team, [*means, *averages], [*variations, earnings])

    gaps, scale = question.nuisance.gaps, study.outcome.scale
    variances = (gaps.allowance**2, (gaps.no_outcome * gaps.spread) ** 2 + gaps.model_bias**2)
    added, among_own = (as_array((part + question.allowance).double()) * scale**2 for part in variances)
    extrapolated, best = as_array(gaps.extrapolated.double()), best and question.averages(best)
    levels = [mean.level(variance) for mean, variance in zip(means, [added.min(), *added], strict=True)]
    arms = []
    for place, (average, variation, level) in enumerate(zip(averages, variations, levels[1:], strict=True)):
        ate = average.effect(added[place]) if extrapolated[place] < UNANSWERABLE else None
        move = best[place] * scale - ate.estimate if ate and best else 0.0
        level.mean = level.mean.moved(move) if level.mean and ate else None
        arms.append(_arm(average, variation, sample, ate and ate.moved(move), added[place], extrapolated[place]))
        att = average.effect_among_own(among_own[place], float(gaps.spread[place]) * scale) if ate else None
        arms[-1].att = att and att.moved(move)
    if not any(arm.ate for arm in arms):
        levels[0].mean = None
    result = Evaluation(
        rows=study.rows,
        arms=dict(zip(study.arms[1:], arms, strict=True)),
        outcome=study.roles.Y,
        rows_without_treatment=study.missing_treatment,
        rows_without_outcome=sum(study.arm_missing),
        levels=dict(zip(study.arms, levels, strict=True)),
        within=list(dict.fromkeys(study.groupings[place].column for place in gaps.adjusted)),
        by=by.column if by else None,
        matched=matched,
    )
    if matched:
        record_matched(list(result.arms.values()), scorer, matched)

    question.record(result)
    for arm in result.arms.values():
        varies, has_effect = unseen and arm.autoc and arm.autoc.low > 0, arm.ate and arm.ate.excludes_zero
        arm.verdict = "varies" if varies else "average-only" if has_effect else "undetected"
    result.assignment = "known" if study.roles.propensity is not None else "balanced" if _balanced(result) else None
    earnings.align(result)
    result.decision = decide(earnings, policy.terms(study) if policy else None, unseen)
    result.policy = earnings.value() if policy and extrapolated.max() < UNANSWERABLE else None
    result.warnings += _concerns(result, study, sample, means, gaps)
    return result


def _balanced(result: Evaluation) -> bool:
    """Whether the arms are as alike in X as drawing lots would make them."""
    return not result.within and all(
        arm.balance and arm.balance.before <= min(arm.balance.by_chance, ALIKE) and not arm.extrapolated
        for arm in result.arms.values()
    )


def _concerns(result: Evaluation, study: Study, sample: Sample, means: list[Mean], gaps: Gaps) -> Iterator[str]:
    if gaps.confounded >= 0:
        yield concerns.about_assigned_groups(study.groupings[gaps.confounded].column)
    # Any column of a few clusters tells their arms apart.
    deciding = [] if study.clusters and study.clusters < FEW_CLUSTERS else sample.giving_away_treatment()
    deciding = [name for name in deciding if name != study.roles.cluster]
    yield from concerns.about_giveaways(deciding * (gaps.confounded < 0), sample.giving_away_outcome())
    yield from concerns.about_outlier(result.outcome, sample.dominant_outcome())
    yield from concerns.about_small_arms(result.levels, by_rows=bool(result.history))
    for place, ((label, arm), mean) in enumerate(zip(result.arms.items(), means[1:], strict=True)):
        if study.roles.propensity is not None:
            yield from concerns.about_known_propensities(label, mean.surplus())
        yield from concerns.about_arm(result, label, arm)
        no_outcome, model_bias = float(gaps.no_outcome[place]), float(gaps.model_bias[place]) * study.outcome.scale
        yield from concerns.about_gaps(result, label, no_outcome, sample.where_outcomes_lack, model_bias)


def _sum_rows(
    chunks: Iterable[Scored], team: Team, of_all: list[Mean | Average], of_predicted: list[Variation | Earnings]
) -> None:
    for rows in chunks:
        predicted = rows[rows.predicted]
        for sums in of_all:
            sums.add(rows)
        for ranked_sums in of_predicted:
            ranked_sums.add(predicted)
    for part in (*of_all, *of_predicted):
        part.pool(team.gather)


def _arm(
    average: Average, variation: Variation, sample: Sample, ate: Interval | None, added: float, extrapolated: float
) -> Arm:
    index, poor_share = average.arm, average.poor_share()
    arm = Arm(
        ate=ate,
        extrapolated=round(extrapolated, 3) or None,
        lift=average.lift(added, ate.estimate) if ate else None,
        sensitivity=robustness(ate.estimate, sample.rows, index, sample.shares) if ate else None,
        subgroups=(average.subgroups() or None) if ate else None,
        drivers=sample.drivers(index),
        overlap=Overlap(
            poor_share=poor_share,
            poor_where=sample.where_overlap_is_poor(index),
            ate_elsewhere=average.effect_with_overlap() if poor_share else None,
            propensities=sample.propensities(index),
        ),
        balance=sample.balance(index),
        spread=sample.spread(index),
    )
    if ate:
        variation.record(arm)
    return arm
