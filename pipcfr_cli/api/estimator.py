"""`train` and `predict` as a scikit-learn estimator."""

import warnings
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any, Self

import numpy as np
import polars as pl
import pyarrow as pa

from pipcfr_cli.api.predicting import predict
from pipcfr_cli.api.training import train
from pipcfr_cli.core import InputError, fold, require_extra
from pipcfr_cli.core.names import distinct
from pipcfr_cli.model.scoring import Predictor

require_extra("sklearn", "Estimator")

from sklearn.base import BaseEstimator  # noqa: E402
from sklearn.utils.validation import check_is_fitted  # noqa: E402

SETTINGS = ("method", "seed", "epochs", "patience", "batch_size", "members", "teacher", "ipm", "kl_weight")


class Estimator(BaseEstimator):
    """Individual effects of a treatment. The parameters are those of `train` and of the roles, by the same names.

    After `fit`, `model_` is the `Model`, `summary_` what training found, and `arms_` the labels, the control first.
    """

    __metadata_request__fit = {"treatment": True, "post": True}  # noqa: RUF012

    def __init__(
        self,
        method: str = "pipcfr",
        *,
        control: object = None,
        categorical: Sequence[str | int] = (),
        propensity: float | Mapping[str, float] | None = None,
        seed: int = 0,
        epochs: int | None = None,
        patience: int | None = None,
        batch_size: int | None = None,
        members: int | None = None,
        teacher: str | None = None,
        ipm: str | None = None,
        kl_weight: float | None = None,
        device: str = "auto",
    ) -> None:
        self.method, self.seed, self.device = method, seed, device
        self.control, self.categorical, self.propensity = control, categorical, propensity
        self.epochs, self.patience, self.batch_size, self.members = epochs, patience, batch_size, members
        self.teacher, self.ipm, self.kl_weight = teacher, ipm, kl_weight

    def fit(
        self, X: Any, y: Any, treatment: Any = None, post: Any = None, sample_weight: Any = None, cluster: Any = None
    ) -> Self:
        """`post` holds S, the columns seen after treatment. Rows are matched by position; indexes must not disagree."""
        if treatment is None or y is None:
            raise InputError(
                "fit needs y and each row's arm: fit(X, y, treatment=...), or step__treatment= in a Pipeline."
            )
        given = {"X": X, "S": post, "T": treatment, "Y": y, "weight": sample_weight, "cluster": cluster}
        _require_one_order(given)
        stems = {"X": "x", "S": "post", "T": "treatment", "Y": "y"}
        parts = {role: _table(part, stems.get(role, role)) for role, part in given.items() if part is not None}
        table, roles = _joined(parts)
        self._columns = roles["X"]
        listed = [self.categorical] if isinstance(self.categorical, str) else self.categorical
        roles |= {
            "categorical": [name if isinstance(name, str) else self._columns[name] for name in listed],
            "control": None if self.control is None else str(self.control),
            "propensity": self.propensity,
        }
        self.model_ = train(table, roles, device=self.device, **{name: getattr(self, name) for name in SETTINGS})
        self.summary_, self.arms_ = self.model_.summary, self.model_.card.study.arms
        self.n_features_in_ = len(self._columns)
        self.__dict__.pop("feature_names_in_", None)
        if _names(X):
            self.feature_names_in_ = np.array(_names(X), object)
        for warning in self.summary_.warnings:
            warnings.warn(warning, stacklevel=2)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The effects: [rows], or with several arms [rows, arms - 1] in the order of `arms_[1:]`."""
        check_is_fitted(self, "model_")
        table = _table(X, "x")
        if not (_names(X) and hasattr(self, "feature_names_in_")):
            if table.num_columns != self.n_features_in_:
                raise InputError(f"X has {table.num_columns} columns, but had {self.n_features_in_} in fit.")
            table = table.rename_columns(self._columns)
        effects = predict(table, self.model_, device=self.device)[Predictor(self.model_).columns.effects]
        return effects.to_numpy(writable=True) if effects.width > 1 else effects.to_series().to_numpy(writable=True)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags


def _require_one_order(given: Mapping[str, Any]) -> None:
    indexes = {role: part.index for role, part in given.items() if hasattr(part, "iloc")}
    for (role, index), (other_role, other) in combinations(indexes.items(), 2):
        if len(index) == len(other) and not index.equals(other) and index.isin(other).all():
            raise InputError(
                f"{role} and {other_role} have the same index in different orders, and rows are matched by position. "
                "Sort them alike, or pass `.to_numpy()` if the positions are right."
            )


def _names(data: Any) -> list[str]:
    """Those of a frame's columns, if all are text."""
    names = list(getattr(data, "column_names" if isinstance(data, pa.Table) else "columns", []))
    return names if all(isinstance(name, str) for name in names) else []


def _table(data: Any, stem: str) -> pa.Table:
    """A frame, a series or an array. Columns without a name are numbered after `stem`."""
    if isinstance(data, pl.DataFrame | pa.Table):
        return pa.table(data)
    if hasattr(data, "iloc") and data.ndim == 2:
        columns, names = [column for _, column in data.items()], _names(data)
    elif hasattr(data, "iloc") or isinstance(data, pl.Series):
        columns, names = [data], [data.name if data.name and isinstance(data.name, str) else stem]
    else:
        array = data.toarray() if hasattr(data, "toarray") else data
        array = array if isinstance(array, np.ndarray) else np.array(array, object)  # so that numbers stay numbers
        columns, names = ([array], [stem]) if array.ndim == 1 else (list(array.T), [])
    try:
        arrays = [
            each.to_arrow() if isinstance(each, pl.Series) else pa.array(each, from_pandas=True) for each in columns
        ]
    except (TypeError, pa.ArrowException) as error:
        raise InputError(f"Give {stem} as a frame or an array with one type in each column ({error}).") from error
    return pa.table(arrays, names or [f"{stem}{place}" for place in range(len(arrays))])


def _joined(parts: dict[str, pa.Table]) -> tuple[pa.Table, dict[str, Any]]:
    """One table, and its roles."""
    if len({len(part) for part in parts.values()}) > 1:
        sizes = ", ".join(f"{role} has {len(part):,}" for role, part in parts.items())
        raise InputError(f"The arguments of fit need the same number of rows, but {sizes}.")
    names = distinct([name for part in parts.values() for name in part.column_names], fold)
    remaining, roles = iter(names), {}
    for role, part in parts.items():
        if role not in ("X", "S") and part.num_columns != 1:
            raise InputError(f"{role} must be one column, not {part.num_columns}.")
        roles[role] = [next(remaining) for _ in part.columns] if role in ("X", "S") else next(remaining)
    return pa.table([column for part in parts.values() for column in part.columns], names), roles
