"""What to do, given predictions and nuisance models whose truth is known; and costs, end to end."""

import json

import numpy as np
import polars as pl
import pytest
from test_evaluation import World, holds, world

import pipcfr_cli
from pipcfr_cli import InputError, Policy
from pipcfr_cli.cli.summary import print_summary
from pipcfr_cli.evaluation.advice import about_decision
from pipcfr_cli.stats.results import Surrogacy


def trial(effects, rows=4000):
    rng, arms = np.random.default_rng(0), len(effects) + 1
    x, t = rng.normal(size=rows), rng.integers(arms, size=rows)
    means = x[:, None] + np.array([0, *effects])
    frame = pl.DataFrame({"x": x, "t": t, "y": means[np.arange(rows), t] + rng.normal(size=rows)})
    return World(frame, means, np.full((rows, arms), 1 / arms))


def test_an_effect_that_changes_sign_is_targeted():
    result = world().judge(policy=Policy(cost=1))
    decision = result.decision
    assert (decision.action, decision.arm) == ("target", "1") and holds(decision.gain, 0.399)
    assert decision.gain == result.policy.over_none and about_decision(result)[0].startswith("Target")


def test_a_ranking_of_noise_or_of_training_rows_is_not_targeted():
    study = trial([0.5])
    noise = study.means + np.outer(np.random.default_rng(1).normal(size=4000), [0, 1])
    assert study.judge(noise).decision.action == "all"
    seen = world().judge(unseen=False)
    assert (seen.decision.action, seen.arms["1"].verdict) == ("all", "average-only")


def test_the_levels_of_the_folds_do_not_decide_who_is_treated():
    result = trial([0.5]).judge(cross_fitted=True, by_fold=0.2, policy=Policy(cost=0.3))
    assert result.policy.shares == {"1": 1}


def test_the_lead_of_targeting_has_one_interval():
    result = world().judge(cross_fitted=True, policy=Policy())
    assert result.decision.targeting == result.policy.over_all["1"]


def test_advice_that_raises_deaths_says_so_in_its_first_line():
    study = trial([0.5]).with_columns(died_30d="y")
    assert "only if more died_30d is better" in about_decision(study.judge(roles={"Y": "died_30d"}))[0]
    assert "only if" not in about_decision(study.judge(roles={"Y": "died_30d"}, policy=Policy(value=-1)))[0]


@pytest.mark.parametrize(
    ("effect", "policy", "action", "opening"),
    [
        (0.5, Policy(), "all", "Give '1' to everyone"),
        (0.5, Policy(value=-1), "none", "Treat no one: '1' does not pay"),
        (-0.5, Policy(value=-2), "all", "Give '1' to everyone"),
        (0.5, Policy(cost=0.55), "none", "Treat no one on this evidence"),
        (0.5, Policy(budget=0), "none", "Treat no one: the budget allows nothing"),
    ],
)
def test_one_effect_for_all_is_weighed_against_its_cost(effect, policy, action, opening):
    result = trial([effect]).judge(policy=policy)
    assert result.decision.action == action and about_decision(result)[0].startswith(opening)
    assert holds(result.decision.gain, (effect * policy.value - policy.cost) * (action == "all"))


@pytest.mark.parametrize(("second", "words"), [(0.5, "and is clearly ahead"), (0.99, "but is not clearly ahead")])
def test_the_best_arm_is_compared_with_the_next(second, words):
    result = trial([1, second, -1]).judge()
    assert words in about_decision(result)[0] and "--value -1" in about_decision(result)[-1]
    assert holds(result.decision.runner_up.behind, 1 - second)


@pytest.mark.parametrize("limit", [{"budget": 0.25}, {"spend": 100}])
def test_a_limit_holds_back_the_plan_for_all(limit):
    decision = trial([0.5]).judge(policy=Policy(cost=0.1, **limit)).decision
    assert decision.shares == pytest.approx({"1": 0.25}) and decision.spent == 100 and holds(decision.gain, 0.1)


def test_costs_by_row_are_targeted_within_the_total_even_from_a_sample(monkeypatch):
    monkeypatch.setattr("pipcfr_cli.evaluation.judge.SAMPLE_ROWS", 500)
    study = trial([1]).with_columns(price=np.resize([0.1, 0.9], 4000), w=np.resize([1, 1, 3], 4000))
    decision = study.judge(by="x", roles={"weight": "w"}, policy=Policy(cost="price", spend=100)).decision
    assert decision.action == "target" and 85 < decision.spent <= 100 and holds(decision.gain, 0.9 / 4)


def test_targeting_by_noise_is_seldom_advised_where_the_effect_just_meets_the_cost():
    def action(seed):
        study = world(400, effect=lambda x: 1, seed=seed)
        return study.judge(study.means + np.outer(study.frame["x2"], [0, 1]), policy=Policy(cost=1)).decision.action

    assert [action(seed) for seed in range(30)].count("target") <= 2


def test_the_opening_says_when_it_rests_on_surrogacy():
    result = trial([0.5]).judge().model_copy(update={"surrogacy": Surrogacy(checked=False)})
    assert "passes through S" in about_decision(result)[0]


def test_hidden_confounders_are_raised_only_outside_trials(capsys):
    def raised(result):
        print_summary(result)
        return "hidden confounder" in capsys.readouterr().out

    assert raised(world().judge())
    assert not raised(trial([0.5]).judge()) and not raised(world().judge(roles={"propensity": 0.5}))


def test_predict_spends_a_total_by_a_column_of_costs(pipcfr, sample_data, sample_model):
    new = pl.read_csv(sample_data / "new.csv").with_columns(price=pl.col("orders_last_year") * 0.3 + 0.1)
    new.write_csv("new.csv")
    flags = ["--model", sample_model, "--cost", "coupon=price", "--spend", 200, "--json"]
    receipt, found = json.loads(pipcfr("predict", "new.csv", *flags).stdout), pl.read_csv("predictions.csv")
    assert receipt["spent"] == pytest.approx(new["price"].filter(found["recommended"] == "coupon").sum())
    assert 199 < receipt["spent"] <= 200 and "price" not in found.columns


def test_counted_rows_spend_for_all_their_people():
    cells = [(x, t, y, 400 if y == t * x else 100) for x in (0, 1) for t in (0, 1) for y in (0, 1)]
    frame, policy = pl.DataFrame(cells, ["x", "t", "y", "people"], orient="row"), Policy(cost=0.1, spend=55)
    model = pipcfr_cli.train(frame, {"X": ["x"], "T": "t", "Y": "y", "count": "people"}, policy=policy)
    assert model.summary.decision.spent == 55 and model.summary.decision.shares["1"] == pytest.approx(550 / 2000)
    new = pl.DataFrame({"x": [1, 1, 1, 0], "people": [400, 300, 250, 1]})
    assert pipcfr_cli.predict(new, model, policy=policy)["recommended"].to_list() == ["0", "1", "1", "0"]


def test_a_table_without_overlap_gives_no_advice_and_no_rules():
    x, noise = np.random.default_rng(0).normal(size=(2, 600))
    frame = pl.DataFrame({"x": np.where(x > 0, "east", "west"), "t": x > 0, "y": (x > 0) + noise})
    model = pipcfr_cli.train(frame, {"X": ["x"], "T": "t", "Y": "y"})
    assert model.summary.decision.gain is None and "cannot say what to do" in about_decision(model.summary)[0]
    with pytest.raises(InputError, match="gives no rules"):
        pipcfr_cli.rules(frame, model)


@pytest.mark.parametrize("cell", [None, "free", "inf"])
def test_a_bad_cost_is_named(sample_data, sample_model, cell):
    rows = pl.read_csv(sample_data / "test.csv").with_columns(price=pl.Series(["1", cell] + ["2"] * 998))
    for command in (pipcfr_cli.predict, pipcfr_cli.evaluate):
        with pytest.raises(InputError, match=r"row 2: column 'price' holds .* is no cost"):
            command(rows, sample_model, policy=Policy(cost="price"))
        with pytest.raises(InputError, match="--cost must be a number"):
            command(rows, sample_model, policy=Policy(cost="prize"))


def test_hillstrom_opens_with_the_mens_email(pipcfr, shared):
    folder = shared / "data/hillstrom"
    shown = pipcfr("train", folder / "hillstrom.parquet", "--schema", folder / "roles.yaml").stdout
    assert shown.startswith("Give 'Mens E-Mail' to everyone") and "confounder" not in shown
    assert pipcfr("inspect").stdout.splitlines()[0] == shown.splitlines()[0]
