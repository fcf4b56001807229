"""scikit-learn, pandas and notebooks."""

import html
import pickle

import numpy as np
import polars as pl
import pytest

import pipcfr_cli
from pipcfr_cli import InputError, explain, load, predict

pd, sklearn = pytest.importorskip("pandas"), pytest.importorskip("sklearn")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RANDOM = np.random.default_rng(0)
X, T, LUCK = RANDOM.normal(size=(400, 2)), RANDOM.integers(2, size=400), RANDOM.normal(size=400) / 3
EFFECT = 1 + 2 * X[:, 1]
Y = X[:, 0] + T * EFFECT + LUCK


@pytest.fixture(scope="module")
def fitted():
    return pipcfr_cli.Estimator(seed=1).fit(X, Y, treatment=T, post=LUCK)


def test_the_estimator_learns_effects_and_clones_and_pickles(fitted):
    assert fitted.predict(X) == pytest.approx(EFFECT, abs=0.3) and fitted.model_.card.study.roles.S == ["post"]
    assert pickle.loads(pickle.dumps(fitted)).predict(X.tolist()).tolist() == fitted.predict(X).tolist()
    fresh = sklearn.clone(fitted)
    assert fresh.get_params() == fitted.get_params()
    with pytest.raises(sklearn.exceptions.NotFittedError):
        fresh.predict(X)


def test_the_estimator_works_in_a_pipeline_with_or_without_routing():
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    pipeline = make_pipeline(StandardScaler(), pipcfr_cli.Estimator())
    named = pipeline.fit(X, Y, estimator__treatment=T).predict(X)
    with sklearn.config_context(enable_metadata_routing=True):
        routed = sklearn.clone(pipeline).fit(X, Y, treatment=T).predict(X)
    assert named.tolist() == routed.tolist() == pytest.approx(EFFECT, abs=0.4)


def test_frames_keep_their_names_and_each_arm_gets_a_column():
    arms = np.where(T, RANDOM.choice(["call", "mail"], 400), "none")
    frame = pd.DataFrame({"y": X[:, 0], "b": X[:, 1], "town": ["Oslo", None] * 200}, index=RANDOM.permutation(400))
    estimator = pipcfr_cli.Estimator(control="none").fit(frame, pd.Series(Y, frame.index), treatment=pl.Series(arms))
    assert estimator.arms_ == ["none", "call", "mail"] and estimator.feature_names_in_.tolist() == ["y", "b", "town"]
    effects = estimator.predict(frame)
    assert effects == pytest.approx(np.column_stack([EFFECT, EFFECT]), abs=0.8)
    assert estimator.predict(pl.from_pandas(frame[["town", "b", "y"]])).tolist() == effects.tolist()
    assert estimator.predict(frame.to_numpy()).tolist() == effects.tolist()


def test_bad_calls_are_explained(fitted):
    with pytest.raises(InputError, match="treatment="):
        sklearn.clone(fitted).fit(X, Y)
    with pytest.raises(InputError, match="same number of rows"):
        sklearn.clone(fitted).fit(X, Y, treatment=T[1:])
    with pytest.raises(InputError, match="same index in different orders"):
        sklearn.clone(fitted).fit(pd.DataFrame(X), pd.Series(Y)[::-1], treatment=T)
    with pytest.raises(InputError, match="had 2 in fit"):
        fitted.predict(X[:, :1])


def test_results_line_up_with_a_pandas_index(sample_data, sample_model):
    expected = dict(predict(sample_data / "new.csv", sample_model)["customer", "ite"].iter_rows())
    frame = pd.read_csv(sample_data / "new.csv").sample(300, random_state=0)
    frame["ite"] = predict(frame, sample_model)["ite"]
    assert frame["ite"].tolist() == pytest.approx(frame["customer"].map(expected).tolist(), abs=1e-3)
    by_id = frame.drop(columns="ite").set_index("customer")
    assert by_id.join(predict(by_id, sample_model))["ite"].tolist() == frame["ite"].tolist()
    assert explain(by_id, sample_model).index.equals(by_id.index)


def test_a_model_and_its_summary_show_themselves_with_text_as_text(sample_model):
    model = load(sample_model)
    model.summary.warnings.append('"><script>alert(1)</script>')
    for shown in (model._repr_html_(), model.summary._repr_html_()):
        assert "Average effect" in shown and "alert(1)" in shown and "<script" not in html.unescape(shown)
    assert "'coupon'" in repr(model.summary) and len(repr(model.summary)) < 200
