"""Results in the kind of frame that the caller gave."""

import sys
from typing import Any

import polars as pl


def like_input(result: pl.DataFrame, data: object) -> Any:
    """For a pandas frame, a pandas frame with its index; polars otherwise. pandas is never imported here."""
    pandas = sys.modules.get("pandas")
    if pandas is None or not isinstance(data, pandas.DataFrame):
        return result
    in_index = [name for name in data.index.names if name in result.columns and name not in data.columns]
    return result.drop(in_index).to_pandas().set_axis(data.index)
