"""What the default estimator promises: a gain from S, no harm from it, and respect for the data's symmetries."""

import numpy as np
import polars as pl
import pytest

import pipcfr_cli as pipcfr

ROLES = {"X": ["x*"], "T": "t", "S": ["s*"], "Y": "y"}
WITHOUT_S = ROLES | {"S": []}


def table(x, t, s, y, **more):
    columns = {f"{role}{j}": column for role, part in (("x", x), ("s", s)) for j, column in enumerate(part.T)}
    return pl.DataFrame(columns | {"t": t, "y": y} | more, nan_to_null=True)


def basics(seed, rows=2500):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 5))
    return rng, x, rng.binomial(1, 0.2 + 0.6 / (1 + np.exp(-x[:, 0]))), 1 + 0.8 * x[:, 1] - (x[:, 2] > 0)


def lucky(seed, rows=2500):
    rng, x, t, tau = basics(seed, rows)
    s = rng.normal(size=(rows, 3))
    return table(x, t, s, x[:, 0] + t * tau + s @ [3, 3, 3] + 0.5 * rng.normal(size=rows)), tau


def surrogate(seed, rows=2500):
    rng, x, t, tau = basics(seed, rows)
    tau = tau + 0.5 * np.abs(x[:, 3]) + 0.5 * x[:, 4]
    early = t * tau + 0.5 * rng.normal(size=rows)
    s = early[:, None] + 0.5 * rng.normal(size=(rows, 3))
    return table(x, t, s, x[:, 0] + early + 4 * rng.normal(size=rows)), tau


def effects(data, roles=ROLES, **settings):
    return pipcfr.predict(data, pipcfr.train(data, roles, **settings))


def pehe(found, tau):
    return np.sqrt(np.mean((found["ite"].to_numpy() - tau) ** 2))


@pytest.mark.parametrize("study", [lucky, surrogate])
def test_s_at_least_halves_the_error(study):
    data, tau = study(0)
    found = effects(data)
    assert pehe(found, tau) < 0.5 * pehe(effects(data, WITHOUT_S), tau)
    assert np.mean((found["ite_low"].to_numpy() <= tau) & (tau <= found["ite_high"].to_numpy())) > 0.85


def test_luck_that_acts_through_curves_is_removed():
    rng, x, t, tau = basics(1)
    s = rng.normal(size=(len(t), 3))
    data = table(x, t, s, t * tau + 3 * s[:, 0] ** 2 + 3 * s[:, 1] * s[:, 2] + 0.5 * rng.normal(size=len(t)))
    assert pehe(effects(data), tau) < 0.2


def test_an_effect_that_goes_out_with_luck_is_put_back():
    """A constant effect shows as no response. The teacher takes all of it, and only the add-back can return it."""
    rng, x, t, tau = basics(2)
    s = (2 * t + 3 * rng.normal(size=len(t)))[:, None]
    data = table(x, t, s, t * tau / 2 + s[:, 0] + 0.2 * rng.normal(size=len(t)))
    model = pipcfr.train(data, ROLES)
    assert pehe(pipcfr.predict(data, model), tau / 2 + 2) < 0.25
    assert model.summary.training.post_treatment.put_back["1"] == pytest.approx(2, abs=0.4)


def test_no_effect_is_invented_where_a_hidden_cause_ties_s_to_the_outcome():
    rng, x, t, response = basics(3)
    hidden = rng.normal(size=len(t))
    s = (t * response + hidden)[:, None] + 0.3 * rng.normal(size=(len(t), 3))
    assert pehe(effects(table(x, t, s, x[:, 0] + 2 * hidden + rng.normal(size=len(t)))), 0) < 0.12


def test_a_copy_of_the_outcome_in_s_does_no_harm():
    rng, x, t, tau = basics(4)
    y = x[:, 0] + t * tau + rng.normal(size=len(t))
    data = table(x, t, np.column_stack([y, t, y - 3 * t]), y)
    assert pehe(effects(data), tau) < 1.25 * pehe(effects(data, WITHOUT_S), tau)


def test_columns_that_act_jointly_are_learned():
    rng = np.random.default_rng(5)
    x, t = rng.normal(size=(6000, 20)), rng.binomial(1, 0.5, 6000)
    tau = 2 * np.abs(x @ rng.normal(size=20) / 20**0.5)
    data = table(x, t, x[:, :0], t * tau + 0.5 * rng.normal(size=6000))
    assert pehe(effects(data, WITHOUT_S), tau) < 0.25 * tau.std()


def test_an_effect_that_multiplies_is_learned():
    rng, x, t, _ = basics(6)
    rate = np.exp(1 + 0.4 * x.sum(1))
    found = effects(table(x, t, x[:, :0], rng.poisson(rate * 1.5**t)), WITHOUT_S)
    assert pehe(found, rate / 2) < 0.2 * (rate / 2).std()


@pytest.fixture(scope="module")
def reference():
    data, _ = surrogate(7, 1200)
    return data, effects(data)["ite"].to_numpy()


@pytest.mark.parametrize(
    ("change", "factor"),
    [
        (pl.col("y") * 1e6, 1e6),
        (pl.col("y") * 1e-6, 1e-6),
        (pl.col("y") + 1000, 1),
        (-pl.col("y"), -1),
        (1 - pl.col("t"), -1),
        (pl.col("x1") * 1000 + 5, 1),
    ],
    ids=["millions", "millionths", "shifted", "negated", "arms swapped", "another unit of x"],
)
def test_effects_follow_the_symmetries(reference, change, factor):
    data, expected = reference
    name = change.meta.root_names()[0]
    found = effects(data.with_columns(change.alias(name)))["ite"].to_numpy() / factor
    assert np.abs(found - expected).mean() < 0.02 * expected.std()


def test_the_order_of_columns_changes_nothing(reference):
    data, expected = reference
    assert np.array_equal(effects(data.select(data.columns[::-1]))["ite"].to_numpy(), expected)


def test_each_of_three_arms_gets_its_own_effect():
    rng, x, _, tau = basics(8)
    t, s = rng.integers(3, size=len(x)), rng.normal(size=(len(x), 2))
    y = (t == 1) * tau - (t == 2) * x[:, 3] + 3 * s[:, 0] + 0.5 * rng.normal(size=len(x))
    found = effects(table(x, np.array(["control", "a", "b"])[t], s, y))
    for arm, truth in (("a", tau), ("b", -x[:, 3])):
        error = found[f"ite_{arm}"].to_numpy() - truth
        assert error.std() < 0.15 and abs(error.mean()) < 0.25  # the average's standard error is 0.15


def test_rows_without_an_outcome_still_teach_the_responses():
    rng, x, t, tau = basics(9, 4000)
    early = t * tau + 0.5 * rng.normal(size=len(t))
    data = table(x, t, (early + 0.1 * rng.normal(size=len(t)))[:, None], early + 0.5 * rng.normal(size=len(t)))
    hidden = data.with_columns(y=pl.when(pl.int_range(pl.len()) % 50 == 0).then("y"))
    complete = pipcfr.predict(data, pipcfr.train(hidden.drop_nulls(), ROLES))
    assert pehe(effects(hidden), tau) < 0.8 * pehe(complete, tau)


def test_dropping_out_for_reasons_that_s_shows_leaves_no_bias():
    rng, x, t, _ = basics(10, 4000)
    s = t + rng.normal(size=len(t))
    y = 2 * s + x[:, 0] + rng.normal(size=len(t))
    data = table(x, t, s[:, None], np.where(rng.random(len(t)) < 1 / (1 + np.exp(-1.5 * s - 0.5)), y, np.nan))
    model = pipcfr.train(data, ROLES)
    corrected, complete = model.summary.arms["1"].ate, pipcfr.train(data.drop_nulls(), ROLES).summary.arms["1"].ate
    assert corrected.low < 2 < corrected.high
    assert complete.high < 1.8
    assert pehe(pipcfr.predict(data, model), 2) < 0.2


def test_copying_rows_within_clusters_does_not_narrow_the_intervals():
    rng, x, t, tau = basics(11, 400)
    once = table(x, t, x[:, :0], t * tau + rng.normal(size=400), store=np.arange(400))
    copies = pl.concat([once] * 5)

    def width(data, **roles):
        found = effects(data, WITHOUT_S | roles)
        return (found["ite_high"] - found["ite_low"]).mean()

    assert width(copies, cluster="store") > 0.75 * width(once)


def test_rows_count_by_their_weights():
    rng, x, t, _ = basics(12)
    heavy = rng.random(len(t)) < 0.5
    data = table(x, t, x[:, :0], t * np.where(heavy, 3, -1) + rng.normal(size=len(t)), w=np.where(heavy, 9.0, 1.0))
    assert pehe(effects(data, WITHOUT_S | {"weight": "w"}), 2.6) < 0.25


def test_known_chances_remove_confounding_that_x_does_not_show():
    rng, x, _, _ = basics(13)
    chance = rng.choice([0.2, 0.8], len(x))
    t = rng.binomial(1, chance)
    data = table(x, t, x[:, :0], 5 * chance + t + rng.normal(size=len(t)), chance=chance)
    assert pehe(effects(data, WITHOUT_S | {"propensity": "chance"}), 1) < 0.2


def test_an_exponential_is_not_followed_far_past_the_rows_seen():
    rng, x, t, _ = basics(14)
    data = table(x, t, x[:, :0], np.exp(0.6 * x.sum(1)) * (1 + t) + 0.1 * rng.normal(size=len(t)))
    extreme = pl.DataFrame({f"x{j}": [3.0] for j in range(5)})
    assert pipcfr.predict(extreme, pipcfr.train(data, WITHOUT_S))["y1"][0] < 2.5 * data["y"].max()
