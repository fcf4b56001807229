"""Evaluate a model's predictions: a fixed sample sets the bins and describes the rows, then one pass sums them all."""

import numpy as np

from pipcfr_cli.encoding import Study
from pipcfr_cli.evaluation import concerns
from pipcfr_cli.evaluation.averages import Average, Mean
from pipcfr_cli.evaluation.earnings import Earnings
from pipcfr_cli.evaluation.grouping import Grouping
from pipcfr_cli.evaluation.matching import record_matched
from pipcfr_cli.evaluation.overlap import robustness
from pipcfr_cli.evaluation.result import Arm, Evaluation, Matching, NamedResponse, Overlap, PostTreatment, Training
from pipcfr_cli.evaluation.sample import Sample
from pipcfr_cli.evaluation.scored import Predict, Scorer, as_array
from pipcfr_cli.evaluation.variation import Variation
from pipcfr_cli.methods.base import Fit
from pipcfr_cli.nuisance import Nuisance
from pipcfr_cli.policy import Policy
from pipcfr_cli.rows import Store
from pipcfr_cli.settings import FOLDS

SAMPLE_ROWS = 50_000
SAMPLE_CELLS = 6_000_000  # wide tables get a smaller sample


def judge(
    store: Store,
    nuisance: Nuisance,
    predict: Predict,
    study: Study,
    *,
    cross_fitted: bool,
    policy: Policy | None = None,
    by: Grouping | None = None,
    matched: Matching | None = None,
) -> Evaluation:
    """`cross_fitted` says that each fold has a model of its own. Every process calls this and gets the same result."""
    scorer = Scorer(nuisance, predict, study.outcome, cross_fitted)
    width = 1 + store.shape.x + store.shape.s * nuisance.needs_s
    drawn = store.sample(min(SAMPLE_ROWS, SAMPLE_CELLS // width), nuisance.needs_s)
    sample = Sample(as_array(drawn.x), scorer(drawn), study)
    ranked, treatments = sample.rows[sample.rows.predicted], range(1, len(study.arms))

    means = [Mean(arm) for arm in range(len(study.arms))]
    averages = [Average(arm, sample.shares, by.labels if by else []) for arm in treatments]
    variations = [Variation(arm, ranked, FOLDS if cross_fitted else 1, study.outcome.scale) for arm in treatments]
    earnings = [Earnings(policy, study.arms, ranked)] if policy else []
    _sum_rows(store, scorer, [*means, *averages], [*variations, *earnings])

    result = Evaluation(
        rows=study.rows,
        arms={
            study.arms[average.arm]: _arm(average, variation, sample)
            for average, variation in zip(averages, variations, strict=True)
        },
        outcome=study.roles.Y,
        rows_without_treatment=study.untreated,
        rows_without_outcome=sum(study.arm_missing),
        levels={study.arms[mean.arm]: mean.level() for mean in means},
        by=by.column if by else None,
        matched=matched,
        policy=earnings[0].value() if earnings else None,
    )
    if matched:
        record_matched(list(result.arms.values()), store, scorer, matched)

    result.warnings += concerns.about_giveaways(sample.giving_away_treatment(), sample.giving_away_outcome())
    result.warnings += concerns.about_outlier(result.outcome, sample.dominant_outcome())
    result.warnings += concerns.about_small_arms(result.levels)
    for (label, arm), mean in zip(result.arms.items(), means[1:], strict=True):
        if study.roles.propensity is not None:
            result.warnings += concerns.about_known_chances(label, mean.surplus())
        result.warnings += concerns.about_arm(result, label, arm)
    return result


def _sum_rows(
    store: Store, scorer: Scorer, of_all: list[Mean | Average], of_predicted: list[Variation | Earnings]
) -> None:
    for chunk in store.chunks(with_s=scorer.nuisance.needs_s):
        rows = scorer(chunk)
        predicted = rows[rows.predicted]
        for sums in of_all:
            sums.add(rows)
        for ranked_sums in of_predicted:
            ranked_sums.add(predicted)
    for part in (*of_all, *of_predicted):
        part.pool(store.team)


def _arm(average: Average, variation: Variation, sample: Sample) -> Arm:
    index, ate, poor_share = average.arm, average.effect(), average.poor_share()
    arm = Arm(
        ate=ate,
        lift=average.lift(),
        sensitivity=robustness(ate.estimate, sample.rows, index, sample.shares) if ate else None,
        subgroups=average.subgroups() or None,
        drivers=sample.drivers(index),
        overlap=Overlap(
            poor_share=poor_share,
            poor_where=sample.where_overlap_is_poor(index),
            ate_elsewhere=average.effect_with_overlap() if poor_share else None,
            chances=sample.chances(index),
        ),
        balance=sample.balance(index),
        spread=sample.spread(index),
    )
    variation.record(arm)
    varies, has_effect = arm.autoc and arm.autoc.low > 0, ate and ate.excludes_zero
    arm.verdict = "varies" if varies else "average-only" if has_effect else "undetected"
    return arm


def account(fit: Fit, method: str, study: Study) -> Training:
    """What the method says of its own run, in the table's names and Y's unit."""
    curves = {name: [loss for loss in losses if np.isfinite(loss)] for name, losses in fit.curves.items()}
    training = Training(method=method, notes=fit.notes, curves=curves)

    def by_arm(values: list[float]) -> dict[str, float]:
        return {label: value * study.outcome.scale for label, value in zip(study.arms[1:], values, strict=True)}

    if contribution := fit.contribution:
        responses = [
            NamedResponse(
                columns=list(dict.fromkeys(study.s.features[index].source for index in response.columns)),
                weights=by_arm(response.weights),
            )
            for response in contribution.responses
        ]
        training.post_treatment = PostTreatment(
            noise_removed=contribution.noise_removed, responses=responses, put_back=by_arm(contribution.put_back)
        )
    return training
