"""Warnings that quote a cell or a path. The quote is for the terminal, and stays out of models and reports."""

BREAK = "\n  "


def with_detail(warning: str, detail: str) -> str:
    return warning + BREAK + detail


def without_details(warnings: list[str]) -> list[str]:
    return [warning.partition(BREAK)[0] for warning in warnings]
