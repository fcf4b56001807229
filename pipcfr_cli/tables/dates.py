"""Dates and times written as text, as days since 1970 in UTC."""

import numpy as np
import polars as pl

DAY, YEAR = 86_400, 365.25  # in seconds, and in days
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


Years = tuple[int, int]  # the first and the last


class WrittenDates:
    """Cells of text, taken apart as dates."""

    def __init__(self, text: pl.Series) -> None:
        cell = pl.col("cell").str.to_lowercase().str.replace_all(r"\s+", " ").str.strip_chars()
        for pattern, replacement in _REWRITES.items():
            cell = cell.str.replace(pattern, replacement)
        self._fields = text.to_frame("cell").select(
            cell.str.extract_groups(rf"^{_DATE}(?:[t, ]+{_TIME} ?{_ZONE}?)?$").struct.unnest(),
            dotted=cell.str.contains(r"^[0-9]+\."),
        )

    @property
    def short_years(self) -> np.ndarray:
        """The different years that are written with two digits."""
        short = self._fields.filter(pl.col("c").str.len_chars() == 2, ~pl.col("a").str.contains("^[0-9]{4}$"))
        return short["c"].unique().cast(pl.Int64).to_numpy()

    def days(self, first_year: int = 1950) -> np.ndarray:
        """[2, cells]: read day first and month first, which differ only for 03/04/2024; NaN where it is no date.

        A year of two digits is taken from the hundred years that start with `first_year`.
        """
        named_first, named_second = (pl.col(name).str.contains("[a-z]") for name in "ab")
        day_first, month_first = _days("c", "b", "a", first_year), _days("c", "a", "b", first_year)
        days = self._fields.select(
            (
                pl.when(named_first)
                .then(month_first)
                .when(pl.col("a").str.len_chars() == 4)
                .then(_days("a", "b", "c", first_year))
                .when(named_second | pl.col("dotted"))
                .then(day_first)
                .otherwise(reading)
                + _seconds() / DAY
            ).alias(name)
            for name, reading in (("dmy", day_first), ("mdy", month_first))
        )
        return days.to_numpy().T


def centuries(years: Years) -> list[int]:
    """The first of the hundred years that lie evenly around these; or, if these are more, of the two at their ends."""
    first, last = years
    return [first, last - 99] if last - first >= 100 else [(first + last) // 2 - 49]


def _days(year: str, month: str, day: str, first_year: int) -> pl.Expr:
    number = pl.col(year).cast(pl.Int32, strict=False)
    is_short = pl.col(year).str.len_chars() == 2
    full_year = pl.when(is_short).then((number - first_year) % 100 + first_year).otherwise(number)
    spelt = pl.format("{}-{}-{}", full_year, pl.col(month).replace(MONTH_NUMBERS), pl.col(day))
    return pl.when(full_year >= 1000).then(spelt.str.to_date("%Y-%m-%d", strict=False).cast(pl.Int32))


def _seconds() -> pl.Expr:
    hour, minute, second, zone_hour, zone_minute = (
        pl.col(name).cast(pl.Float64).fill_null(0) for name in ("hour", "minute", "second", "zone_hour", "zone_minute")
    )
    hour = pl.when(pl.col("half").is_null()).then(hour).otherwise(hour % 12 + 12 * (pl.col("half") == "pm"))
    offset = (60 * zone_hour + zone_minute) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    return 3600 * hour + 60 * (minute - offset) + second
