"""How long work says where it is, without printing."""

from collections.abc import Callable

Progress = Callable[[str, float, float | None], None]
"""Called with the name of the current stage, the amount done, and the total if it is known."""


def silent(stage: str, done: float, total: float | None) -> None:
    """The progress callback that shows nothing."""
