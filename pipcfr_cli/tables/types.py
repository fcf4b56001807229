"""The many types that files store, narrowed to those that Arrow and polars both work with."""

from collections.abc import Iterable
from functools import cache
from zoneinfo import available_timezones

import polars as pl
import pyarrow as pa

from pipcfr_cli.core import InputError
from pipcfr_cli.tables.cells import is_missing
from pipcfr_cli.tables.dates import DAY

TEXT = pa.large_string()
CALENDAR_SECONDS = 8e12  # either side of 1970; polars cannot spell dates much further off

_zones = cache(available_timezones)


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def is_moment(kind: pa.DataType) -> bool:
    return pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_time(kind)


def spellable(column: pl.Series, name: str) -> pl.Series:
    """The column, unless it holds a date that cannot be written as text, such as a database's `infinity`."""
    if column.dtype in (pl.Date, pl.Datetime):
        ticks_a_second = {"ms": 1e3, "us": 1e6, "ns": 1e9}.get(getattr(column.dtype, "time_unit", ""), 1 / DAY)
        if (column.to_physical().cast(pl.Float64).abs() > CALENDAR_SECONDS * ticks_a_second).any():
            raise InputError(f"Column {name!r} holds a date beyond the calendar. Empty such cells, or leave it out.")
    return column


def common_type(stored: Iterable[pa.DataType]) -> pa.DataType:
    """The type in which to read a column that the parts of a table store in these types."""
    kinds = {_plain(kind) for kind in stored} - {pa.null()}
    if len(kinds) == 1:
        return kinds.pop()
    try:
        return pa.unify_schemas([pa.schema({"": kind}) for kind in kinds], promote_options="permissive").types[0]
    except ValueError, pa.ArrowException:
        return TEXT


def is_empty(array: pa.Array) -> bool:
    if _plain(array.type) == TEXT:
        return is_missing(pl.Series(_cast(array, TEXT))).all()
    return array.null_count == len(array)


def convert(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """An array with nothing in it can become any type."""
    return pa.nulls(len(array), kind) if _plain(array.type) != kind and is_empty(array) else _cast(array, kind)


def _cast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_dictionary(array.type):
        return _cast(array.dictionary, kind).take(array.indices)
    if isinstance(array.type, pa.BaseExtensionType):
        return pa.array([None if cell is None else str(cell) for cell in array.to_pylist()], kind)
    return array.cast(kind)


def _plain(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    if is_text(kind) or pa.types.is_string_view(kind) or isinstance(kind, pa.BaseExtensionType):  # such as a UUID
        return TEXT
    if pa.types.is_decimal(kind):
        return pa.decimal128(kind.precision, kind.scale) if kind.precision <= 38 else TEXT
    if pa.types.is_timestamp(kind) and kind.tz not in (None, "UTC") and kind.tz not in _zones():
        return pa.timestamp(kind.unit, "UTC")
    return pa.float32() if pa.types.is_float16(kind) else kind
