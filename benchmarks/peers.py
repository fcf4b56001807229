"""The estimators that a user would pick today, each in its usual set-up. Only the surrogate indexes use S.

As a script, for speed.py, it runs one peer as its user would (read, fit, score and write) and prints one JSON object.
"""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl
from econml.dml import CausalForestDML, LinearDML, NonParamDML
from econml.dr import DRLearner
from econml.metalearners import SLearner, TLearner, XLearner
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from studies.questions import DOSES, HORIZON, ROWS, Question
from studies.study import X_COLUMNS, Study, rmse

THREADS = int(os.environ.get("OMP_NUM_THREADS", os.cpu_count()))
BOOSTING = {"n_estimators": 200, "learning_rate": 0.05, "num_leaves": 15, "n_jobs": THREADS, "verbose": -1}
SMOOTH = BOOSTING | {"n_estimators": 100, "num_leaves": 6, "min_child_samples": 50}
GRF = f"num.trees=1000, num.threads={THREADS}, seed=1"
FORESTS = {  # grf's, for each question
    "discount": f"causal_forest(x, y, t, {GRF})",
    "offer": f"instrumental_forest(x, y, took, t, {GRF})",
    "churn": f"causal_survival_forest(x, round(y, 1), t, left, horizon={HORIZON}, {GRF})",
}

Effect = Callable[[np.ndarray], np.ndarray]


def outcome() -> LGBMRegressor:
    return LGBMRegressor(**BOOSTING)


def final() -> LGBMRegressor:
    return LGBMRegressor(**SMOOTH)


def propensity() -> LGBMClassifier:
    return LGBMClassifier(**SMOOTH)


def constant(x: np.ndarray, t: np.ndarray, y: np.ndarray) -> Effect:
    parts = {"model_y": final(), "model_t": propensity()}
    average = LinearDML(**parts, discrete_treatment=True, cv=5, random_state=0).fit(y, t, W=x).ate()
    return lambda new: np.full(len(new), average)


def ridge() -> Pipeline:
    return make_pipeline(StandardScaler(), RidgeCV(np.logspace(-2, 5, 15)))


def ridge_t(x: np.ndarray, t: np.ndarray, y: np.ndarray) -> Effect:
    return TLearner(models=ridge()).fit(y, t, X=x).effect


def s_boosted(x: np.ndarray, t: np.ndarray, y: np.ndarray) -> Effect:
    return SLearner(overall_model=outcome()).fit(y, t, X=x).effect


def x_boosted(x: np.ndarray, t: np.ndarray, y: np.ndarray) -> Effect:
    return XLearner(models=outcome(), cate_models=final(), propensity_model=propensity()).fit(y, t, X=x).effect


def r_boosted(x: np.ndarray, t: np.ndarray, y: np.ndarray) -> Effect:
    parts = {"model_y": outcome(), "model_t": propensity(), "model_final": final()}
    return NonParamDML(**parts, discrete_treatment=True, cv=5, random_state=0).fit(y, t, X=x).effect


def dr_boosted(x: np.ndarray, t: np.ndarray, y: np.ndarray) -> Effect:
    parts = {"model_regression": outcome(), "model_propensity": propensity(), "model_final": final()}
    return DRLearner(**parts, min_propensity=0.05, cv=5, random_state=0).fit(y, t, X=x).effect


def causal_forest(x: np.ndarray, t: np.ndarray, y: np.ndarray, trees: int = 500) -> Effect:
    parts = {"model_y": outcome(), "model_t": propensity(), "n_estimators": trees, "n_jobs": THREADS}
    return CausalForestDML(**parts, discrete_treatment=True, cv=5, random_state=0).fit(y, t, X=x).effect


def bayesian_forest(x: np.ndarray, t: np.ndarray, y: np.ndarray) -> Effect:
    from stochtree import BCFModel

    score = propensity().fit(x, t)
    model = BCFModel()
    model.sample(
        x, t.astype(float), y, propensity_train=score.predict_proba(x)[:, 1], general_params={"random_seed": 0}
    )

    def effect(new: np.ndarray) -> np.ndarray:
        ones = np.ones(len(new))
        return model.predict(new, ones, score.predict_proba(new)[:, 1], type="mean", terms="cate")

    return effect


def in_r(code: str, **arrays: np.ndarray) -> np.ndarray:
    """The value of `code` in R, with grf loaded and each array as a matrix, or a vector if it has one column."""
    if not shutil.which("Rscript"):
        raise SystemExit("grf needs Rscript on PATH, with the R package grf: see benchmarks/README.md.")
    with tempfile.TemporaryDirectory() as folder:
        for name, values in arrays.items():
            np.savetxt(Path(folder, name), values)
        reading = "".join(f"{name} <- drop(as.matrix(read.table('{name}'))); " for name in arrays)
        script = f"library(grf); {reading} write({{{code}}}, 'value', 1)"
        subprocess.run(["Rscript", "-e", script], cwd=folder, check=True)
        return np.loadtxt(Path(folder, "value"))


def grf(x: np.ndarray, t: np.ndarray, y: np.ndarray) -> Effect:
    code = f"predict(causal_forest(x, y, t, {GRF}), new)$predictions"
    return lambda new: in_r(code, x=x, t=t, y=y, new=new)


def surrogate_index(x: np.ndarray, s: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Y as X and S predict it (Athey, Chetty, Imbens and Kang), by ridge or boosting, whichever predicts better."""
    guesses = [cross_val_predict(model, np.hstack([x, s]), y, cv=3) for model in (ridge(), outcome())]
    return min(guesses, key=lambda guess: np.mean((guess - y) ** 2))


PEERS = [constant, ridge_t, s_boosted, x_boosted, r_boosted, dr_boosted, causal_forest, bayesian_forest, grf]
ON_THE_INDEX = {"surrogate_boosted": x_boosted, "surrogate_forest": bayesian_forest}
LEARNERS = {peer.__name__: peer for peer in PEERS} | ON_THE_INDEX


def effects(train: Study, new: np.ndarray, names: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
    """The effects on the new rows, by each of these peers that applies."""
    for name in names:
        if name in ON_THE_INDEX and not train.s.size:
            continue
        y = surrogate_index(train.x, train.s, train.y) if name in ON_THE_INDEX else train.y
        yield name, LEARNERS[name](train.x, train.t, y)(new)


def answers(study: Question) -> Iterator[tuple[str, np.ndarray]]:
    """The effects on the new rows, by each peer that can answer the question."""
    x, new, s = study.x[:ROWS], study.x[ROWS:], study.s[:ROWS]
    given = {name: column[:ROWS] for name, column in study.columns.items()}
    t, y = given["t"], given["y"]
    if "dose" in study.roles:
        model = outcome().fit(np.column_stack([x, t]), y)
        curve = np.column_stack([model.predict(np.column_stack([new, np.full(len(new), d)])) for d in (0, *DOSES)])
        yield "s_boosted", curve[:, 1:] - curve[:, :1]
        powers = PolynomialFeatures(2, include_bias=False)
        parts = {"model_y": outcome(), "model_t": ridge(), "treatment_featurizer": powers}
        forest = CausalForestDML(**parts, n_estimators=500, n_jobs=THREADS, random_state=0).fit(y, t[:, None], X=x)
        yield "causal_forest", np.column_stack([forest.effect(new, T0=0, T1=d) for d in DOSES])
        yield "grf", np.outer(grf(x, t, y)(new), DOSES)
    elif "uptake" in study.roles:
        code = f"predict({FORESTS['offer']}, new)$predictions"
        yield "grf", in_r(code, x=x, new=new, **given)
        uptake = x_boosted(x, t, given["took"].astype(float))(new).clip(0.1)
        yield "forest_ratio", bayesian_forest(x, t, y)(new) / uptake
    elif "event" in study.roles:
        code = f"predict({FORESTS['churn']}, new)$predictions"
        yield "grf", in_r(code, x=x, new=new, **given)
    elif study.history:
        past = study.history
        for name, model in (("ridge", ridge()), ("boosted", outcome())):
            index = model.fit(np.hstack([past.x, past.s]), past.columns["y"]).predict(np.hstack([x, s]))
            yield f"{name}_index_forest", bayesian_forest(x, t, index)(new)
            yield f"{name}_index_grf", grf(x, t, index)(new)
        if (seen := ~np.isnan(y)).any():
            yield "grf_on_seen", grf(x[seen], t[seen], y[seen])(new)
            yield "forest_on_seen", bayesian_forest(x[seen], t[seen], y[seen])(new)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=[peer.__name__ for peer in PEERS])
    parser.add_argument("folder", type=Path, help="holds train.parquet, test.parquet and truth.parquet")
    parser.add_argument("scored", type=Path, nargs="?", help="more rows to score")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    folder = options.folder
    table = pl.scan_parquet(folder / "train.parquet").select(X_COLUMNS, "t", "y").collect()
    effect = LEARNERS[options.name](table.select(X_COLUMNS).to_numpy(), table["t"].to_numpy(), table["y"].to_numpy())
    result = {"trained_at": time.time()}
    found = effect(pl.read_parquet(folder / "test.parquet").select(X_COLUMNS).to_numpy())
    result["pehe"] = rmse(found, pl.read_parquet(folder / "truth.parquet")["tau"].to_numpy())
    if options.scored:
        start, new = time.perf_counter(), pl.read_parquet(options.scored)
        new.select("id", ite=effect(new.select(X_COLUMNS).to_numpy()).ravel()).write_parquet(folder / "peer.parquet")
        result["scoring"] = time.perf_counter() - start
    print(json.dumps(result))


if __name__ == "__main__":
    main()
