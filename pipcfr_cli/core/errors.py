"""What users are told: the one error that they can fix themselves, and warnings that quote their data."""

from collections.abc import Sequence

BREAK = "\n  "


class InputError(Exception):
    """A bad call or bad input. The message names the file, the column or line, and the fix."""


def refuse(problems: Sequence[str]) -> None:
    """Report all the problems together, if there are any."""
    if problems:
        raise InputError("\n".join(problems))


def with_detail(warning: str, detail: str) -> str:
    """The detail quotes a cell or a path. It is for the terminal, and stays out of models and reports."""
    return warning + BREAK + detail


def without_details(warnings: list[str]) -> list[str]:
    return [warning.partition(BREAK)[0] for warning in warnings]
