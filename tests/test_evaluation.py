"""The evaluation, given predictions and nuisance models whose truth is known."""

import json
from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import torch

from pipcfr_cli.api.common import stored
from pipcfr_cli.core.roles import load_roles
from pipcfr_cli.encoding import survey
from pipcfr_cli.engine import Prediction, Team
from pipcfr_cli.evaluation import judge as judging
from pipcfr_cli.evaluation import wording
from pipcfr_cli.evaluation.grouping import group_rows
from pipcfr_cli.evaluation.truth import TruthErrors
from pipcfr_cli.model.policy import Policy
from pipcfr_cli.nuisance.gaps import Gaps
from pipcfr_cli.nuisance.scores import Scores
from pipcfr_cli.questions.base import Question
from pipcfr_cli.stats.results import Arm, Evaluation
from pipcfr_cli.tables import open_table


@dataclass
class World:
    frame: pl.DataFrame
    means: np.ndarray  # [rows, arms]
    propensities: np.ndarray

    def with_columns(self, **columns):
        return replace(self, frame=self.frame.with_columns(**columns))

    def judge(self, predicted=None, by=None, roles=None, cross_fitted=False, by_fold=0, **options):
        """The model predicts `predicted`, or else the truth, plus a level that moves `by_fold`."""
        named = load_roles({"X": ["x*"], "T": "t", "Y": "y"} | (roles or {}))
        table = open_table(self.frame, named.columns)
        study = survey(table, named)
        grouping = by and group_rows(table, [by], "t")

        def standardised(values, rows):
            return torch.tensor((values[rows.position.numpy()] - study.outcome.mean) / study.outcome.scale).float()

        def scores(rows):
            means, propensities = (
                standardised(self.means, rows),
                torch.tensor(self.propensities[rows.position.numpy()]).float(),
            )
            own = (rows.arm[:, None] == torch.arange(len(study.arms))) & rows.observed[:, None]
            return Scores(means, propensities, means + torch.where(own, (rows.y[:, None] - means) / propensities, 0))

        def predict(rows):
            outcomes = standardised(self.means if predicted is None else predicted, rows)
            outcomes[:, 1] += by_fold * (rows.fold - 2)
            return Prediction(outcomes)

        gaps = Gaps(*torch.zeros(6, len(study.arms) - 1))
        nuisance = SimpleNamespace(needs_s=False, gaps=gaps)
        tariff = options.get("policy", Policy()).per_arm(study)
        with stored(table, study, Team(torch.device("cpu")), by=grouping, tariff=tariff) as store:
            question = Question.__new__(Question)
            vars(question).update(job=SimpleNamespace(store=store), study=study, nuisance=nuisance, scores=scores)
            return judging.judge(question, predict, cross_fitted=cross_fitted, by=grouping, **options)


def world(rows=3000, effect=lambda x: 1 + x[1], chance=lambda x: 1 / (1 + np.exp(-0.5 * x[0])), seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(3, rows))
    means, propensities = np.column_stack([10 + x[0], 10 + x[0] + effect(x)]), chance(x) * np.ones(rows)
    t = rng.binomial(1, propensities)
    y = means[np.arange(rows), t] + rng.normal(size=rows)
    frame = pl.DataFrame({"x0": x[0], "x1": x[1], "x2": x[2], "t": t, "y": y})
    return World(frame, means, np.column_stack([1 - propensities, propensities]))


def holds(interval, truth):
    """Within about three standard errors."""
    return abs(interval.estimate - truth) <= 0.8 * (interval.high - interval.low)


def width(interval):
    return interval.high - interval.low


def warned(result, *words):
    return any(all(word in warning for word in words) for warning in result.warnings)


def test_a_true_model_is_believed():
    result = world().judge()
    arm, (control, treated) = result.arms["1"], result.levels.values()
    assert treated.raw_mean - control.raw_mean > 1.3
    assert holds(arm.ate, 1) and holds(arm.lift, 0.1) and holds(control.mean, 10)
    assert arm.verdict == "varies" and holds(arm.autoc, 0.903) and holds(arm.qini, 0.282)  # of a standard normal
    assert holds(arm.error_saved, 1)
    assert [group.rows for group in arm.calibration] == pytest.approx([600] * 5, abs=3)
    assert all(holds(group.observed, group.predicted) for group in arm.calibration)
    assert [driver.column for driver in arm.drivers] == ["x1"]
    assert all(point.mean == pytest.approx(1 + float(point.value), abs=0.2) for point in arm.drivers[0].effects)
    assert arm.balance.before > 0.3 > 0.1 > arm.balance.after
    assert not result.warnings


def test_the_json_has_the_fixed_names_and_reads_back():
    found = json.loads(json.dumps(world().judge().to_json(), allow_nan=False))
    assert found["rows"] == 3000 and list(found["arms"]) == ["1"]
    assert all(set(found["arms"]["1"][key]) == {"estimate", "low", "high"} for key in ("ate", "autoc", "qini"))
    assert "pehe" not in found["arms"]["1"]
    assert Evaluation.model_validate(found).to_json() == found


@pytest.mark.parametrize(("effect", "verdict"), [(1, "average-only"), (0, "undetected")])
def test_a_constant_prediction_scores_zero_despite_rounding(effect, verdict):
    arm = world(effect=lambda x: effect, seed=1).judge().arms["1"]
    assert arm.verdict == verdict and not arm.drivers
    assert [arm.autoc.low, arm.autoc.high, arm.qini.estimate] == pytest.approx([0, 0, 0], abs=1e-12)


def test_a_reversed_model_is_called_out():
    study = world()
    result = study.judge(predicted=study.means[:, ::-1].copy())
    assert result.arms["1"].verdict == "average-only" and warned(result, "worse than a random order")


def test_tied_predictions_rank_alike_in_any_row_order():
    study = world(effect=lambda x: x[1].round())
    order = np.argsort(study.frame["y"].to_numpy())
    in_order = World(study.frame[order], study.means[order], study.propensities[order])
    first, second = (each.judge().arms["1"] for each in (study, in_order))
    assert (first.autoc.estimate, first.qini.estimate) == pytest.approx((second.autoc.estimate, second.qini.estimate))


@pytest.mark.parametrize("unit", [1e6, 1e-6])
def test_results_follow_the_outcomes_unit(unit):
    study = world()
    scaled = replace(study, means=study.means * unit).with_columns(y=pl.col("y") * unit)
    first, second = (each.judge().arms["1"] for each in (study, scaled))
    for name in ("ate", "autoc", "qini"):
        assert getattr(second, name).low == pytest.approx(getattr(first, name).low * unit, rel=1e-3)
    assert (second.verdict, second.sensitivity) == (first.verdict, pytest.approx(first.sensitivity, rel=1e-3))


def test_mostly_zero_revenue_is_ranked_like_its_indicator():
    study, rng = world(20_000, effect=lambda x: 0), np.random.default_rng(1)
    rate = 0.02 + 0.06 * np.outer(study.frame["x1"] > 0, [0, 1])
    bought = rng.binomial(1, rate[np.arange(20_000), study.frame["t"]])
    converts = replace(study, means=rate).with_columns(y=bought).judge().arms["1"]
    spends = replace(study, means=50 * rate).with_columns(y=bought * rng.exponential(50, 20_000)).judge().arms["1"]
    assert converts.verdict == spends.verdict == "varies"
    assert holds(converts.qini, 0.0075) and holds(spends.qini, 50 * 0.0075)


def test_a_rare_arm_gets_wide_intervals_and_is_not_poor_overlap():
    even, rare = (world(chance=lambda x, share=share: share).judge() for share in (0.5, 0.03))
    assert width(rare.arms["1"].ate) > 2 * width(even.arms["1"].ate)
    assert holds(rare.arms["1"].ate, 1) and not rare.warnings


def test_repeated_rows_in_a_cluster_add_no_certainty():
    study, copies = world(400), np.repeat(np.arange(400), 9)
    repeated = World(study.frame[copies].with_columns(store=copies), study.means[copies], study.propensities[copies])
    once, together = study.judge().arms["1"], repeated.judge(roles={"cluster": "store"}).arms["1"]
    assert width(together.ate) == pytest.approx(width(once.ate), rel=1e-3)
    assert width(together.autoc) == pytest.approx(width(once.autoc), rel=0.3)


def test_few_clusters_are_pointed_out():
    result = world().with_columns(store=np.arange(3000) % 6).judge(roles={"cluster": "store"})
    assert warned(result, "has 6 clusters")


def test_weights_decide_whose_average_it_is():
    weighted = world().with_columns(w=pl.when(pl.col("x1") > 0).then(9.0).otherwise(1.0))
    assert holds(weighted.judge(roles={"weight": "w"}).arms["1"].ate, 1 + 0.8 * 0.798)


def test_empty_treatments_and_outcomes_are_counted():
    row = pl.int_range(pl.len())
    result = world().with_columns(t=pl.when(row >= 30).then("t"), y=pl.when(row < 2900).then("y")).judge()
    assert (result.rows, result.rows_without_treatment, result.rows_without_outcome) == (2970, 30, 100)
    assert result.levels["0"].raw_mean > 9.6
    assert "100 with no outcome" in wording.about_rows(result) and "30 rows with no treatment" in wording.about_rows(
        result
    )


def test_a_tiny_table_gets_the_average_alone():
    result = world(24, chance=lambda x: 0.3).judge(cross_fitted=True)
    assert result.arms["1"].ate and result.arms["1"].autoc is None
    assert warned(result, "average effect alone")


def test_rows_that_no_member_left_out_count_only_for_the_average():
    study = world()
    partly = study.judge(np.where(np.arange(3000)[:, None] < 1000, study.means, np.nan), cross_fitted=True).arms["1"]
    assert partly.ate == study.judge().arms["1"].ate
    assert sum(group.rows for group in partly.calibration) == 1000 and partly.verdict == "varies"


def test_each_folds_own_level_counts_for_nothing_and_shared_training_widens_intervals():
    study = world()
    level = study.judge(cross_fitted=True).arms["1"]
    shifted = study.judge(cross_fitted=True, by_fold=0.3).arms["1"]
    assert shifted.autoc.estimate == pytest.approx(level.autoc.estimate, abs=1e-3)
    assert shifted.error_saved.estimate == pytest.approx(level.error_saved.estimate, abs=0.02)
    assert width(level.autoc) / width(study.judge().arms["1"].autoc) == pytest.approx(2**0.5, rel=0.15)


def test_a_table_larger_than_the_sample_is_judged_on_all_its_rows(monkeypatch):
    study, policy = world(20_000), Policy(budget=0.3)
    whole = study.judge(policy=policy)
    monkeypatch.setattr(judging, "SAMPLE_ROWS", 2000)
    sampled = study.judge(policy=policy)
    assert sampled.arms["1"].ate.low == pytest.approx(whole.arms["1"].ate.low)
    assert sampled.arms["1"].autoc.estimate == pytest.approx(whole.arms["1"].autoc.estimate, abs=0.005)
    assert sampled.policy.shares["1"] == pytest.approx(0.3, abs=0.03)


def test_several_arms_are_reported_by_name_and_the_best_is_valued():
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=6000), rng.integers(3, size=6000)
    means = np.column_stack([0 * x, x, 0 * x + 0.5])
    y = means[np.arange(6000), t] + rng.normal(size=6000)
    frame = pl.DataFrame({"x": x, "t": np.array(["control", "mail A", "mail B"])[t], "y": y})
    result = World(frame, means, np.full((6000, 3), 1 / 3)).judge(
        policy=Policy(cost={"mail A": 0, "mail B": 0.5 + 1e-3})
    )
    assert {label: arm.verdict for label, arm in result.arms.items()} == {"mail A": "varies", "mail B": "average-only"}
    assert holds(result.arms["mail B"].ate, 0.5)
    assert result.policy.shares == pytest.approx({"mail A": 0.5, "mail B": 0}, abs=0.02)
    assert holds(result.policy.over_all["mail B"], 0.399)


def test_a_policy_is_valued_against_none_all_and_random():
    policy = world(20_000).judge(policy=Policy(value=2, cost=1, budget=0.5)).policy
    assert policy.shares == pytest.approx({"1": 0.5})
    assert holds(policy.over_none, 0.5 + 0.798)  # each row gains 1 + 2 x, and those with x > 0 are treated
    assert holds(policy.over_all["1"], 0.798 - 0.5) and holds(policy.over_random, 0.798)


def test_subgroups_by_label_and_by_range():
    side = pl.when(pl.col("x1") > 0).then(pl.lit("up")).when(pl.col("x2") > 0).then(pl.lit("down"))
    study = world().with_columns(side=side)
    groups = {group.label: group for group in study.judge(by="side").arms["1"].subgroups}
    assert list(groups) == ["down", "up", "(empty)"]
    assert holds(groups["up"].observed, 1.798) and holds(groups["(empty)"].observed, 0.202)
    fifths = study.judge(by="x1").arms["1"].subgroups
    assert [group.rows for group in fifths] == [600] * 5
    assert [group.predicted for group in fifths] == pytest.approx([-0.4, 0.47, 1, 1.53, 2.4], abs=0.1)


def test_a_subgroup_with_one_arm_has_no_observed_effect():
    assert [group.observed for group in world().judge(by="t").arms["1"].subgroups] == [None, None]


def test_poor_overlap_says_for_whom_the_estimates_hold():
    study = world(effect=lambda x: 1 + 4 * (x[2] > 0.5), chance=lambda x: np.where(x[2] > 0.5, 1e-4, 0.5))
    result = study.with_columns(x2=pl.when(pl.col("x2") > 0.5).then(pl.lit("North")).otherwise(pl.lit("South"))).judge()
    overlap = result.arms["1"].overlap
    assert overlap.poor_share == pytest.approx(0.31, abs=0.03) and holds(overlap.ate_elsewhere, 1)
    assert warned(result, "'x2' is North", wording.span(overlap.ate_elsewhere))


def test_wrong_known_propensities_are_pointed_out():
    study = replace(world(chance=lambda x: 0.7 / (1 + np.exp(-x[0]))), propensities=np.full((3000, 2), 0.5))
    result = study.judge(roles={"propensity": 0.5})
    assert warned(result, "below what `propensity`") and warned(result, "still differ on 'x0'")


def test_columns_that_give_away_t_or_y_are_named():
    result = world().with_columns(x_sent=pl.col("t") * (5 + pl.col("x2")), x_bill=pl.col("y").exp()).judge()
    assert len(result.warnings) >= 2 and not warned(result, "'x0'", "gives away")
    assert warned(result, "'x_sent'", "the treatment") and warned(result, "'x_bill'", "the outcome")


def test_a_confounder_of_the_stated_strength_explains_a_false_effect():
    rng = np.random.default_rng(0)
    hidden = rng.choice([-1, 1], 20_000)
    t = rng.binomial(1, 0.5 + hidden * 0.2**0.5 / 2)  # it explains a fifth of T, and a fifth of Y given T
    y = hidden * (0.25 / 0.8) ** 0.5 + rng.normal(size=20_000)
    means = np.tile([y[t == 0].mean(), y[t == 1].mean()], (20_000, 1))
    frame = pl.DataFrame({"x": rng.normal(size=20_000), "t": t, "y": y})
    assert World(frame, means, np.full((20_000, 2), 0.5)).judge().arms["1"].sensitivity == pytest.approx(0.2, abs=0.015)


def test_matching_shows_its_own_noise():
    study = world(effect=lambda x: 3 * x[1])
    true, flat = (study.judge(means, matched="knn").arms["1"] for means in (study.means, study.means[:, [0, 0]]))
    assert true.matching_noise == pytest.approx(2**0.5, rel=0.05)
    assert true.matching_noise < true.pehe < 1.7 and flat.pehe > 3


def test_propensity_matches_spread_over_tied_rows():
    results = [world(effect=lambda x: 1, chance=lambda x: 0.5, seed=seed).judge(matched="psm") for seed in range(3)]
    assert all(result.arms["1"].ate_error < 0.15 for result in results)


def test_errors_against_truth_add_up_over_batches():
    errors, true, effect = TruthErrors(), np.array([1.0, 2, 3, 4]), np.array([1.0, 2, 2, 1])
    for part in (slice(0, 1), slice(1, 4)):
        errors.add(true[part], effect[part], effect[part] - 1, effect[part] + 1)
    errors.record(arm := Arm())
    assert (arm.pehe, arm.ate_error, arm.coverage) == pytest.approx((2.5**0.5, 1, 0.75))


def test_intervals_cover_and_a_useless_ranking_seldom_passes():
    covered = varies = 0
    for seed in range(60):
        study, shock = world(600, lambda x: 1, seed=seed), np.random.default_rng([seed, 1]).normal(size=(2, 40))
        store = np.arange(600) % 40
        study = study.with_columns(store=store, y=pl.col("y") + pl.Series(shock[study.frame["t"].to_numpy(), store]))
        guess = study.means + np.outer(study.frame["x2"], [0, 1])
        arm = study.judge(guess, roles={"cluster": "store"}).arms["1"]
        covered += arm.ate.low < 1 < arm.ate.high
        varies += arm.verdict == "varies"
    assert covered >= 53 and varies <= 5
