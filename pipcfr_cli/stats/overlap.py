"""How small a propensity may be before a table has, in effect, no rows of that kind. Arrays or tensors alike."""

from typing import Any

POOR = 0.1  # of the arm's share of rows, so that a rare arm given at random is not mistaken for poor overlap
ENOUGH_ROWS = 2500  # of one arm; past this many, the floor falls with their root


def poor_overlap(propensity: Any, shares: Any) -> Any:
    """[rows, arms]: whether rows like this one almost never get that arm."""
    return propensity < POOR * shares


def propensity_floor(share: Any, rows: int = 0) -> Any:
    """The least that a probability whose average is `share` counts as in a divisor, given so many `rows`."""
    return POOR * share * (1 + share * rows / ENOUGH_ROWS) ** -0.5 + 1e-9
