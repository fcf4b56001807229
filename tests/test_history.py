"""Effects on outcomes that have not arrived."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

from pipcfr_cli import InputError, explain_row, predict, train

ROLES = {"X": ["x"], "T": "t", "S": ["early", "idle"], "Y": "y"}


def customers(rows, treated=0.5, direct=0.0, seen=1.0, seed=0):
    """The effect through S is 2 + x."""
    rng = np.random.default_rng(seed)
    (x, luck, idle, noise), t = rng.normal(size=(4, rows)), rng.random(rows) < treated
    early = x + t * (1 + x / 2) + 0.5 * luck
    y = np.where(rng.random(rows) < seen, 2 * early - x + direct * t + noise, np.nan)
    return pl.DataFrame({"x": x, "t": t.astype(int), "early": early, "idle": idle + t, "y": y}).fill_nan(None)


EXPERIMENT, HISTORY = customers(900).drop("y"), customers(3000, treated=0, seed=1).drop("t")


def holds(interval, truth):
    return interval.low < truth < interval.high


def test_with_no_outcomes_the_effect_comes_through_s_and_the_assumption_is_stated(pipcfr):
    EXPERIMENT.write_csv("now.csv")
    HISTORY.write_csv("past.csv")
    pl.DataFrame({"x": [-1.0, 1.0]}).write_csv("new.csv")
    Path("roles.yaml").write_text(str(ROLES))
    assert "--history" in pipcfr("train", "now.csv", "--schema", "roles.yaml", status=2).stderr
    assert "3,000 rows" in pipcfr("validate", "now.csv", "--schema", "roles.yaml", "--history", "past.csv").stdout
    said = pipcfr("train", "now.csv", "--schema", "roles.yaml", "--history", "past.csv", "--scores", "s.csv").stdout
    assert all(words in said for words in ("passes through S", "would overturn it", "carried mainly by early"))
    assert predict("new.csv", "model.pipcfr")["ite"].to_list() == pytest.approx([1, 3], abs=0.25)


def test_the_interval_counts_the_error_of_the_history():
    long, short = (train(EXPERIMENT, ROLES, history=HISTORY[:rows]).summary for rows in (3000, 100))
    assert holds(long.arms["1"].ate, 2) and holds(short.arms["1"].ate, 2)
    assert short.arms["1"].ate.variance > 2 * long.arms["1"].ate.variance
    assert long.to_json()["surrogacy"] == {"checked": False} and long.history.explained == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("direct", [0, -1.5])
@pytest.mark.parametrize("source", ["experiment", "history"])
def test_an_effect_that_passes_s_by_is_found_and_allowed_for(source, direct):
    table, history = customers(900, direct=direct, seen=0.4), HISTORY
    if source == "history":
        table, history = EXPERIMENT, customers(900, direct=direct, seed=2)
    model = train(table, ROLES, history=history)
    summary = model.summary
    assert summary.history.gap_from == source and summary.surrogacy.gap.excludes_zero == bool(direct)
    assert holds(summary.surrogacy.gap, direct) and holds(summary.arms["1"].ate, 2 + direct)
    assert predict(pl.DataFrame({"x": [-1.0, 1.0]}), model)["ite"].to_list() == pytest.approx(
        [1 + direct, 3 + direct], abs=0.35
    )


def test_a_gap_that_differs_between_rows_is_followed():
    table = customers(900, seen=0.6).with_columns(y=pl.col("y") - 2 * pl.col("t") * pl.col("x"))
    found = predict(pl.DataFrame({"x": [-1.0, 1.0]}), train(table, ROLES, history=HISTORY))
    assert found["ite"].to_list() == pytest.approx([3, 1], abs=0.35)


def test_a_few_outcomes_count_where_they_contradict_the_index_and_each_arm_has_its_own_gap():
    table = customers(900, direct=-6).with_columns(third=pl.int_range(900) % 4 == 0)
    table = table.with_columns(
        t=pl.col("t") * (1 + pl.col("third")), y=pl.when(~pl.col("third") & (pl.int_range(900) < 20)).then("y")
    )
    summary = (model := train(table, ROLES, history=HISTORY)).summary
    assert "passes through S" in str(explain_row(table, model, 1))
    assert table["y"].count() < 20 and holds(summary.arms["1"].ate, -4)
    assert summary.arms["2"].gap is None and holds(summary.arms["2"].ate, 2)


def test_outcomes_of_one_kind_of_row_do_not_vouch_for_the_rest():
    table = customers(900).with_columns(y=pl.when(pl.col("x") < -1).then("y"))
    summary = train(table, ROLES, history=HISTORY).summary
    assert any("no outcome yet" in warning for warning in summary.warnings) and summary.arms["1"].ate.low < 0.5


def test_empty_cells_in_s_do_not_shrink_the_effect_and_another_unit_is_noticed():
    table = EXPERIMENT.with_columns(early=pl.when(pl.int_range(900) % 2 == 0).then("early"))
    summary = train(table, ROLES, history=HISTORY).summary
    assert holds(summary.arms["1"].ate, 2) and not summary.warnings
    doubled = train(EXPERIMENT, ROLES, history=HISTORY.with_columns(early=2 * pl.col("early"))).summary
    assert any("spread of 'early'" in warning for warning in doubled.warnings)


def test_a_column_that_the_history_cannot_speak_for_widens_the_interval():
    table, history = EXPERIMENT.with_columns(idle=pl.col("t") * pl.col("idle").abs()), HISTORY.with_columns(idle=0.0)
    summary = train(table, ROLES, history=history).summary
    assert "most of all on 'idle'" in summary.warnings[0] and summary.arms["1"].ate.variance > 0.5


@pytest.mark.parametrize(
    ("history", "roles", "message"),
    [
        (HISTORY.rename({"early": "earlier"}), {}, "no column 'early'. Did you mean 'earlier'"),
        (HISTORY.drop("y"), {}, "A history needs Y"),
        (HISTORY.with_columns(early=pl.lit("high")), {}, "'early' holds 'high', which is not a number"),
        (HISTORY.with_columns(early=100 * pl.col("early")), {}, "early is far outside.*same unit"),
        (HISTORY.with_columns(t=pl.lit("mail")), {}, "holds 'mail', and the experiment's arms"),
        (HISTORY[:20], {}, "too little to learn"),
        (HISTORY, {"S": []}, "needs columns under S"),
        (HISTORY, {"dose": True}, "--history cannot be used with `dose`"),
    ],
)
def test_a_history_that_does_not_match_is_refused(history, roles, message):
    with pytest.raises(InputError, match=message):
        train(EXPERIMENT, ROLES | roles, history=history)


def test_a_checkpoint_knows_its_history(tmp_path):
    def interrupt(stage, done, total):
        if stage == "Evaluating":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(EXPERIMENT[:200], ROLES, tmp_path / "model", history=HISTORY[:300], progress=interrupt)
    with pytest.raises(InputError, match="other data"):
        train(EXPERIMENT[:200], ROLES, tmp_path / "model", history=HISTORY[1:301], resume=True)
    assert train(EXPERIMENT[:200], ROLES, tmp_path / "model", history=HISTORY[:300], resume=True).summary.history
