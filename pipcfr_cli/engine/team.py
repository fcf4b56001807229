"""The processes that train together under torchrun, and their devices. Alone, every call here changes nothing."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from functools import reduce
from typing import cast

import torch
from torch import Tensor, distributed

from pipcfr_cli.core.errors import InputError
from pipcfr_cli.core.precision import full_precision
from pipcfr_cli.core.processes import LAUNCH_FIX, Launch, Processes, launch_number
from pipcfr_cli.engine.workers import side_by_side, workers

LONGEST_WAIT = timedelta(days=1)  # for another process to read its share; NCCL's own limit is ten minutes


@dataclass(frozen=True)
class Team(Processes):
    device: torch.device
    rank: int = 0
    size: int = 1
    local_size: int = 1  # of the processes, on this machine
    patient_group: distributed.ProcessGroup | None = None  # gathers may follow long work; sums come in step
    pool: ThreadPoolExecutor | None = None  # this process's own

    def map[T, R](self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """On this process's cores, or in turn on its GPU. `work` must not meet the other processes."""
        return side_by_side(self.pool if self.device.type == "cpu" else None, work, items)

    def totals(self, parts: Iterable[Sequence[Tensor]]) -> list[Tensor]:
        """The sum of each tensor over the `parts`, of which every process has some, and over the processes."""
        sums = reduce(lambda total, part: list(map(torch.add, total, part, strict=True)), parts)
        return list(map(self.sum, sums))

    def sum(self, tensor: Tensor) -> Tensor:
        """The sum over all processes. It may overwrite `tensor`."""
        if self.size > 1:
            tensor = tensor.contiguous()
            distributed.all_reduce(tensor)
        return tensor

    def extremes(self, values: Tensor) -> Tensor:
        """[2, ...] the least and the most along the first axis, over all processes."""
        if self.size > 1:
            values = torch.cat(self.gather(values.cpu())).to(self.device)
        return torch.stack(values.aminmax(dim=0))

    def _exchange[T](self, value: T) -> list[T]:
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value, self.patient_group)
        return values


def choose_device(name: str = "auto") -> torch.device:
    kind, _, number = name.partition(":")
    if name != "auto" and name != "cpu" and (kind != "cuda" or not (number or "0").isdecimal()):
        raise InputError(f"Unknown device {name!r}. Use --device auto, cpu, cuda or cuda:N.")
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index, count = int(number) if number else launch_number("LOCAL_RANK", 0), torch.cuda.device_count()
    if index >= count:
        raise InputError(f"GPU {index} is needed, but torch sees {count} GPUs. Use --device cpu, or one process a GPU.")
    return torch.device("cuda", index)


@contextmanager
def alone(device_name: str) -> Iterator[Team]:
    """This process by itself. Its GPU is the current one meanwhile, since graphs and seeds go to that."""
    device = choose_device(device_name)
    with torch.cuda.device(device) if device.type == "cuda" else nullcontext(), workers() as pool, full_precision():
        yield Team(device, pool=pool)


@contextmanager
def join(device_name: str) -> Iterator[Team]:
    """The processes that torchrun started."""
    launch = Launch.read()
    if launch.local_size > 1 and device_name.startswith("cuda:"):
        raise InputError(f"Several processes cannot share {device_name}. With --device cuda, each takes its own GPU.")
    with alone(device_name) as own:
        try:
            distributed.init_process_group("nccl" if own.device.type == "cuda" else "gloo")
        except ValueError as error:
            raise InputError(f"The processes cannot meet: {error}. {LAUNCH_FIX}") from error
        try:
            patient = cast(distributed.ProcessGroup, distributed.new_group(timeout=LONGEST_WAIT))
            team = Team(own.device, *launch, patient, own.pool)
            team.gather(None)  # NCCL connects on first use, under a limit of its own
            yield team
        finally:
            distributed.destroy_process_group()
