"""What `predict` and `explain` share: a table of X comes in, and a row goes out for each of its rows."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from pipcfr_cli.api.common import paths_among
from pipcfr_cli.core import files
from pipcfr_cli.encoding import Outline
from pipcfr_cli.model.file import Location, Model
from pipcfr_cli.tables import CsvOptions, Source, Table, check_format, open_table


def open_x(data: Source, study: Outline, keep: Sequence[str], csv: CsvOptions | None) -> tuple[Table, list[str]]:
    """The table, and the columns to copy from it: the id if it has one, then those to `keep`."""
    keep = [keep] if isinstance(keep, str) else keep
    table = open_table(data, [*study.x.sources, *study.roles.ids, *keep], csv)
    table.header.require(study.x.sources)
    wanted = [*(name for name in study.roles.ids if name in table.header), *keep]
    return table, list(dict.fromkeys(name for pattern in wanted for name in table.header.match(pattern)))


def checked_output(out: Location | None, stem: str, table: Table, model: Model | Location) -> Path:
    """By default it is named `stem`, and is CSV or Parquet as the table is."""
    out = Path(out or f"{stem}.{'csv' if table.suits_csv else 'parquet'}")
    check_format(out)
    if str(out) != "-":
        files.check_outputs([out], [*table.paths, *paths_among(model)])
    return out


def like_input(result: pl.DataFrame, data: object) -> Any:
    """For a pandas frame, a pandas frame with its index; polars otherwise. pandas is never imported here."""
    pandas = sys.modules.get("pandas")
    if pandas is None or not isinstance(data, pandas.DataFrame):
        return result
    in_index = [name for name in data.index.names if name in result.columns and name not in data.columns]
    return result.drop(in_index).to_pandas().set_axis(data.index)
