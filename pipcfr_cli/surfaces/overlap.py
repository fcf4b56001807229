"""How small an estimated chance may be before a table has, in effect, no rows of that kind."""

from typing import TypeVar

from torch import Tensor

Share = TypeVar("Share", float, Tensor)

POOR = 0.1  # of the average chance, so that a rare arm given at random is not mistaken for poor overlap
ENOUGH_ROWS = 2500  # past this many, the floor falls with their root


def least_chance(share: Share, rows: int) -> Share:
    """The floor for a chance whose average is `share`, in a table of so many `rows`."""
    return POOR * share * (1 + share * rows / ENOUGH_ROWS) ** -0.5 + 1e-9


def unanswered(support: Tensor) -> Tensor:
    """[arms - 1, rows] how far each effect is extrapolated, from 0 to 1. `support` is each chance over its floor."""
    return 1 - support[1:].minimum(support[:1]).clamp_max(1).square()
