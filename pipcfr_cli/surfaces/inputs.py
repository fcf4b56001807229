"""The columns that surfaces are built on, and a stream of them with its first rows kept in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pipcfr_cli.rows import Rows, Store

CHUNK_ROWS = {"cpu": 4096, "cuda": 65536}
SAMPLE_ROWS = 50_000  # at least this many rows are searched; on longer tables a quarter, while it fits
SAMPLE_CELLS = 48_000_000
SAMPLE_ROW_COST = 128  # cells that a row takes beside its X and S


@dataclass(frozen=True)
class Inputs:
    """Blocks of [columns, rows], numbered as if stacked. `fold` asks surfaces for their held-out values."""

    blocks: tuple[Tensor, ...]
    fold: Tensor | None = None

    @property
    def width(self) -> int:
        return sum(map(len, self.blocks))

    def plus(self, block: Tensor) -> "Inputs":
        return replace(self, blocks=(*self.blocks, block))

    def take(self, columns: Tensor) -> Tensor:
        """The given columns, which are in rising order."""
        columns = columns.cpu()
        taken = self.blocks[0].new_empty(len(columns), self.blocks[0].shape[1])
        numbers, start, first = columns.numpy(), 0, 0
        for block in self.blocks:
            end = int(numbers.searchsorted(first + len(block)))
            if end > start:
                torch.index_select(block, 0, (columns[start:end] - first).to(block.device), out=taken[start:end])
            start, first = end, first + len(block)
        return taken


@dataclass(frozen=True)
class Batch:
    """Rows, and the inputs made from them. X has moved into `inputs`."""

    rows: Rows
    inputs: Inputs


def as_batch(rows: Rows, held_out: bool = False) -> Batch:
    inputs = Inputs((rows.x.T.contiguous(),), rows.fold if held_out else None)
    return Batch(replace(rows, x=rows.x.new_empty(len(rows), 0)), inputs)


@dataclass(frozen=True)
class Stream:
    """Batches of a store, with further inputs made on the way."""

    store: Store
    sample: list[Batch]  # this process's part of a random sample
    sample_rows: int
    with_s: bool
    steps: tuple[Callable[[Batch], Tensor], ...] = ()

    @staticmethod
    def over(store: Store) -> "Stream":
        fits = SAMPLE_CELLS // (store.shape.x + store.shape.s + SAMPLE_ROW_COST)
        size = min(store.rows, fits, max(SAMPLE_ROWS, store.rows // 4))
        sample = [as_batch(rows) for rows in store.chunks(CHUNK_ROWS[store.team.device.type], size)]
        return Stream(store, sample, size, with_s=False)

    @property
    def width(self) -> int:
        return self.sample[0].inputs.width

    def plus(self, step: Callable[[Batch], Tensor], needs_s: bool = False) -> "Stream":
        sample = [Batch(batch.rows, batch.inputs.plus(step(batch))) for batch in self.sample]
        return replace(self, sample=sample, steps=(*self.steps, step), with_s=self.with_s or needs_s)

    def batch(self, rows: Rows, held_out: bool = False) -> Batch:
        batch = as_batch(rows, held_out)
        for step in self.steps:
            batch = Batch(batch.rows, batch.inputs.plus(step(batch)))
        return batch

    def everything(self) -> Iterator[Batch]:
        if self.sample_rows == self.store.rows:
            return iter(self.sample)
        return map(self.batch, self.store.chunks(CHUNK_ROWS[self.store.team.device.type], with_s=self.with_s))


def sum_by(index: Tensor, values: Tensor, size: int) -> Tensor:
    """Sums of the rows of `values` by `index`, in a fixed order: a GPU's index_add would not repeat."""
    if values.is_cuda:
        return (torch.arange(size, device=index.device)[:, None] == index).to(values.dtype) @ values
    return values.new_zeros(size, *values.shape[1:]).index_add_(0, index, values)
