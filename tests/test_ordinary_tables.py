"""Kinds of ordinary table on which an estimator is easily sure of a wrong answer."""

from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

import pipcfr_cli as pipcfr

pytestmark = pytest.mark.filterwarnings("ignore:Caution")


def expit(z):
    return 1 / (1 + np.exp(-z))


def fit(x, t, y, s=None, **roles):
    """The summary and the predictions. `x` and `s` are columns by name."""
    table = pl.DataFrame(x | (s or {}) | {"t": t.astype(int), "y": y}, nan_to_null=True)
    model = pipcfr.train(table, {"X": list(x), "T": "t", "S": list(s or {}), "Y": "y"} | roles)
    return model.summary, pipcfr.predict(table, model)


def named(matrix):
    return {f"x{j}": column for j, column in enumerate(matrix.T)}


def holds(summary, truth, widest):
    ate = summary.arms["1"].ate
    return ate.low < truth < ate.high and ate.high - ate.low < widest


def pehe(found, tau, column="ite"):
    return np.sqrt(np.mean((found[column].to_numpy() - tau) ** 2))


def warned(summary, words):
    return any(words in warning for warning in summary.warnings)


@pytest.mark.parametrize(
    ("groups", "spell"), [(1500, "shop {}".format), (60, lambda k: 7919 * k % 90_001)], ids=["labels", "codes"]
)
def test_groups_that_drive_both_treatment_and_outcome_are_adjusted_for(groups, spell):
    rng, rows = np.random.default_rng(0), 6000
    group, level = rng.integers(groups, size=rows), rng.normal(size=groups)
    t = rng.random(rows) < 0.1 + 0.8 * expit(1.5 * level[group])
    summary, found = fit({"shop": [spell(k) for k in group]}, t, 2 * level[group] + t + rng.normal(size=rows))
    assert holds(summary, 1, 0.7) and pehe(found, 1) < 0.12
    assert summary.within == ["shop"]


def test_groups_that_lose_more_of_one_arm_do_not_bias_a_trial():
    rng, rows = np.random.default_rng(15), 5000
    group, t = rng.integers(800, size=rows), rng.random(rows) < 0.5
    level = rng.normal(size=800)[group]
    y = np.where(rng.random(rows) < t * expit(2 * level - 0.5), np.nan, 2 * level + t + rng.normal(size=rows))
    assert fit({"shop": group.astype(str)}, t, y, propensity=0.5)[0].arms["1"].ate.estimate == pytest.approx(1, abs=0.1)


def test_row_intervals_allow_for_the_own_effects_of_labels_too_many_to_keep():
    rng, rows = np.random.default_rng(16), 5000
    group, t = rng.integers(300, size=rows), rng.random(rows) < 0.5
    tau = 1 + rng.normal(size=300)[group]
    _, found = fit({"shop": [f"s{k}" for k in group]}, t, t * tau + rng.normal(size=rows))
    assert pl.Series(tau).is_between(found["ite_low"], found["ite_high"]).mean() > 0.85


def test_before_and_after_with_units_that_are_never_treated():
    rng, units = np.random.default_rng(17), 800
    unit, after, level = np.repeat(np.arange(units), 2), np.tile([0, 1], units), rng.normal(size=units)
    t = after * (rng.random(units) < expit(2 * level))[unit]
    y = 2 * level[unit] + after + t + rng.normal(size=len(t))
    _, found = fit({"unit": [f"u{k}" for k in unit], "after": after}, t, y, cluster="unit")
    assert found["ite"].mean() == pytest.approx(1, abs=0.25)


def test_columns_of_a_few_clusters_do_not_invent_effects():
    rng, cluster = np.random.default_rng(18), np.repeat(np.arange(16), 100)
    traits, t = rng.normal(size=(16, 4))[cluster], cluster % 2
    y = traits[:, 0] + 0.5 * rng.normal(size=16)[cluster] + t + rng.normal(size=len(t))
    summary, found = fit(named(traits) | {"site": cluster}, t, y, cluster="site")
    assert holds(summary, 1, 2.5) and found["ite"].std() < 0.3 and not warned(summary, "gives away")


def test_units_seen_over_time_are_compared_with_themselves():
    rng, firms, years = np.random.default_rng(1), 250, 8
    firm, year, level = np.repeat(np.arange(firms), years), np.tile(np.arange(years), firms), rng.normal(size=firms)
    t = year >= (4 - 1.5 * level + 1.5 * rng.normal(size=firms)).round().clip(1, years - 1)[firm]
    y = 3 * level[firm] + 0.3 * year + t + rng.normal(size=len(t))
    summary, found = fit({"firm": firm.astype(str), "year": year}, t, y, cluster="firm")
    assert holds(summary, 1, 1.2) and pehe(found, 1) < 0.25


@pytest.mark.parametrize("cause", ["week", "hour"])
def test_periods_and_times_of_day_are_adjusted_for(cause):
    rng, rows = np.random.default_rng(2), 5000
    hours = rng.integers(24 * 280, size=rows)
    demand = rng.normal(size=41)[hours // (24 * 7)] if cause == "week" else 1.4 * np.sin(hours % 24 * np.pi / 12)
    t = rng.random(rows) < expit(0.8 * demand)
    when = [datetime(2024, 1, 1) + timedelta(hours=int(hour)) for hour in hours]
    assert holds(fit({"when": when}, t, 0.6 * demand + rng.normal(size=rows))[0], 0, 0.2)


@pytest.fixture(scope="module")
def store_trial():
    rng, rows, stores = np.random.default_rng(3), 4000, 160
    store = rng.integers(stores, size=rows)
    t = rng.permutation(stores)[store] % 2
    y = 0.3 * rng.normal(size=stores)[store] + 0.5 * t + rng.normal(size=rows)
    return {"store": [f"s{k}" for k in store], "age": rng.normal(size=rows)}, t, y


def test_a_cluster_in_x_does_not_absorb_the_effect(store_trial):
    summary, found = fit(*store_trial, cluster="store")
    assert holds(summary, 0.5, 0.35) and pehe(found, 0.5) < 0.15 and not summary.warnings


def test_a_label_that_decides_the_treatment_gets_no_average_and_a_reason(store_trial):
    summary, found = fit(*store_trial)
    assert summary.arms["1"].ate is None and warned(summary, "name it as `cluster`")
    assert (found["ite_high"] - found["ite_low"]).min() > 0.4


@pytest.mark.parametrize("waves", [1, 2])
def test_drop_outs_who_lose_s_too_widen_the_interval_and_leave_no_bias(waves):
    rng, rows = np.random.default_rng(4), 4000
    x, t, mood = rng.normal(size=rows), rng.random(rows) < 0.5, rng.normal(size=rows)
    early = mood + 0.5 * t
    late = early + 0.3 * rng.normal(size=rows)
    y = x + late + 0.3 * rng.normal(size=rows)
    first = np.where(rng.random(rows) < 0.3, np.nan, 1)
    second = first * np.where(rng.random(rows) < (waves - 1) * expit(-2 * early - 1), np.nan, 1)
    summary, found = fit({"x": x}, t, y * second, {"early": early * first, "late": late * second})
    assert holds(summary, 0.5, 0.3) and pehe(found, 0.5) < 0.1
    ate = summary.arms["1"].ate
    assert ate.high - ate.low > 0.95 * 3.92 * 2 * 1.08 / (0.7 * rows) ** 0.5  # that of the rows that had S


def test_outcomes_still_to_come_do_not_count_as_data():
    rng, rows = np.random.default_rng(5), 4000
    day, t = rng.integers(300, size=rows), rng.random(rows) < 0.5
    s = rng.normal(size=rows) + 0.2 * t
    x, y = {"day": [date(2024, 1, 1) + timedelta(int(k)) for k in day]}, 0.3 * s + rng.normal(size=rows)
    summary, found = fit(x, t, np.where(day < 60, y, np.nan), {"s": s})
    ate = summary.arms["1"].ate
    assert holds(summary, 0.06, 0.7) and ate.high - ate.low > 3.92 * 2 / (day < 60).sum() ** 0.5
    assert warned(summary, "almost never seen, most often where 'day'")
    assert (found["ite_high"] - found["ite_low"]).min() > 0.28


def test_rows_that_can_never_be_treated_widen_the_average_and_their_own_intervals():
    rng, rows = np.random.default_rng(6), 3000
    x = rng.normal(size=(rows, 3))
    never = x[:, 0] > 0.5
    t = (rng.random(rows) < 0.5) & ~never
    summary, found = fit(named(x), t, x[:, 0] + t * (1 + never) + rng.normal(size=rows))
    assert holds(summary, 1 + never.mean(), 2) and summary.arms["1"].overlap.poor_share > 0.25
    width = (found["ite_high"] - found["ite_low"]).to_numpy()
    assert width[never].mean() > 3 * width[~never].mean()


def test_like_arms_borrow_strength_and_agree_with_their_averages():
    rng, rows = np.random.default_rng(7), 6000
    x, t = rng.normal(size=(rows, 4)), rng.integers(10, size=rows)
    tau = 0.2 + 0.3 * x[:, 1]
    summary, found = fit(named(x), t, x[:, 0] + tau * (t > 0) + rng.normal(size=rows))
    assert max(pehe(found, tau, f"ite_{arm}") for arm in summary.arms) < 0.13
    for label, arm in summary.arms.items():
        assert found[f"ite_{label}"].mean() == pytest.approx(arm.ate.estimate, abs=0.002)


def test_a_faint_average_is_not_shrunk_away():
    rng, rows = np.random.default_rng(8), 3000
    x, t = rng.normal(size=(rows, 3)), rng.random(rows) < 0.5
    y = x[:, 0] + 0.05 * t + rng.normal(size=rows)
    summary, found = fit(named(x), t, y)
    plain = np.linalg.lstsq(np.column_stack([t, np.ones(rows), x]), y)[0][0]
    assert found["ite"].mean() == pytest.approx(summary.arms["1"].ate.estimate, abs=0.001)
    assert found["ite"].mean() == pytest.approx(plain, abs=0.008)


def test_a_small_holdout_that_misses_the_long_tail_is_no_proof_of_a_gain():
    rng, rows = np.random.default_rng(9), 4000
    t, y = np.arange(rows) >= 200, (rng.random(rows) < 0.15) * np.exp(3 + 1.4 * rng.normal(size=rows))
    y = np.where(t, y, np.minimum(y, 60))
    gap, error = y[t].mean() - y[~t].mean(), np.hypot(*(y[arm].std() / arm.sum() ** 0.5 for arm in (t, ~t)))
    assert gap > 2.5 * error  # as the usual test sees it
    assert fit({"x": rng.normal(size=rows)}, t, y)[0].arms["1"].verdict == "undetected"


def spending(rng, rows):
    """Past and later spending, which span orders of magnitude."""
    size = rng.normal(size=rows)
    past = np.exp(3 + 1.5 * size[:, None] + 0.5 * rng.normal(size=(rows, 4)))
    return size, past, np.exp(3 + 1.5 * size + 0.7 * rng.normal(size=rows))


def test_a_smooth_effect_is_found_under_heavy_tails_and_stays_sensible():
    rng, rows = np.random.default_rng(10), 5000
    (size, past, later), t = spending(rng, rows), rng.random(rows) < 0.5
    chance = 0.8 * expit(-2 * size)
    gain = rng.binomial(1, chance) * 30 * np.exp(rng.normal(size=rows) - 0.5)
    _, found = fit(named(past), t, later + t * gain)
    assert pehe(found, 30 * chance) < 0.5 * (30 * chance).std() and found["ite"].abs().max() < 60


def test_a_percent_lift_is_followed_to_the_largest_rows():
    rng, rows = np.random.default_rng(11), 5000
    past, t = np.exp(3 + 1.2 * rng.normal(size=rows)), rng.random(rows) < 0.5
    _, found = fit({"past": past}, t, past * np.exp(0.4 * rng.normal(size=rows) - 0.08) * (1 + 0.2 * t))
    assert pehe(found, 0.2 * past) < 0.35 * (0.2 * past).std()


def test_a_segment_of_five_conditions_is_found():
    rng, rows = np.random.default_rng(12), 5000
    x, t = rng.normal(size=(rows, 8)), rng.random(rows) < 0.5
    tau = 3.0 * (x[:, :5] * [1, -1, 1, -1, 1] > -0.35).all(1)
    assert pehe(fit(named(x), t, tau * t + rng.normal(size=rows))[1], tau) < 0.3


@pytest.mark.parametrize("cause", ["local", "dense"])
def test_confounding_that_no_few_terms_hold_is_removed_or_allowed_for(cause):
    rng, rows = np.random.default_rng(13), 4000
    if cause == "local":
        x = rng.random((rows, 4))
        need = np.sin(14 * x[:, 0]) * np.cos(11 * x[:, 1])
    else:
        x = rng.poisson(0.04, (rows, 220))
        need = x @ rng.exponential(size=220)
    need = (need - need.mean()) / need.std()
    t = rng.random(rows) < expit(0.9 * need)
    assert holds(fit(named(x), t, need + rng.normal(size=rows))[0], 0, 0.5)


def test_s_is_credited_only_where_it_narrows_the_intervals():
    rng, rows = np.random.default_rng(14), 2500
    x, t, luck = rng.normal(size=(rows, 8)), rng.random(rows) < 0.5, rng.normal(size=rows)
    y = t * (1 + x.sum(1) / 2) + 3 * luck + 0.5 * rng.normal(size=rows)

    def narrowing(s):
        return fit(named(x), t, y, {"s": s})[0].training.post_treatment.narrowing

    assert narrowing(luck) > 0.3
    assert abs(narrowing(y + 0.1 * rng.normal(size=rows))) < 0.15  # it explains all the noise, and helps nobody
