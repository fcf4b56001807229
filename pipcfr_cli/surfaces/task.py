"""What a surface is to learn, and from which inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from torch import Tensor

from pipcfr_cli.surfaces.inputs import Batch, Stream
from pipcfr_cli.surfaces.terms import Family

Target = Callable[[Batch], tuple[Tensor, Tensor]]
"""Each row's value and weight."""


class Hint(NamedTuple):
    """An input that is likely to matter as it stands, so that its line is a term from the start."""

    column: int
    slot: int
    outside: bool
    family: Family
    is_signal: bool = False  # if so, an effect is not centred: where it carries over, so does its average


@dataclass(frozen=True)
class Task:
    stream: Stream
    target: Target
    columns: Sequence[int]  # inputs that may take any shape, alone or in products
    groups: dict[str, Sequence[int]] = field(default_factory=dict)  # inputs whose lines may all matter a little
    hints: Sequence[Hint] = ()
    late: range = range(0)  # inputs made from S; their terms are outside the link
    by_arm: bool = True
    logistic: bool = False

    def expecting_signals(self) -> "Task":
        """The task, with even odds on each of its signals."""
        likely = (hint._replace(family=hint.family._replace(candidates=2)) for hint in self.hints)
        return replace(self, hints=[new if old.is_signal else old for old, new in zip(self.hints, likely, strict=True)])
