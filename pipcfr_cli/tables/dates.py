"""Dates and times written as text, as days since 1970 in UTC."""

import numpy as np
import polars as pl

DAY = 86_400
MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
MONTH_NUMBERS = {name[:length]: number for number, name in enumerate(MONTHS, 1) for length in (3, 4, 9)}

_DATE = r"(?P<a>[0-9]{1,4}|[a-z]{3,9})[-/., ]+(?P<b>[0-9]{1,2}|[a-z]{3,9})[-/., ]+(?P<c>[0-9]{4}|[0-9]{1,2})"
_TIME = r"(?P<hour>[01]?[0-9]|2[0-3]):(?P<minute>[0-5][0-9])(?::(?P<second>[0-5][0-9](?:\.[0-9]+)?))? ?(?P<half>am|pm)?"
_ZONE = r"(?:z|utc|gmt|(?P<sign>[+-])(?P<zone_hour>[0-9]{2}):?(?P<zone_minute>[0-9]{2})?)"
_REWRITES = {
    r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ": "",
    r"([0-9])(st|nd|rd|th)\b": "$1",
    r"^([0-9]{2})([a-z]{3})([0-9]{4})": "$1 $2 $3",  # 05jan2024
    r"^((?:19|20)[0-9]{2})([0-9]{2})([0-9]{2})$": "$1-$2-$3",
    r"^([0-9]{1,2}:[0-9]{2})": "1970-01-01 $1",  # a time of day
    r"^([0-9]\.[0-9]+|[0-9]+\.[0-9])\.[0-9]{1,2}$": "",  # 1.2.10 is a version
}


def parse_dates(text: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """Each cell read day first and read month first; NaN where it is no date. They differ only for 03/04/2024."""
    cell = pl.col("cell").str.to_lowercase().str.replace_all(r"\s+", " ").str.strip_chars()
    for pattern, replacement in _REWRITES.items():
        cell = cell.str.replace(pattern, replacement)
    fields = text.to_frame("cell").select(
        cell.str.extract_groups(rf"^{_DATE}(?:[t, ]+{_TIME} ?{_ZONE}?)?$").struct.unnest(),
        dotted=cell.str.contains(r"^[0-9]+\."),
    )
    named_first, named_second = (pl.col(name).str.contains("[a-z]") for name in "ab")
    day_first, month_first = _days("c", "b", "a"), _days("c", "a", "b")
    days = fields.select(
        (
            pl.when(named_first)
            .then(month_first)
            .when(pl.col("a").str.len_chars() == 4)
            .then(_days("a", "b", "c"))
            .when(named_second | pl.col("dotted"))
            .then(day_first)
            .otherwise(reading)
            + _seconds() / DAY
        ).alias(name)
        for name, reading in (("dmy", day_first), ("mdy", month_first))
    )
    return days["dmy"].to_numpy(), days["mdy"].to_numpy()


def _days(year: str, month: str, day: str) -> pl.Expr:
    number = pl.col(year).cast(pl.Int32, strict=False)
    full_year = pl.when(pl.col(year).str.len_chars() == 2).then((number + 31) % 100 + 1969).otherwise(number)
    spelt = pl.format("{}-{}-{}", full_year, pl.col(month).replace(MONTH_NUMBERS), pl.col(day))
    return pl.when(full_year >= 1000).then(spelt.str.to_date("%Y-%m-%d", strict=False).cast(pl.Int32))


def _seconds() -> pl.Expr:
    hour, minute, second, zone_hour, zone_minute = (
        pl.col(name).cast(pl.Float64).fill_null(0) for name in ("hour", "minute", "second", "zone_hour", "zone_minute")
    )
    hour = pl.when(pl.col("half").is_null()).then(hour).otherwise(hour % 12 + 12 * (pl.col("half") == "pm"))
    offset = (60 * zone_hour + zone_minute) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    return 3600 * hour + 60 * (minute - offset) + second
