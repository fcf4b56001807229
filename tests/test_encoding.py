import calendar
import datetime as dt

import numpy as np
import polars as pl
import pytest

from pipcfr_cli.core.errors import InputError
from pipcfr_cli.core.roles import load_roles
from pipcfr_cli.encoding import Outline, census, encode_rows, examine, profile, resurvey, survey
from pipcfr_cli.encoding.rows import CLUSTERS, Encoded
from pipcfr_cli.tables import open_table, table, threads

ROWS = 600
X = ["age", "region", "member", "joined", "zip", "rate", "children"]


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "age": np.where(rng.random(ROWS) < 0.1, np.nan, rng.normal(40, 10, ROWS)),
            "region": rng.choice(["North", "South", "East"], ROWS),
            "member": rng.random(ROWS) < 0.3,
            "joined": [dt.date(2020, 1, 1) + dt.timedelta(int(day)) for day in rng.integers(0, 999, ROWS)],
            "zip": rng.choice([1.0, 2.0, 30.0], ROWS),
            "rate": rng.random(ROWS).astype(np.float32),
            "children": rng.integers(0, 4, ROWS),
            "visits": rng.poisson(3, ROWS),
            "store": rng.integers(0, 40, ROWS),
            "t": rng.integers(0, 2, ROWS),
            "y": rng.normal(5, 2, ROWS),
        }
    )


def roles(**changes):
    return load_roles({"X": X, "T": "t", "S": ["visits"], "Y": "y", "categorical": ["zip"]} | changes)


def studied(source, **changes):
    return survey(open_table(source), roles(**changes))


def encoded(source, study, **options):
    batches = list(encode_rows(open_table(source), study, **options))
    return Encoded(**{name: np.concatenate([getattr(batch, name) for batch in batches]) for name in vars(batches[0])})


def scored(study, source):
    (batch,) = open_table(source, study.x.sources).batches(study.x.sources)
    return study.x.encode(batch)


def alone(frame, values):
    """The study of one X column, and its encoding."""
    source = frame.with_columns(a=pl.Series(values))
    study = studied(source, X=["a"], categorical=[])
    return study, scored(study, source).values


def test_columns_become_the_expected_features(frame):
    study = studied(frame)
    x = dict(zip((feature.name for feature in study.x.features), encoded(frame, study).x.T, strict=True))
    assert list(x) == [
        *("age", "age is empty", "children", "joined"),
        *(f"joined is a {day}" for day in calendar.day_name),
        *(f"joined is in {month}" for month in calendar.month_name[1:]),
        *("member = 1", "rate"),
        *("region = East", "region = North", "region = South", "zip = 1", "zip = 2", "zip = 30"),
    ]
    age = frame["age"].to_numpy()
    np.testing.assert_allclose(x["age"], np.nan_to_num((age - np.nanmean(age)) / np.nanstd(age)), atol=1e-5)
    np.testing.assert_array_equal(x["age is empty"], np.isnan(age))
    np.testing.assert_array_equal(x["member = 1"], frame["member"])
    np.testing.assert_array_equal(x["region = North"], frame["region"] == "North")
    np.testing.assert_array_equal(x["joined is a Sunday"], frame["joined"].dt.weekday() == 7)
    np.testing.assert_array_equal(x["joined is in March"], frame["joined"].dt.month() == 3)
    for column in study.x.columns[1:3]:
        assert column.describe(float(x[column.name][0])) == str(frame[column.name][0])


def moments(days):
    return pl.Series(np.datetime64("2021-01-04", "ms") + (86_400_000 * days).astype(int))


@pytest.mark.parametrize(
    ("days", "parts"),
    [
        (np.arange(ROWS) % 365, ["weekday"]),
        (np.arange(ROWS) % 10, []),
        (np.arange(ROWS) % 52 * 7, []),
        (np.arange(ROWS) % 4 * 200, []),
        (np.arange(ROWS) % 150 * 7, ["month"]),
        (np.arange(ROWS) / ROWS, ["clock"]),
        (np.arange(ROWS) * 1.87, ["weekday", "month", "clock"]),
    ],
)
def test_a_date_has_as_much_calendar_as_the_rows_show(frame, days, parts):
    study, x = alone(frame, moments(days).scatter(0, None))
    assert [part.kind for part in study.x.columns[0].derived] == parts
    assert np.corrcoef(x[1:, 0], days[1:])[0, 1] > 0.999 and not x[0, 2:].any()
    assert {feature.source for feature in study.x.features} == {"a"}
    waves = [at for at, feature in enumerate(study.x.features) if "time of day" in feature.name]
    evening = np.cos(2 * np.pi * (days[1:] - 0.8))
    assert not waves or np.linalg.lstsq(x[1:, waves], evening - evening.mean())[1] < 0.01


@pytest.mark.parametrize("form", [moments, lambda days: 1.6e9 + 86_400 * days], ids=["timestamps", "seconds"])
def test_the_gap_between_two_close_moments_survives_half_precision(frame, form):
    rng = np.random.default_rng(0)
    start, wait = rng.uniform(0, 1500, ROWS), rng.uniform(0.5, 1.5, ROWS) / 24
    source = frame.with_columns(sent=form(start), seen=form(start + wait), other=form(rng.permutation(start)))
    study = studied(source, X=["sent", "seen", "other"], categorical=[])
    (gap,) = [at for at, feature in enumerate(study.x.features) if " less " in feature.name]
    assert study.x.features[gap].name == "seen less sent"
    assert np.corrcoef(encoded(source, study).x[:, gap].astype(np.float16), wait)[0, 1] > 0.999


def test_an_amount_that_is_mostly_zero_is_not_close_to_a_small_count(frame):
    source = frame.with_columns(bill=pl.when(pl.col("rate") > 0.8).then(pl.col("rate") * 9000).otherwise(0))
    assert studied(source, X=["bill", "children"], categorical=[]).x.width == 2


def test_a_year_of_two_digits_is_read_as_training_wrote_it(frame):
    study, x = alone(frame, [f"18/12/{1930 + row % 75}" for row in range(ROWS)])
    matrix = scored(study, pl.DataFrame({"a": ["18/12/50", "18/12/03"]}))
    assert matrix.values.tolist() == x[[20, 73]].tolist() and not matrix.caution.any()


def test_labels_that_differ_only_in_a_last_zero_are_never_merged(frame):
    versions = frame.with_columns(v=pl.Series(["1.0", "1.1", "1.10"] * (ROWS // 3)))
    for given in ({"T": "v", "control": "1.0"}, {"X": ["v"], "categorical": ["v"]}):
        with pytest.raises(InputError, match=r"'1\.1', '1\.10', which may be one label or two"):
            studied(versions, **given)
    assert studied(versions.with_columns(v="v" + pl.col("v")), T="v", control="v1.0").arms == ["v1.0", "v1.1", "v1.10"]


@pytest.mark.parametrize("trained", [("N", "Y"), ("f", "t"), (False, True), ("no", "yes")])
@pytest.mark.parametrize("new", [("N", "Y"), ("F", "T"), (False, True), (0, 1)])
def test_every_spelling_of_no_and_yes_scores_alike(frame, trained, new):
    def spelt(words):
        return frame.with_columns(pl.col("member", "t").cast(int).replace_strict(dict(enumerate(words))))

    study = studied(spelt(trained), X=["member"], categorical=[])
    rows = encoded(spelt(new), resurvey(open_table(spelt(new)), study))
    assert (rows.x[:, 0] == frame["member"].to_numpy()).all() and (rows.arm == frame["t"].to_numpy()).all()


def test_a_label_with_under_five_rows_shares_a_slot_with_unseen_ones(frame):
    study, x = alone(frame, ["Ann"] * 4 + ["b"] * 5 + ["c"] * (ROWS - 9))
    assert [feature.name for feature in study.x.features] == ["a = b", "a = c", "a is a rare label"]
    matrix = scored(study, pl.DataFrame({"a": ["Ann", "Zed", "b"]}))
    assert matrix.values.tolist() == x[[0, 0, 4]].tolist() == [[0, 0, 1], [0, 0, 1], [1, 0, 0]]
    assert [study.x.cautions[caution] for caution in matrix.caution] == [
        *["a has a label that was rare or not seen in training"] * 2,
        "",
    ]


def test_a_saved_study_scores_columns_in_any_order_and_ignores_extra_ones(frame):
    study = studied(frame)
    saved = Outline.model_validate_json(study.outline().model_dump_json())
    other = frame.select(pl.lit("x").alias("extra"), *reversed(X))
    np.testing.assert_array_equal(scored(saved, other).values, encoded(frame, study).x)
    assert studied(frame.select(reversed(frame.columns)), X=X[::-1]).model_dump() == study.model_dump()
    with pytest.raises(InputError, match=r"no column 'region'\. Did you mean 'regoin'"):
        scored(saved, frame.rename({"region": "regoin"}))


def test_csv_and_parquet_train_and_score_alike(frame, tmp_path):
    parquet, csv = tmp_path / "data.parquet", tmp_path / "data.csv"
    frame.write_parquet(parquet)
    frame.with_columns(
        pl.col("zip").cast(int),
        pl.col("region").str.to_uppercase() + " ",
        pl.col("member").replace_strict({True: "Yes", False: "no"}),
    ).write_csv(csv, separator=";", decimal_comma=True, date_format="%d/%m/%Y")
    expected = scored(studied(parquet), parquet).values
    for trained, new in ((parquet, csv), (csv, parquet), (csv, csv)):
        matrix = scored(studied(trained), new)
        np.testing.assert_allclose(matrix.values, expected, atol=1e-5)
        assert not matrix.caution.any()


def test_nothing_depends_on_batches_threads_or_shares(frame, tmp_path, monkeypatch):
    monkeypatch.setattr(profile, "SAMPLE_ROWS", (100, 100))
    source = frame.with_columns(t=pl.when(pl.int_range(ROWS) >= 250).then("t"))
    study = studied(source, cluster="store")
    expected = encoded(source, study)
    monkeypatch.setattr(table, "BATCH_ROWS", 97)
    monkeypatch.setattr(threads, "_workers", lambda: 3)
    again = studied(source, cluster="store")
    assert (again.x.model_dump(), again.fingerprint) == (study.x.model_dump(), study.fingerprint)
    source.write_parquet(tmp_path / "data.parquet", row_group_size=130)
    source.write_csv(tmp_path / "data.csv")
    for path in tmp_path.iterdir():
        shares = [encoded(path, again, rank=rank, size=3) for rank in range(3)]
        assert [len(share.y) for share in shares] == [0, 150, 200]
        for name, values in vars(expected).items():
            np.testing.assert_allclose(np.concatenate([getattr(share, name) for share in shares]), values, atol=1e-6)


@pytest.mark.parametrize("column", ["age", "rate", "region", "visits", "t", "y", "store"])
def test_the_fingerprint_sees_one_changed_cell(frame, column):
    changed = frame.clone()
    changed[5, column] = frame.filter(pl.col(column) != frame[5, column])[0, column]
    assert studied(changed, cluster="store").fingerprint != studied(frame, cluster="store").fingerprint


def test_the_training_rows_are_recognised_in_any_order(frame):
    study = studied(frame)
    backwards = resurvey(open_table(frame.reverse().drop("visits")), study)
    assert backwards.content == study.content != resurvey(open_table(frame[1:]), study).content
    assert studied(frame.reverse()).fingerprint != study.fingerprint


def test_odd_values_at_scoring_are_finite_and_counted(frame):
    study = studied(frame)
    new = frame[:6].with_columns(
        rate=pl.Series([0.5, np.inf, -1e300, None, 0.5, 0.5]), region=pl.Series(["North"] * 3 + ["West", "Mars", None])
    )
    matrix = scored(study, new)
    assert np.isfinite(matrix.values.astype(np.float16)).all()
    far, unseen = "rate is far outside its training range", "region has a label not seen in training"
    gaps = [f"{name} is empty, as it never was in training" for name in ("rate", "region")]
    assert [study.x.cautions[caution] for caution in matrix.caution] == ["", far, far, gaps[0], unseen, gaps[1]]
    counts = {caution: count for caution, count in zip(study.x.cautions, matrix.counts, strict=True) if count}
    assert counts == {far: 2, unseen: 2, gaps[0]: 1, gaps[1]: 1}


@pytest.mark.parametrize("wild", [1e9, -1e308, np.inf])
def test_a_gross_outlier_does_not_flatten_the_rest(frame, wild):
    _, x = alone(frame, np.append(np.random.default_rng(0).normal(size=ROWS - 1), wild))
    assert x[:-1].std() > 0.5
    assert abs(x).max() < 30


def test_mostly_zero_amounts_and_huge_offsets_keep_their_detail(frame):
    for values in (np.append(np.zeros(ROWS - 4), [1, 2, 3, 4]), 1.7e15 + np.arange(ROWS), 1e-30 * np.arange(ROWS)):
        assert np.corrcoef(alone(frame, values)[1][:, 0], values)[0, 1] > 0.9999


def test_constant_empty_and_id_columns_take_no_width(frame):
    for values in ([3.5] * ROWS, ["a"] * ROWS, [None] * ROWS, [np.nan] * ROWS, [f"C{row}" for row in range(ROWS)]):
        study, x = alone(frame, values)
        assert x.shape == (ROWS, 0)
        assert "Not used" in study.warnings[0]
        assert "C17" not in study.outline().model_dump_json()


def test_thousands_of_labels_have_a_bounded_width_and_rare_ones_are_not_unseen(frame, monkeypatch):
    long = pl.concat([frame] * 40)
    source = long.with_columns(a=pl.format("shop {}", pl.int_range(len(long)) % 3000))
    study = studied(source, X=["a"])
    matrix = scored(study, pl.DataFrame({"a": ["shop 0", "shop 999", "shop 3000"]}))
    assert (study.x.width, (matrix.caution > 0).tolist()) == (101, [False, False, True])
    monkeypatch.setattr(profile, "MAX_LABELS", 2999)
    with pytest.raises(InputError, match="over 2,999 different labels"):
        studied(source, X=["a"])


@pytest.mark.parametrize("row", [0, ROWS - 1])
def test_a_stray_word_never_turns_numbers_into_labels(frame, tmp_path, row):
    source = frame.with_columns(pl.col("children").cast(str))
    source[row, "children"] = "many"
    source.write_csv(tmp_path / "data.csv")
    with pytest.raises(InputError, match=f"line {row + 2}: column 'children' holds 'many'.*categorical"):
        studied(tmp_path / "data.csv")
    assert studied(tmp_path / "data.csv", categorical=["children"]).x.columns[1].labels == ["0", "1", "2", "3"]


def test_a_long_run_of_one_word_does_not_hide_the_numbers_after_it(frame):
    with pytest.raises(InputError, match="row 1: column 'a' holds 'unknown'"):
        alone(frame, ["unknown"] * 550 + [str(age) for age in range(50)])


def test_rows_that_share_an_id_are_a_cluster(frame, monkeypatch):
    monkeypatch.setattr(census, "SAMPLED_IDS", 100)
    monkeypatch.setattr(table, "BATCH_ROWS", 70)
    source = frame.with_columns(row=pl.int_range(ROWS), person=pl.int_range(ROWS) % 300)
    study = studied(source, id="person")
    codes = encoded(source, study).cluster
    assert study.clusters == 300 and (codes[:300] == codes[300:]).all() and "'person' repeats" in study.warnings[0]
    assert studied(source, id="person", cluster="store").clusters == 40
    gaps = source.with_columns(row=pl.when(pl.col("member")).then(pl.lit("NA")).otherwise(pl.col("row").cast(str)))
    assert studied(source, id="row").clusters is None and studied(gaps, id="row").clusters is None
    assert resurvey(open_table(source.with_columns(row="person")), studied(source, id="row")).clusters == 300


def test_a_row_of_totals_is_never_taken_as_data(frame, tmp_path):
    path, text = tmp_path / "data.csv", frame.select("region", "children", "t", "y").write_csv()
    given = {"X": ["region", "children"], "S": [], "categorical": []}
    for totals in ("Total,900,300,3000", ",900,300,3000"):
        path.write_text(text + totals)
        with pytest.raises(InputError, match=f"line {ROWS + 2}.*row of totals"):
            studied(path, **given)
    path.write_text(text + "Total,900,,3000")
    study = studied(path, **given)
    assert (study.rows, study.missing_treatment) == (ROWS, 1)
    with pytest.raises(InputError, match=f"line {ROWS + 2} is a row of totals"):
        scored(study, path)


def test_empty_treatments_and_outcomes_are_counted_and_never_read_as_zero(frame):
    row = pl.int_range(ROWS)
    source = frame.with_columns(t=pl.when(row >= 10).then("t").otherwise(np.nan), y=pl.when(row >= 50).then("y"))
    study = studied(source)
    rows = encoded(source, study)
    assert (study.arms, study.rows, study.missing_treatment, sum(study.arm_missing)) == (["0", "1"], ROWS - 10, 10, 40)
    assert study.outcome.mean == pytest.approx(frame["y"][50:].mean())
    assert rows.position[rows.observed].tolist() == list(range(50, ROWS))
    assert rows.y[rows.observed].std() == pytest.approx(1)


@pytest.mark.parametrize(
    ("labels", "control", "arms"),
    [
        (["mail B", "control", "mail A"], None, ["control", "mail A", "mail B"]),
        ([True, False], None, ["false", "true"]),
        (["Y", "N"], None, ["N", "Y"]),
        (["None", "pill"], None, ["None", "pill"]),
        ([10.0, 2.0, 1.0], "2", ["2", "1", "10"]),
        (["mail", "no mail", "mail", " Mail"], "No Mail", ["no mail", "mail"]),
    ],
)
def test_arms_keep_their_names_with_the_control_first(frame, labels, control, arms):
    assert studied(frame.with_columns(t=pl.Series(labels * (ROWS // len(labels)))), control=control).arms == arms


@pytest.mark.parametrize(
    ("values", "kind", "low", "high"),
    [
        (["yes", "No"], "binary", 0, 1),
        ([-3, 7], "binary", -3, 7),
        ([0, 0, 1e-9, 5e-9], "nonnegative", 0, None),
        ([1, 2, 3], "continuous", None, None),
        ([-1, 0, 0, 3], "continuous", None, None),
    ],
)
def test_the_kind_of_outcome(frame, monkeypatch, values, kind, low, high):
    monkeypatch.setattr(table, "BATCH_ROWS", 50)
    source = frame.with_columns(y=pl.Series(np.repeat(values, ROWS // len(values))))
    outcome = studied(source).outcome
    assert (outcome.kind, outcome.low, outcome.high) == (kind, low, high)


@pytest.mark.parametrize("change", [pl.col("y") * 1e6, pl.col("y") * 1e-6, pl.col("y") + 1e9])
def test_the_outcome_is_encoded_alike_in_any_unit(frame, change):
    other = frame.with_columns(change)
    np.testing.assert_allclose(encoded(other, studied(other)).y, encoded(frame, studied(frame)).y, atol=1e-6)


@pytest.mark.parametrize(
    ("change", "given", "message"),
    [
        ({"t": "rate"}, {}, "add `dose: true`"),
        ({"t": 1}, {}, "only one value, '1'"),
        ({"t": None}, {}, "has no values"),
        ({"t": "region"}, {}, "control: LABEL"),
        ({"t": "region"}, {"control": "Nrth"}, "Did you mean 'North'"),
        ({"y": 2.5}, {}, "same in every row"),
        ({"y": "region"}, {}, "row 1: column 'y'.*recode it as 1 and 0"),
        ({"y": "joined"}, {}, "not a number"),
        ({"y": pl.col("y") / 0}, {}, "too large"),
        ({"y": pl.when(pl.int_range(ROWS) < 9).then("y")}, {}, "too few rows"),
        ({"y": pl.when(pl.col("t") == 0).then("y")}, {}, "arm '1' of 't' has too few rows with an outcome"),
        ({"w": -1}, {"weight": "w"}, "is no weight"),
        ({"w": "t"}, {"weight": "w"}, "arm '0'.*a weight above 0"),
        ({"p": 1}, {"propensity": "p"}, "is no propensity"),
        ({}, {"propensity": 1.5}, "below 1"),
        ({}, {"propensity": {0: 0.5, 1: 0.6}}, "add up to 1"),
        ({"t": "children"}, {"propensity": 0.5}, "one for each arm"),
        ({}, {"cluster": "region"}, "3 clusters"),
    ],
)
def test_what_cannot_be_learned_from_is_explained(frame, change, given, message):
    with pytest.raises(InputError, match=message):
        studied(frame.with_columns(**change), **given)


def test_every_problem_is_reported_at_once(frame):
    source = frame.with_columns(pl.col("rate", "age").cast(str), t="region")
    source[3, "rate"], source[7, "age"] = "high", "old"
    findings = examine(open_table(source), roles(X=[*X, "visits"], weight="wieght"))
    wanted = ["'wieght'", "both X and S", "'old'", "'high'", "control: LABEL"]
    assert [sum(words in problem for problem in findings.problems) for words in wanted] == [1] * 5
    assert (findings.rows, findings.study) == (ROWS, None)


def test_known_chances_and_weights_are_used_as_given(frame):
    source = frame.with_columns(p=0.25 + pl.col("rate") / 2, w=pl.col("children") * 10)
    rows = encoded(source, studied(source, propensity="p", weight="w"))
    np.testing.assert_allclose(rows.propensity, np.column_stack([1 - source["p"], source["p"]]), atol=1e-6)
    np.testing.assert_allclose(rows.weight, source["w"] / source["w"].mean(), atol=1e-6)
    source = frame.with_columns(t="region")
    study = studied(source, control="South", propensity={"east": 0.3, "North": 0.36})
    np.testing.assert_allclose(encoded(source, study).propensity[0], [0.34, 0.3, 0.36])
    assert not study.warnings
    assert "stated chance of 10.0%" in studied(frame, propensity=0.1).warnings[0]
    assert encoded(frame, studied(frame)).propensity.shape == (ROWS, 0)


@pytest.mark.parametrize(("count", "counted"), [(40, 1 << 17), (9000, 1 << 17), (9000, 8500)])
def test_rows_of_a_cluster_share_a_dense_code(frame, monkeypatch, count, counted):
    monkeypatch.setattr(census, "COUNTED_CLUSTERS", counted)
    source = pl.concat([frame] * 30).with_columns(store=pl.int_range(30 * ROWS) % count)
    study = studied(source, cluster="store")
    codes = encoded(source, study).cluster
    assert study.clusters == min(count, counted)
    np.testing.assert_array_equal(codes[count:], codes[:-count])
    assert np.unique(codes).tolist() == list(range(min(count, CLUSTERS)))


def test_a_new_table_is_encoded_in_the_terms_of_the_saved_study(frame):
    trained = studied(frame, cluster="store", propensity=0.5)
    saved, expected = Outline.model_validate_json(trained.outline().model_dump_json()), encoded(frame, trained)
    new = frame[:300].drop("store").with_columns(pl.col("t").cast(bool))
    study = resurvey(open_table(new), saved)
    rows = encoded(new, study, extra=lambda batch: batch.numbers(["children"]).T, extra_columns=["children"])
    for name in ("x", "y", "arm", "propensity"):
        np.testing.assert_array_equal(getattr(rows, name), getattr(expected, name)[:300])
    np.testing.assert_array_equal(rows.subgroups[:, 0], new["children"])
    assert (study.s.width, study.clusters) == (0, None)
    assert "lacks 'store'" in study.warnings[0]
    assert resurvey(open_table(new.with_columns(y=pl.when("member").then("y"))), saved).s.width == 1
    renamed = frame.with_columns(pl.col("region").replace("East", "Orient"))
    count = (frame["region"] == "East").sum()
    assert f"not seen in training in {count} rows" in resurvey(open_table(renamed), saved).warnings[0]
    assert not resurvey(open_table(frame.with_columns(t=pl.col("rate") < 0.1)), saved).propensities
    with pytest.raises(InputError, match="the model's are '0', '1'"):
        resurvey(open_table(frame.with_columns(t="children")), saved)
