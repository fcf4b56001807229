"""Doses, offers, times to an event, counted rows, and the effect among an arm's own rows."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats
from scipy.special import expit

from pipcfr_cli import InputError, Policy, evaluate, predict, train
from pipcfr_cli.stats.curves import DoseCurve
from pipcfr_cli.stats.tally import Tally

ROLES = {"X": ["x*"], "T": "t", "Y": "y"}
DOSE, UPTAKE, EVENT = ROLES | {"dose": True}, ROLES | {"uptake": "took"}, ROLES | {"event": "ended", "horizon": 12}
ROWS = 990


def draw(rows=ROWS, seed=0):
    rng = np.random.default_rng(seed)
    return rng, *rng.normal(size=(3, rows))


def holds(interval, truth):
    return interval.low < truth < interval.high


def doses(seed=0):
    """Those with a high x0 get more, and never little. The curve levels off, and is higher for a high x1."""
    rng, x0, x1, noise = draw(seed=seed)
    dose = np.where(x0 > 1, rng.uniform(6, 10, ROWS), rng.uniform(0, 10, ROWS) * (rng.random(ROWS) < 0.75))
    return pl.DataFrame({"x0": x0, "x1": x1, "t": dose, "y": 2 * x0 + response(dose, x1) + 0.3 * noise})


def response(dose, x1):
    return (3 + np.tanh(x1)) * -np.expm1(-dose / 3)


@pytest.fixture(scope="module")
def dose_model():
    return train(doses(), DOSE)


def test_a_dose_gets_a_curve_for_each_row_and_a_best_dose(dose_model):
    new = pl.DataFrame({"x0": [0.0, 0.0, 2.0], "x1": [-1.0, 1.0, 0.0]})
    with pytest.warns(UserWarning):
        found = predict(new, dose_model, doses=["1.50", 5, 9], policy=Policy(cost=0.2))
    for label in ("1.50", "5", "9"):
        assert found[f"ite_{label}"][:2].to_numpy() == pytest.approx(response(float(label), np.array([-1, 1])), abs=0.3)
    assert found["caution"][0] is None and "almost never got a dose near 0" in found["caution"][2]
    assert found["recommended"][1] == "5"
    assert (predict(new[:2], dose_model, doses=[0])["ite_0"] == 0).all()
    assert list(dose_model.summary.arms) == [name[4:] for name in predict(new[:2], dose_model).columns[1:-1:4]]


def test_a_dose_past_the_table_is_marked_and_uncertain(dose_model):
    with pytest.warns(UserWarning, match="a dose near 18"):
        found = predict(pl.DataFrame({"x0": [0.0], "x1": [0.0]}), dose_model, doses=[9, 18]).row(0, named=True)
    assert found["ite_high_18"] - found["ite_18"] > 3 * (found["ite_high_9"] - found["ite_9"])


def test_a_dose_model_is_judged_on_new_rows(dose_model):
    result = evaluate(doses(seed=1), dose_model, policy=Policy(cost=0.2))
    assert all(holds(arm.ate, response(float(label), 0)) for label, arm in result.arms.items())
    assert result.policy.over_none.low > 0.5 and result.dose == "t"


def test_a_steep_start_a_stray_dose_and_whole_clusters_do_not_mislead():
    rng, x0, store, noise = draw()
    dose = rng.uniform(0, 10, ROWS)
    steep = pl.DataFrame({"x0": x0, "t": np.append(dose[1:], 9999), "y": np.append(np.sqrt(4 * dose[1:]), 6) + noise})
    summary = train(steep, DOSE).summary
    assert any("far above the rest" in warning for warning in summary.warnings)
    assert all(holds(arm.ate, 2 * float(label) ** 0.5 - 2 * dose.min() ** 0.5) for label, arm in summary.arms.items())
    home = np.arange(ROWS) // 33
    stores = pl.DataFrame({"x0": x0, "t": dose[home], "y": store[home] + noise, "home": home})
    assert min(level.clusters for level in train(stores, DOSE | {"cluster": "home"}).summary.levels.values()) > 5


def test_doses_may_be_compared_with_one_in_the_middle():
    _, x0, x1, noise = draw()
    price = 10 + x0 + x1
    summary = train(pl.DataFrame({"x0": x0, "t": price, "y": 3 * x0 - price + noise}), DOSE | {"control": 10}).summary
    assert min(map(float, summary.arms)) < 10 < max(map(float, summary.arms))
    assert all(holds(arm.ate, 10 - float(label)) for label, arm in summary.arms.items())


def test_a_curve_carries_its_own_shape_exactly_and_its_knots_as_they_are():
    grid, knots = np.linspace(0, 10, 41), np.array([0, 2.5, 5, 7.5])
    curve = DoseCurve(doses=grid, shape=np.sqrt(grid), errors=[])
    weights, offsets = curve.carry(knots, grid)
    assert weights @ (1 + np.sqrt(knots)) + offsets == pytest.approx(1 + np.sqrt(grid))
    assert weights @ (3 * np.sqrt(knots)) + offsets == pytest.approx(3 * np.sqrt(grid), abs=0.05)
    assert np.column_stack(curve.carry(knots, knots)) == pytest.approx(np.eye(4, 5))


def offers(strength=2.0, two_sided=True, seed=0, rows=ROWS):
    rng, x0, keen, noise = draw(rows, seed)
    t = rng.integers(2, size=rows)
    took = (keen + strength * t > 1) & ((t == 1) | two_sided)
    return pl.DataFrame({"x0": x0, "t": t, "took": took, "y": keen + took * (2 + x0) + 0.3 * noise})


@pytest.mark.parametrize("two_sided", [False, True])
def test_uptake_gives_the_effect_of_taking_it_and_a_policy_for_the_offer(two_sided):
    model = train(offers(two_sided=two_sided), UPTAKE)
    arm, moved = model.summary.arms["1"], stats.norm.cdf(1) - two_sided * stats.norm.cdf(-1)
    assert holds(arm.ate, 2) and holds(arm.uptake, moved) and holds(arm.offer, 2 * moved) and arm.verdict == "varies"
    policy = Policy(cost=2 * moved)
    found = predict(pl.DataFrame({"x0": [-1.0, -0.4, 1.0]}), model, policy=policy)
    assert found["ite"].to_list() == pytest.approx([1, 1.6, 3], abs=0.35)
    assert found["recommended"].to_list() == ["0", "0", "1"]
    earned = evaluate(offers(two_sided=two_sided, seed=1), model, policy=policy).policy
    assert holds(earned.over_none, moved * stats.norm.pdf(0))


def test_an_offer_that_moves_nobody_gives_a_wide_interval_and_a_warning():
    table = offers(strength=0)
    model = train(table, UPTAKE)
    assert model.summary.arms["1"].ate.high - model.summary.arms["1"].ate.low > np.ptp(table["y"].to_numpy())
    assert model.summary.arms["1"].verdict == "undetected" and "The offer is weak" in model.summary.warnings[0]
    assert predict(table[:50], model).select((pl.col("ite_low") < 0).all() & (pl.col("ite_high") > 4).all()).item()


def test_a_ratio_is_fiellers():
    _, top, bottom, _ = draw(400)
    top, bottom, tally = 1 + top + 0.5 * bottom, 0.3 + bottom, Tally()
    tally.add(np.arange(400), weight=np.ones(400), top=top, bottom=bottom)
    found = tally.ratio("top", "bottom", limit=100)
    assert found.estimate == pytest.approx(top.mean() / bottom.mean())
    ends = [stats.ttest_1samp(top - end * bottom, 0).pvalue for end in (found.low, found.high)]
    assert ends == pytest.approx([0.05, 0.05], abs=0.005)


def durations(rows=ROWS, censoring=0.8):
    """Those who last longest are lost soonest, above all in the treated arm."""
    rng, x0, _, _ = draw(rows)
    t = rng.binomial(1, expit(x0))
    time, followed = (
        rng.exponential(6 * np.exp(0.6 * x0 + 0.5 * t)),
        rng.exponential(30 * np.exp(-censoring * (x0 + t))),
    )
    means = 6 * np.exp(0.6 * x0 + [[0], [0.5]])
    gain = np.diff(-means * np.expm1(-12 / means), axis=0).mean()
    return pl.DataFrame({"x0": x0, "t": t, "y": np.minimum(time, followed), "ended": time <= followed}), gain


def test_censoring_that_depends_on_x_and_t_is_corrected_for():
    table, gain = durations(6000)
    result = train(table, EVENT).summary
    assert holds(result.arms["1"].ate, gain) and result.arms["1"].ate.variance < 0.25**2
    assert not holds(
        train(table.with_columns(y=pl.when("ended").then(pl.col("y").clip(0, 12))), ROLES).summary.arms["1"].ate, gain
    )


def test_without_x_the_curves_and_means_are_kaplan_meiers():
    table = durations(censoring=0)[0].with_columns(pl.col("y").ceil())  # so that events and censoring tie
    result = train(table, EVENT | {"X": []}).summary
    for label, rows in table.partition_by("t", as_dict=True).items():
        curve = stats.ecdf(stats.CensoredData.right_censored(rows["y"].to_numpy(), ~rows["ended"].to_numpy())).sf
        assert result.survival.shares[str(*label)] == pytest.approx(curve.evaluate(np.arange(13)), abs=2e-3)
        assert result.levels[str(*label)].raw_mean == pytest.approx(curve.evaluate(np.arange(12)).sum(), abs=0.02)


def test_rows_that_are_never_followed_to_the_horizon_widen_the_interval():
    table = durations(censoring=0)[0].with_columns(x1=pl.int_range(ROWS) % 2)
    cut = (pl.col("x1") == 1) & (pl.col("y") > 3)
    late = train(table.with_columns(y=pl.when(cut).then(3).otherwise("y"), ended=pl.col("ended") & ~cut), EVENT).summary
    assert "almost never followed" in late.warnings[0]
    assert late.arms["1"].ate.variance > 2 * train(table, EVENT).summary.arms["1"].ate.variance


def test_counted_rows_give_the_result_of_the_rows_written_out(tmp_path):
    cells = {"x0": list("aabbaabbc"), "t": [0, 1] * 4 + [1], "y": [0] * 4 + [1] * 5}
    counted = pl.DataFrame(cells | {"people": [300, 250, 200, 100, 30, 60, 20, 90, 0]}).with_row_index("key")
    counted.write_csv(tmp_path / "counted.csv")
    written = counted[np.repeat(np.arange(9), counted["people"])].drop("people", "key")
    model = train(tmp_path / "counted.csv", ROLES | {"count": "people", "id": "key"}, scores=tmp_path / "scores.csv")
    expected = train(written, ROLES)
    assert model.summary.to_json() == expected.summary.to_json() and len(pl.read_csv(tmp_path / "scores.csv")) == 9
    assert_frame_equal(predict(written[::100], model), predict(written[::100], expected))
    assert evaluate(counted, model, by="x0").arms == evaluate(written, expected, by="x0").arms


def test_att_is_the_effect_among_each_arms_own_rows():
    rng, x0, _, noise = draw(2000)
    t = (np.outer(x0, [0, 1, -1]) + rng.gumbel(size=(2000, 3))).argmax(1)
    arms = train(pl.DataFrame({"x0": x0, "t": t, "y": x0 + (t > 0) * (1 + x0) + 0.3 * noise}), ROLES).summary.arms
    for label, arm in arms.items():
        assert (
            holds(arm.att, 1 + x0[t == int(label)].mean()) and holds(arm.ate, 1 + x0.mean()) and not holds(arm.att, 1)
        )


@pytest.mark.parametrize("roles", [DOSE, UPTAKE, EVENT], ids=["dose", "uptake", "event"])
def test_every_question_takes_missing_outcomes_clusters_other_methods_and_a_checkpoint(tmp_path, roles):
    table = {"dose": doses(), "uptake": offers(), "event": durations()[0]}[list(roles)[3]][:400]
    table = table.with_columns(
        pl.when(pl.int_range(400) % 9 > 0).then(pl.col("^y|ended$")), home=pl.int_range(400) // 2
    )
    roles = roles | {"cluster": "home"}

    def interrupt(stage, done, total):
        if stage == "Evaluating":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(table, roles, tmp_path / "model", progress=interrupt)
    resumed = train(table, roles, tmp_path / "model", resume=True, report=tmp_path / "page", scores=tmp_path / "s.csv")
    assert resumed.summary.to_json() == train(table, roles).summary.to_json()
    assert "What was asked" in (tmp_path / "page").read_text("utf-8")
    other = train(table, roles, method="tarnet", epochs=1, members=1).summary
    assert all(holds(arm.ate, resumed.summary.arms[label].ate.estimate) for label, arm in other.arms.items())


@pytest.mark.parametrize(
    ("change", "roles", "message"),
    [
        ({}, {"dose": True, "uptake": "flag"}, "both `dose` and `uptake`"),
        ({}, {"dose": True, "propensity": 0.5}, "both `dose` and `propensity`"),
        ({}, {"event": "flag"}, "`event` needs `horizon`"),
        ({}, {"horizon": 3}, "`horizon` needs `event`"),
        ({}, {"event": "flag", "horizon": 500}, r"do not reach 500.*past 19\d"),
        ({}, {"event": "x0", "horizon": 50}, "in both X and event"),
        ({"y": -pl.col("y")}, {"event": "flag", "horizon": 50}, "is no time"),
        ({"y": pl.when("flag").then("y")}, {"event": "flag", "horizon": 50}, "or of the last contact"),
        ({"flag": pl.lit("gone")}, {"event": "flag", "horizon": 50}, "holds 'gone', which is neither yes nor no"),
        ({"flag": 0}, {"uptake": "flag"}, "'flag' is never 1"),
        ({"t": pl.col("y") % 3}, {"uptake": "flag"}, "`uptake` is for one offer"),
        ({"t": pl.col("y") / 10}, {}, "add `dose: true`"),
        ({"t": pl.col("y") // 2.5 / 10}, {}, "add `dose: true`"),
        ({"t": pl.col("y")}, {"dose": True, "control": "none"}, "'none' is no dose"),
        ({"t": pl.col("y")}, {"dose": True, "control": -1}, "outside the doses"),
        ({"flag": 1.5}, {"count": "flag"}, "is no count"),
    ],
)
def test_what_does_not_apply_is_refused_by_name(change, roles, message):
    row = pl.int_range(200, eager=True)
    table = pl.DataFrame({"x0": row % 7, "t": row % 2, "y": row, "flag": row % 3 > 0})
    with pytest.raises(InputError, match=message):
        train(table.with_columns(**change), ROLES | roles)


def test_a_table_that_looks_like_another_question_is_told_the_key(pipcfr):
    durations()[0].rename({"y": "days", "ended": "Event"}).write_csv("table.csv")
    given = ["table.csv", "--treatment", "t", "--outcome", "days"]
    pipcfr("init", *given)
    assert "add `event: Event`" in pipcfr("validate", "table.csv", "--schema", "roles.yaml").stderr
    pipcfr("init", *given, "--event", "Event", "--horizon", 12, "--out", "asked.yaml")
    assert not pipcfr("validate", "table.csv", "--schema", "asked.yaml").stderr
