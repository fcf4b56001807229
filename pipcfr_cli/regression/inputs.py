"""The columns that surfaces are built on, and a stream of them with its first rows kept in memory."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import accumulate, groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipcfr_cli.core.settings import FOLDS
from pipcfr_cli.encoding.rows import joined
from pipcfr_cli.engine import Rows, Store
from pipcfr_cli.engine.store import as_array
from pipcfr_cli.engine.transfers import uploaded

EPS = 1e-12  # keeps a divisor above 0
SAMPLE_ROWS = 50_000  # at least this many rows are searched; on longer tables a quarter, while it fits
SAMPLE_CELLS, SAMPLE_ROW_COST = 48_000_000, 128  # about 200 MB; the cells of a row beside its X and S
BEYOND_SEARCH = 16  # times the searched rows: the terms that they missed outweigh what more rows could add
COMMON_ROWS, COMMON_CELLS = 40_000, 20_000_000  # of the sample that closed-form fits are made on
HEAD_ROWS, AVERAGED_ROWS = 8192, 2048  # enough for a column's quantiles, and for a surface's mean
KEPT_CELLS = 8_000_000  # of each block of inputs, beyond the sample
KEY_ROWS = 16  # whose X goes into a chunk's key
FEW_SUMS = 64  # up to here a GPU sums fastest by a product with indicators


@dataclass(frozen=True)
class Inputs:
    """Blocks of [columns, rows], numbered as if stacked. `fold` asks surfaces for their held-out values."""

    blocks: tuple[Tensor, ...]
    fold: Tensor | None = None

    @property
    def width(self) -> int:
        return sum(map(len, self.blocks))

    def plus(self, block: Tensor) -> Inputs:
        return replace(self, blocks=(*self.blocks, block))

    def zeros(self, count: int) -> Tensor:
        """[count, rows]"""
        if isinstance(x := self.blocks[0], Tensor):
            return x.new_zeros(count, x.shape[1])
        return x[:0].sum(0) + x.new_tensor([0.0] * count)[:, None]  # while tracing, the rows have no number

    def take(self, columns: Sequence[int]) -> Tensor:
        """The given columns, which are in rising order."""
        places = places_in_blocks(tuple(columns), tuple(map(len, self.blocks)), torch.device(self.blocks[0].device))
        taken = [self.blocks[block].index_select(0, rows) for block, rows in places]
        return taken[0] if len(taken) == 1 else torch.cat(taken or [self.blocks[0][:0]])


@lru_cache(256)
def places_in_blocks(
    columns: tuple[int, ...], widths: tuple[int, ...], device: torch.device
) -> list[tuple[int, Tensor]]:
    """Each block that holds some of the `columns`, and their places in it."""
    starts = [0, *accumulate(widths)]
    runs = groupby(columns, lambda column: bisect_right(starts, column) - 1)
    return [(block, uploaded([column - starts[block] for column in run], device)) for block, run in runs]


@dataclass(frozen=True)
class Chunk:
    """Rows, and the inputs made from them. X has moved into `inputs`."""

    rows: Rows
    inputs: Inputs

    @property
    def held_out(self) -> Inputs:
        return replace(self.inputs, fold=self.rows.fold)

    def only(self, chosen: Tensor) -> Chunk:
        if chosen.all():
            return self
        return Chunk(self.rows[chosen], Inputs(tuple(block[:, chosen] for block in self.inputs.blocks)))


def as_chunk(rows: Rows) -> Chunk:
    return Chunk(replace(rows, x=rows.x.new_empty(len(rows), 0)), Inputs((rows.x.T.contiguous(),)))


class Step:
    """Makes one more block of inputs, and keeps it for the sample and for as many more chunks as there is room for."""

    def __init__(self, make: Callable[[Chunk], Tensor], of_x: bool, made: dict[int, Tensor]) -> None:
        self._make, self._of_x, self._kept, self._room = make, of_x, made, KEPT_CELLS

    def __call__(self, chunk: Chunk, key: int, unchanged: bool) -> Chunk:
        """`unchanged` says that the rows are a run of the store's own, with the outcomes that they have there."""
        if key in self._kept and (unchanged or self._of_x):
            return Chunk(chunk.rows, chunk.inputs.plus(self._kept[key]))
        block = self._make(chunk)
        if unchanged and block.numel() <= self._room:
            self._kept[key], self._room = block, self._room - block.numel()
        return Chunk(chunk.rows, chunk.inputs.plus(block))


def key_of(rows: Rows) -> int:
    """Tells runs of rows apart, even those at the same positions in two tables."""
    parts = rows.position * FOLDS + rows.fold, rows.x[:KEY_ROWS].flatten()
    return hash(as_array(torch.cat([part.double() for part in parts])).tobytes())


@dataclass(frozen=True)
class ChunkStream:
    """Chunks of a store, with further inputs made on the way."""

    store: Store
    sample: list[Chunk]  # this process's part of a random sample
    keys: list[int]  # of its chunks
    sample_rows: int
    with_s: bool
    steps: tuple[Step, ...] = ()
    notes: tuple[dict[int, Any], ...] = field(default_factory=lambda: ({},))  # on each block's inputs; see `noted`

    @staticmethod
    def over(store: Store) -> ChunkStream:
        fits = SAMPLE_CELLS // (store.shape.x + store.shape.s + SAMPLE_ROW_COST)
        size = min(store.rows, fits, max(SAMPLE_ROWS, store.rows // 4))
        sample, keys = zip(*store.map(lambda rows: (as_chunk(rows), key_of(rows)), size), strict=True)
        return ChunkStream(store, list(sample), list(keys), size, with_s=False)

    @property
    def width(self) -> int:
        return self.sample[0].inputs.width

    @property
    def enough_rows(self) -> int:
        """For the coefficients of whatever was found in the sample."""
        return BEYOND_SEARCH * self.sample_rows

    def places(self, block: int) -> range:
        """The inputs in one block."""
        widths = [len(part) for part in self.sample[0].inputs.blocks[: block + 1]]
        return range(sum(widths[:-1]), sum(widths))

    def plus(self, make: Callable[[Chunk], Tensor], of_x: bool = False) -> ChunkStream:
        """`of_x` says that the new block follows from a row's X and fold alone."""
        blocks = list(self.sampled(make))
        sample = [Chunk(chunk.rows, chunk.inputs.plus(block)) for chunk, block in zip(self.sample, blocks, strict=True)]
        step = Step(make, of_x, dict(zip(self.keys, blocks, strict=True)))
        return replace(self, sample=sample, steps=(*self.steps, step), notes=(*self.notes, {}))

    def chunk(self, rows: Rows, unchanged: bool = False, blocks: int | None = None) -> Chunk:
        """Of any rows, with all of the blocks or the first few. What still holds of earlier work is not made again."""
        chunk, key = as_chunk(rows), key_of(rows)
        for step in self.steps[: blocks and blocks - 1]:
            chunk = step(chunk, key, unchanged)
        return chunk

    def noted[T](self, column: int, study: Callable[[], T]) -> T:
        """What `study` finds of one input. It runs once for all the streams that share the input's block."""
        notes = next(notes for block, notes in enumerate(self.notes) if column in self.places(block))
        if column not in notes:
            notes[column] = study()
        return notes[column]

    def common(self, with_s: bool) -> Chunk:
        """Some tens of thousands of rows, the same in every process."""
        size = common_rows(self.store, with_s)
        if self.store.team.size > 1:
            return self.chunk(self.store.sample(size, with_s))
        ends = accumulate(len(chunk.rows) for chunk in self.sample)
        parts = self.sample[: 1 + sum(end < size for end in ends)]
        blocks = zip(*(chunk.inputs.blocks for chunk in parts), strict=True)
        rows = [chunk.rows if with_s else replace(chunk.rows, s=chunk.rows.s[:, :0]) for chunk in parts]
        return Chunk(joined(rows, torch.cat), Inputs(tuple(torch.cat(block, 1) for block in blocks)))

    def sampled[T](self, work: Callable[[Chunk], T]) -> Iterator[T]:
        """`work` on each chunk of the sample."""
        return self.store.team.map(work, self.sample)

    def everything[T](self, work: Callable[[Chunk], T], limit: int | None = None) -> Iterator[T]:
        """`work` on the chunks of all the rows, or of a fixed sample of `limit`."""
        if self.sample_rows == self.store.rows:
            return self.sampled(work)
        return self.store.map(lambda rows: work(self.chunk(rows, unchanged=True)), limit, self.with_s)

    @cached_property
    def head(self) -> Tensor:
        """[width, rows] a few thousand rows' inputs, on the CPU and the same in every process."""
        mine, team = torch.cat([torch.cat(chunk.inputs.blocks) for chunk in self.sample[:2]], 1), self.store.team
        step = -(-mine.shape[1] * team.size // HEAD_ROWS)
        return torch.cat(team.gather(mine[:, :: max(step, 1)].contiguous().cpu()), 1)

    def head_inputs(self) -> Inputs:
        """Enough rows to average a surface over."""
        some = uploaded(self.head[:, :: -(-self.head.shape[1] // AVERAGED_ROWS)], self.store.team.device)
        return Inputs(some.split([len(block) for block in self.sample[0].inputs.blocks]))


def common_rows(store: Store, with_s: bool) -> int:
    return min(COMMON_ROWS, COMMON_CELLS // (store.shape.x + store.shape.s * with_s + 200))


def sum_by(index: Tensor, values: Tensor, size: int) -> Tensor:
    """Sums of the rows of `values` by `index`, in a fixed order: a GPU's index_add would not repeat."""
    if values.is_cuda and size <= FEW_SUMS:
        return torch.tensordot(indicators(index, size).double(), values.double(), 1).to(values.dtype)
    sums = values.new_zeros(size, *values.shape[1:])
    return sums.index_put_((index,), values, accumulate=True) if values.is_cuda else sums.index_add_(0, index, values)


def in_order(values: Tensor) -> Tensor:
    """Sorted along the last axis. On a CPU, NumPy is over ten times as fast as torch."""
    return values.sort().values if values.is_cuda else torch.from_numpy(np.sort(values.numpy()))


def sorting_order(values: Tensor) -> Tensor:
    """The places that `in_order` takes its values from."""
    return values.argsort(stable=True) if values.is_cuda else torch.from_numpy(values.numpy().argsort())


def weighted_mean(values: Tensor, weight: Tensor) -> Tensor:
    return values @ weight / weight.sum().clamp_min(EPS)


def strongest(scores: Tensor, most: int, above: float) -> Tensor:
    """Up to `most` flat indices of scores above a threshold, the highest first."""
    top = scores.flatten().topk(min(most, scores.numel()))
    return top.indices[top.values > above]


def indicators(arm: Tensor, arms: int) -> Tensor:
    """[arms, rows] 1 in each row's own arm."""
    return (arm == torch.arange(arms, device=arm.device)[:, None]).float()


def each_fold(x: Tensor) -> Iterator[Tensor]:
    """For rows [rows, x], the folds that ask for each of the folds' fits in turn."""
    return (torch.full((len(x),), fold, device=x.device) for fold in range(FOLDS))


def jackknife_variance(fits: Tensor) -> Tensor:
    """Of values [FOLDS, ..., rows] about their mean over the rows."""
    return (FOLDS - 1) * (fits - fits.mean(-1, keepdim=True)).var(0, correction=0)


def applied(weights: Tensor, values: Tensor) -> Tensor:
    """`weights` [fits, outputs, inputs] @ `values` [inputs, rows], as one product: torch would copy, to broadcast."""
    return (weights.flatten(0, 1) @ values).unflatten(0, weights.shape[:2])


def pick(values: Tensor, which: Tensor) -> Tensor:
    """For each row, its own entry along the first axis of [choices, ..., rows]."""
    return values.gather(0, which.expand(1, *values.shape[1:]))[0]
