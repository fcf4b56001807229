"""The rows of one training stage: which blocks it uses, and how they are cut into batches."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from pipcfr_cli.core.settings import FOLDS
from pipcfr_cli.engine.plan import Plan
from pipcfr_cli.engine.store import Rows, Store, in_full_precision

HELD_OUT_ROWS = 100_000  # of all folds together; more would not change when to stop
HELD_OUT_CHUNK = {"cpu": 2048, "cuda": 32768}
KEPT_BYTES = {"cpu": 256 << 20, "cuda": 4 << 30}  # of transformed blocks, so that they are made only once

Transform = Callable[[Rows], Rows]


class Feed:
    """Every block gives the same number of equal batches, in every process, whatever its share of the table."""

    def __init__(self, store: Store, plan: Plan, members: int, transform: Transform | None) -> None:
        self._store, self._members, self._transform, self._with_s = store, members, transform, plan.with_s
        self._kept: dict[int, Rows] = {}
        self._room = KEPT_BYTES[store.team.device.type]

        rows = min(plan.rows or store.rows, store.rows)
        blocks = rows / store.rows * len(store.block_rows)
        self.blocks = math.ceil(blocks)
        self._lengths = [math.ceil(length * blocks / self.blocks) for length in store.block_rows[: self.blocks]]
        self._held_out_blocks = math.ceil(self.blocks * min(HELD_OUT_ROWS / rows, 1))

        # A lone member's left-out rows are skipped. Several members share each batch, and mask theirs.
        trained = 1 - 1 / FOLDS
        batched = trained if members == 1 else 1
        self.steps_per_block = max(round(rows * batched / self.blocks / plan.batch_size), 1)
        steps = self.blocks * self.steps_per_block
        self.batch_rows = math.ceil(sum(self._lengths) * batched / steps)
        self.member_rows = rows * trained / steps  # in a step, over all processes

    def load(self, order: Sequence[int]) -> Iterator[Rows]:
        unread = [index for index in order if index not in self._kept]
        read = self._store.blocks(unread, self._with_s)
        for index in order:
            yield self._kept[index] if index in self._kept else self._prepare(index, next(read))

    def batches(self, block: Rows) -> Tensor:
        """[steps, batch rows]: places in the block, in an order drawn from torch's generator."""
        order = torch.randperm(len(block), device=block.arm.device)
        if self._members == 1:
            order = order[block.fold[order] != 0]
        size = self.batch_rows if len(order) else 0
        around = torch.arange(self.steps_per_block * size, device=order.device) % max(len(order), 1)
        return order[around].view(self.steps_per_block, size)

    def held_out(self) -> Iterator[Rows]:
        """Chunks of a fixed sample of the rows that some member leaves out."""
        for block in self.load(range(self._held_out_blocks)):
            rows = block if self._members >= FOLDS else rows_at(block, (block.fold < self._members).nonzero()[:, 0])
            if len(rows):
                yield from rows.split(HELD_OUT_CHUNK[rows.arm.device.type])

    def _prepare(self, index: int, block: Rows) -> Rows:
        block = block[: self._lengths[index]]
        if self._transform and len(block):
            with torch.no_grad():
                block = self._transform(in_full_precision(block))
            self._room -= sum(field.nbytes for field in vars(block).values())
            if self._room >= 0:
                self._kept[index] = block
        return block


def rows_at(rows: Rows, places: Tensor) -> Rows:
    return rows.apply(lambda field: field.index_select(0, places))


def with_precision(rows: Rows, dtype: torch.dtype) -> Rows:
    # By way of float32, which the CPU does five times as fast as float16 to bfloat16 directly.
    return replace(rows, x=rows.x.float().to(dtype), s=rows.s.float().to(dtype))
