"""Rules: the tree that is found, its honest gain, and SQL that gives the same arms."""

import json
import sqlite3
from datetime import date, timedelta

import duckdb
import numpy as np
import polars as pl
import pytest

import pipcfr_cli
from pipcfr_cli import InputError, Policy
from pipcfr_cli.encoding.columns import NumberColumn
from pipcfr_cli.evaluation.rules.columns import Binned, Source, roundest, roundest_day
from pipcfr_cli.evaluation.rules.tree import Evidence, assign, grow, grow_within, splits

ROWS = 1500
ARM = 'it\'s "on"; --'
LABELS = ["O'Neil", " o'neil ", "ÖST", "a\\b%", "東京", "plain", "NA", None]


def evidence(effect, seed=0, rows=3000):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 100, (5, rows))
    columns = [Binned.of(Source(NumberColumn(name="x", kind="number", values="many", gaps=False)), each) for each in x]
    bins = np.array([column.bins(each) for column, each in zip(columns, x, strict=True)])
    gains, uses = np.outer([0, 1], effect(x) + 2 * rng.normal(size=rows)), np.outer([0, 1], np.ones(rows))
    return columns, Evidence(bins, gains, uses, np.ones(rows), np.arange(rows)), effect(x)


def test_two_levels_find_what_neither_column_shows_alone():
    columns, rows, effect = evidence(lambda x: np.where((x[1] > 50) == (x[3] > 30), 1, -1))
    tree = grow(columns, rows, 2)
    assert len(splits(tree)) == 3 and np.mean(assign(tree, rows.bins) == (effect > 0)) > 0.96


def test_noise_seldom_earns_a_split():
    extra = [len(splits(grow(*evidence(lambda x: 0 * x[0], seed, 1000)[:2], 2))) for seed in range(20)]
    assert np.count_nonzero(extra) <= 2
    assert len(splits(grow(*evidence(lambda x: np.sign(x[0] - 40))[:2], 3))) == 1


def test_a_limit_is_kept_and_mostly_used():
    columns, rows, effect = evidence(lambda x: x[2] / 30)
    treated = assign(grow_within(columns, rows, 2, 0.2, 1), rows.bins)
    assert 0.16 < treated.mean() <= 0.2 and effect[treated == 1].mean() > 2.8


def test_a_tight_limit_narrows_the_group_that_gains():
    def share_that_gains(seed):
        columns, rows, effect = evidence(lambda x: np.where(x[1] > 50, 0.5, -0.1), seed)
        treated = assign(grow_within(columns, rows, 2, 0.1, 1), rows.bins) == 1
        return np.mean(effect[treated] > 0) if treated.any() else 0

    assert np.mean([share_that_gains(seed) for seed in range(6)]) > 0.95


def test_thresholds_are_round():
    ranges = [(37.2, 41.9), (0.123, 0.131), (-3, 2), (-27, -24), (3, 4), (0.29, 0.3), (1e6 + 1, 1e6 + 7)]
    assert [roundest(*ends) for ends in ranges] == [40, 0.13, 0, -25, 4, 0.3, 1e6 + 5]
    assert roundest_day(20, 40) == 31 and roundest_day(300, 400) == 365


def in_databases(sql, frame):
    names = ", ".join('"' + name.replace('"', '""') + '"' for name in frame.columns)
    lite = sqlite3.connect(":memory:")
    lite.execute(f"CREATE TABLE rows ({names})")
    cells = frame.with_columns(pl.col(pl.Date).cast(pl.String)).rows()
    lite.executemany(f"INSERT INTO rows VALUES ({', '.join('?' * frame.width)})", cells)
    duck = duckdb.connect().register("rows", frame.to_arrow())
    found = [[arm for (arm,) in each.execute(f"SELECT {sql} FROM rows").fetchall()] for each in (lite, duck)]
    lite.close()
    return found


CASES = {
    "labels": (LABELS, [1, 1, 1, 1, 0, 0, 1, 1], ["never seen", "O'NEIL", "PLAIN ", "", "öst"]),
    "empty goes low": ([1.5, 2.5, 7.0, 9.0, float("nan"), None], [1, 1, 0, 0, 1, 1], [-1e9, 5.0, 1e9]),
    "only empty": ([1.5, 2.5, 7.0, None], [0, 0, 0, 1], [100.0]),
    "single": (pl.Series([0.1, 0.5, 0.7, 0.9], dtype=pl.Float32), [0, 0, 1, 1], [0.6, 0.7, None]),
    "numbers as text": (["1.5", "10.5", "9.5", "200.5", "n/a"], [1, 0, 1, 0, 0], ["", None, "3"]),
    "dates": ([date(2023, 1, 1) + timedelta(50 * k) for k in range(6)] + [None], [0, 0, 0, 1, 1, 1, 0], []),
    "booleans": ([True, False, None], [1, 0, 1], []),
    "flags": ([1, 0], [0, 1], [None, 2]),
}


@pytest.mark.parametrize("case", CASES)
def test_databases_give_the_arms_that_the_rules_do(case):
    (values, helped, novel), name, rng = CASES[case], 'the "odd" name', np.random.default_rng(0)
    kinds, t = rng.integers(len(helped), size=600), rng.integers(2, size=600)
    column, helped = pl.Series(name, values).gather(kinds), np.array(helped)[kinds]
    frame = pl.DataFrame(
        {name: column, "t": np.array(["no", ARM])[t], "y": t * (4 * helped - 2) + rng.normal(size=600)}
    )
    model = pipcfr_cli.train(frame, {"X": [name], "T": "t", "Y": "y", "control": "no"})
    found = pipcfr_cli.rules(frame, model)
    assert found.assign(frame).to_list() == np.array(["no", ARM])[helped].tolist()
    new = pl.concat([column, pl.Series(name, novel, column.dtype)]).to_frame().with_row_index()
    assert in_databases(found.sql, new) == [found.assign(new).to_list()] * 2


def study(seed=0):
    rng = np.random.default_rng(seed)
    age, other, luck = rng.integers(20, 60, ROWS), rng.normal(size=ROWS), rng.normal(size=ROWS)
    return pl.DataFrame({"age": age, "other": other, "luck": luck, "t": rng.integers(2, size=ROWS)})


OLD = (pl.col("age") >= 40).cast(int)
TOOK, DOSE = pl.col("t") * (pl.col("other") > -0.5), pl.int_range(ROWS) % 3
LIFE = 5 + 3 * OLD * pl.col("t") + pl.col("luck")
QUESTIONS = {  # the columns, the roles, the cost, and the true gain
    "dose": ({"t": DOSE, "y": 2 * OLD * DOSE + pl.col("luck")}, {"dose": True}, 1, 1),
    "uptake": ({"took": TOOK, "y": 3 * OLD * TOOK + pl.col("luck")}, {"uptake": "took"}, 1, 0.54),
    "event": (
        {"y": pl.when(pl.int_range(ROWS) % 75 > 0).then(LIFE).otherwise(11), "e": 1},
        {"event": "e", "horizon": 10},
        1,
        1,
    ),
    "weights and clusters": (
        {"y": 3 * OLD * pl.col("t") + pl.col("luck"), "w": 1 + 2 * OLD, "c": pl.int_range(ROWS) // 5, "price": 1},
        {"weight": "w", "cluster": "c"},
        "price",
        1.5,
    ),
}


@pytest.mark.parametrize("question", QUESTIONS)
def test_every_question_gets_its_rule_and_its_gain(question):
    columns, roles, cost, gain = QUESTIONS[question]
    past, fresh = (study(seed).with_columns(**columns) for seed in (0, 1))
    model = pipcfr_cli.train(past, {"X": ["age", "other"], "T": "t", "Y": "y"} | roles, policy=Policy(cost=cost))
    found = pipcfr_cli.rules(fresh, model, depth=1, policy=Policy(cost=cost))
    assert '"age" < 40' in found.sql and model.summary.decision.action == "target"
    assert found.gain.estimate == pytest.approx(gain, abs=0.2) and found.all.lead.low > 0


def test_no_effect_gives_no_split_and_a_memorised_model_gains_nothing():
    frame = study().with_columns(y="luck")
    roles = {"X": ["age", "other"], "T": "t", "Y": "y"}
    found = pipcfr_cli.rules(frame, pipcfr_cli.train(frame, roles, method="x-learner"))
    assert not found.columns and found.sql.startswith("CASE") and found.gain.low <= 0 and found.model.gain.low <= 0
    assert in_databases(found.sql, frame) == [found.assign(frame).to_list()] * 2


def test_the_command_keeps_to_a_total_and_prints_bare_sql(pipcfr, sample_data, sample_model):
    words = ["rules", sample_data / "test.csv", "--model", sample_model, "--cost", 2, "--spend", 500]
    found = json.loads(pipcfr(*words, "--json").stdout)
    assert pipcfr(*words, "--sql").stdout == found["sql"] + "\n"
    query = f"SELECT 2 * count(*) FROM '{sample_data / 'test.csv'}' WHERE {found['sql']} = 'coupon'"
    assert 0 < duckdb.sql(query).fetchall()[0][0] == found["spent"] <= 500


def test_on_its_own_rows_the_model_is_judged_as_training_judged_it(sample_data, sample_model):
    decision = pipcfr_cli.load(sample_model).summary.decision
    found = pipcfr_cli.rules(sample_data / "train.csv", sample_model, depth=1)
    assert decision.targeting.estimate > 0.1
    assert found.model.gain.estimate - found.all.gain.estimate == pytest.approx(decision.targeting.estimate, rel=0.02)


def test_rules_need_outcomes_and_a_small_depth(sample_data, sample_model):
    with pytest.raises(InputError, match="needs T and Y"):
        pipcfr_cli.rules(sample_data / "new.csv", sample_model)
    with pytest.raises(InputError, match="--depth"):
        pipcfr_cli.rules(sample_data / "test.csv", sample_model, depth=9)


def test_hillstrom_sends_the_womens_email_to_those_who_bought_womens_goods(shared):
    frame = pl.read_parquet(shared / "data/hillstrom/hillstrom.parquet").filter(pl.col("segment") != "Mens E-Mail")
    x = ["recency", "history_segment", "history", "mens", "womens", "zip_code", "newbie", "channel"]
    model = pipcfr_cli.train(frame, {"X": x, "T": "segment", "Y": "visit", "control": "No E-Mail"})
    found = pipcfr_cli.rules(frame, model, policy=Policy(cost=0.04))
    assert ((found.assign(frame) == "Womens E-Mail") == (frame["womens"] == 1)).all()
