"""The scratch store: rows are encoded once, dealt into shuffled blocks on disk, and read a block at a time."""

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pipcfr_cli.core.settings import FOLDS
from pipcfr_cli.encoding.rows import CLUSTERS, Encoded, RowsOf, joined, scramble
from pipcfr_cli.engine.team import Team
from pipcfr_cli.engine.workers import side_by_side

CHUNK_ROWS = {"cpu": 8192, "cuda": 32768}  # bounds the memory that models work in
BLOCK_BYTES = 24 << 20  # what is read, shuffled and moved to a device at once
BUFFER_BYTES = 48 << 20  # gathered before rows are dealt, so that writes are large
SMALL_FIELDS_BYTES = 64  # an allowance, a row, for everything but X and S
DEALT = "dealt"  # ends the name of a block that is not yet shuffled
GPU_SHARE = 0.4  # of free device memory, for keeping blocks there


@dataclass
class Rows(RowsOf[Tensor]):
    """Rows as tensors."""


@dataclass(frozen=True)
class Widths:
    """The widths of encoded X and S, and the number of arms with the control."""

    x: int
    s: int
    arms: int

    @property
    def row_bytes(self) -> int:
        return 2 * (self.x + self.s) + 4 * self.arms + SMALL_FIELDS_BYTES


def in_full_precision(rows: Rows) -> Rows:
    return replace(rows, x=rows.x.float(), s=rows.s.float())


def as_array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


class Store:
    """This process's share of a table. Each block is a random sample of it, in random order."""

    def __init__(
        self, batches: Iterable[Encoded], rows: int, shape: Widths, folder: Path, team: Team, seed: int = 0
    ) -> None:
        """`batches` are this process's share of the table's `rows` rows; there is at least one, perhaps empty."""
        self.rows, self.shape, self.team = rows, shape, team
        self.chunk_rows = CHUNK_ROWS[team.device.type]
        self._folder, self._seed = folder, seed
        self._rewritten: dict[str, Path] = {}  # the fields that are kept in another folder
        share_bytes = rows * shape.row_bytes / team.size
        self.block_rows = [0] * max(math.ceil(share_bytes / BLOCK_BYTES), 1)
        self.missing_outcomes = self.clustered = False  # in any process's share
        self._layout: dict[str, Tensor] = {}
        self._kept: dict[int, Rows] = {}
        on_gpu = team.device.type == "cuda"
        self._keeps = share_bytes <= (GPU_SHARE * torch.cuda.mem_get_info(team.device)[0] if on_gpu else BLOCK_BYTES)
        for records in self._buffered(batches):
            self._deal(records)
        list(side_by_side(team.pool, self._shuffle, range(len(self.block_rows))))
        self.missing_outcomes, self.clustered = (
            any(team.gather(flag)) for flag in (self.missing_outcomes, self.clustered)
        )

    def blocks(self, order: Sequence[int] | None = None, with_s: bool = True) -> Iterator[Rows]:
        """Blocks on the team's device, with X and S in float16. On a GPU the next is read while one is used."""
        order = range(len(self.block_rows)) if order is None else order
        if self.team.device.type == "cpu":
            yield from (self._load(index, with_s) for index in order)
            return
        with ThreadPoolExecutor(1) as reader:
            coming = reader.submit(self._load, order[0], with_s)
            for index in order[1:]:
                ready, coming = coming, reader.submit(self._load, index, with_s)
                yield ready.result()
            yield coming.result()

    def chunks(self, size: int | None = None, limit: int | None = None, with_s: bool = True) -> Iterator[Rows]:
        """Float32 chunks of at most `size` rows: all, or this process's part of a fixed sample of `limit` rows.

        A process without rows gets an empty chunk.
        """
        return map(in_full_precision, self._runs(size or self.chunk_rows, limit, with_s))

    def map[T](self, work: Callable[[Rows], T], limit: int | None = None, with_s: bool = True) -> Iterator[T]:
        """`work` on each of the `chunks`, several at a time."""
        return self.team.map(lambda rows: work(in_full_precision(rows)), self._runs(self.chunk_rows, limit, with_s))

    def _runs(self, size: int, limit: int | None, with_s: bool) -> Iterator[Rows]:
        left = self.rows if limit is None or limit >= self.rows else math.ceil(limit / self.team.size)
        for block in self.blocks(with_s=with_s):
            for start in range(0, min(len(block), left) or not any(self.block_rows), size):
                yield block[start : min(start + size, left)]
            left -= len(block)
            if left <= 0:
                return

    def sample(self, limit: int, with_s: bool = True) -> Rows:
        """A fixed random sample of about `limit` rows, the same in every process."""
        parts = list(self._runs(limit, limit, with_s))
        if self.team.size > 1:
            shares = self.team.gather([part.apply(lambda field: field.to("cpu", copy=True)) for part in parts])
            parts = [part.apply(lambda field: field.to(self.team.device)) for share in shares for part in share]
        return in_full_precision(joined(parts, torch.cat))

    def rewritten(self, change: Callable[[Rows], dict[str, Tensor]]) -> Store:
        """The same rows with some fields replaced. `change` gives those for a chunk, and is called just once for it."""
        other, folder = copy(self), Path(tempfile.mkdtemp(dir=self._folder))
        other._kept, missing = {}, False
        for index, block in enumerate(self.blocks()):
            for chunk in map(in_full_precision, block.split(self.chunk_rows)):
                changed = change(chunk)
                other._rewritten = other._rewritten | dict.fromkeys(changed, folder)
                missing |= not changed.get("observed", chunk.observed).all()
                for name, field in changed.items():
                    field = field.to("cpu", self._layout[name].dtype).contiguous()
                    other._layout = other._layout | {name: field[:0]}
                    with other._path(index, name).open("ab") as file:
                        file.write(field.numpy().reshape(-1).data)
        other.missing_outcomes = any(self.team.gather(missing))
        other.shape = replace(self.shape, **{name: other._layout[name].shape[1] for name in "xs"})
        return other

    def as_rows(self, batch: Encoded) -> Rows:
        """The batch as it is stored: on the CPU, with X and S in float16, and with its folds."""
        fold = (batch.cluster + scramble(batch.cluster // FOLDS, self._seed) % FOLDS) % FOLDS
        rows = Rows(**vars(replace(batch, fold=fold))).apply(torch.as_tensor)
        x, s = (part.half().contiguous() for part in (rows.x, rows.s))
        return replace(rows, x=x, s=s, arm=rows.arm.long(), cluster=rows.cluster.long())

    def _buffered(self, batches: Iterable[Encoded]) -> Iterator[np.ndarray]:
        """Each row as one record, so that dealing takes one write for each block. The buffer is used again."""
        buffer: np.ndarray = np.empty(0)
        filled = 0
        for rows in map(self.as_rows, batches):
            self.missing_outcomes |= not rows.observed.all()
            self.clustered |= not torch.equal(rows.cluster, rows.position % CLUSTERS)
            if filled + len(rows) > len(buffer) and filled:
                yield buffer[:filled]
                filled = 0
            if len(rows) >= len(buffer):
                self._layout = {name: field[:0].clone() for name, field in vars(rows).items()}
                buffer = np.empty(max(len(rows), BUFFER_BYTES // self._record.itemsize), self._record)
            for name, field in vars(rows).items():
                buffer[name][filled : filled + len(rows)] = field.numpy()
            filled += len(rows)
        yield buffer[:filled]

    @property
    def _record(self) -> np.dtype:
        return np.dtype([(name, like.numpy().dtype, tuple(like.shape[1:])) for name, like in self._layout.items()])

    def _deal(self, records: np.ndarray) -> None:
        block = scramble(records["position"], self._seed + 1) % len(self.block_rows)
        ends = np.bincount(block, minlength=len(self.block_rows)).cumsum()
        for index, members in enumerate(np.split(block.argsort(stable=True), ends[:-1])):
            with self._path(index, DEALT).open("ab") as file:
                file.write(records.take(members).view(np.uint8))
            self.block_rows[index] += len(members)

    def _shuffle(self, index: int) -> None:
        """Each field gets a file of its own, so that it can be read or rewritten alone."""
        records = np.fromfile(self._path(index, DEALT), self._record)
        self._path(index, DEALT).unlink()
        order = scramble(records["position"], self._seed + 2).argsort()
        for name in self._layout:
            self._path(index, name).write_bytes(records[name][order].reshape(-1).data)

    def _path(self, index: int, name: str) -> Path:
        return self._rewritten.get(name, self._folder) / f"{self.team.rank}.{index}.{name}"

    def _read(self, index: int, with_s: bool, pinned: bool = False) -> Rows:
        fields = {}
        for name, like in self._layout.items():
            widths = (0,) if name == "s" and not with_s else like.shape[1:]
            fields[name] = torch.empty(self.block_rows[index], *widths, dtype=like.dtype, pin_memory=pinned)
            with self._path(index, name).open("rb") as file:
                file.readinto(fields[name].numpy().reshape(-1).data)
        return Rows(**fields)

    def _load(self, index: int, with_s: bool) -> Rows:
        device = self.team.device
        if index in self._kept:
            rows = self._kept[index]
        else:
            rows = self._read(index, with_s or self._keeps, pinned=device.type == "cuda")
            rows = rows.apply(lambda field: field.to(device, non_blocking=True))
            if self._keeps:
                self._kept[index] = rows
        return rows if with_s else replace(rows, s=rows.s[:, :0])
