"""What a surface is to learn, and from which inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from torch import Tensor

from pipcfr_cli.regression.inputs import Chunk, ChunkStream
from pipcfr_cli.regression.sparse.terms import Family

Target = Callable[[Chunk], tuple[Tensor, Tensor]]
"""Each row's value and weight."""


class Hint(NamedTuple):
    """An input that is likely to matter as it stands, so that its line is a term without being searched for."""

    column: int
    slot: int
    outside: bool
    family: Family
    is_learned: bool = False  # if so, an effect is not centred: where it carries over, so does its average
    last: bool = False  # if so, it joins once the search is over, so that it cannot crowd out better terms


@dataclass(frozen=True)
class Task:
    stream: ChunkStream
    target: Target
    columns: Sequence[int]  # inputs that may take any shape, alone or in products
    groups: dict[str, Sequence[int]] = field(default_factory=dict)  # inputs whose lines may all matter a little
    hints: Sequence[Hint] = ()
    late: range = range(0)  # inputs made from S; their terms are outside the link
    by_arm: bool = True
    logistic: bool = False
    noise: int | None = None  # an input that is a first guess at the log of the target's variance
    noise_power: float = 1.0  # rows are weighted by this power of their precision
    design_effect: float = 1.0  # at least this many rows count as one
    trials: float = 1.0  # that a row of average weight stands for, where the target is a share of trials
    on_all_rows: bool = True  # if not, it is learned from the searched sample alone
    loadings: Tensor | None = None  # of each treatment on the terms that they share; by default all 1

    def log_variance(self, chunk: Chunk) -> Tensor:
        """The first guess at it."""
        return (chunk.inputs.zeros(1) if self.noise is None else chunk.inputs.take([self.noise]))[0]

    def precision(self, chunk: Chunk) -> Tensor:
        """Of each row, by the first guess; about 1 on average."""
        mean = 1.0 if self.noise is None else float((-self.stream.head[self.noise]).exp().mean())
        return (-self.log_variance(chunk)).exp() / mean

    def expecting_learned(self) -> Task:
        """The task, with even odds on each of its learned features."""
        hints = [h._replace(family=h.family._replace(candidates=2)) if h.is_learned else h for h in self.hints]
        return replace(self, hints=hints)
