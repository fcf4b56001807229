"""The processes that train together under torchrun. Alone, every call here changes nothing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, distributed

from pipcfr_cli.core.errors import InputError
from pipcfr_cli.core.precision import full_precision

T = TypeVar("T")


@dataclass(frozen=True)
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Whether this is the process that writes the outputs."""
        return self.rank == 0

    def sum(self, tensor: Tensor) -> Tensor:
        """The sum over all processes. It may overwrite `tensor`."""
        if self.size > 1:
            tensor = tensor.contiguous()
            distributed.all_reduce(tensor)
        return tensor

    def gather(self, value: T) -> list[T]:
        """Every process's value, by rank. Tensors in it should be on the CPU."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values


def choose_device(name: str = "auto") -> torch.device:
    kind, _, number = name.partition(":")
    if name != "auto" and name != "cpu" and (kind != "cuda" or not (number or "0").isdecimal()):
        raise InputError(f"Unknown device {name!r}. Use --device auto, cpu, cuda or cuda:N.")
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index, count = int(number or os.environ.get("LOCAL_RANK", "0")), torch.cuda.device_count()
    if index >= count:
        raise InputError(f"GPU {index} is needed, but torch sees {count} GPUs. Use --device cpu, or one process a GPU.")
    return torch.device("cuda", index)


@contextmanager
def alone(device_name: str) -> Iterator[Team]:
    """This process by itself. Its GPU is the current one meanwhile, since graphs and seeds go to that."""
    device = choose_device(device_name)
    with torch.cuda.device(device) if device.type == "cuda" else nullcontext(), full_precision():
        yield Team(device)


@contextmanager
def join(device_name: str) -> Iterator[Team]:
    """The team that torchrun started, or this process alone."""
    with alone(device_name) as team:
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            yield team
            return
        distributed.init_process_group("nccl" if team.device.type == "cuda" else "gloo")
        try:
            yield Team(team.device, distributed.get_rank(), distributed.get_world_size())
        finally:
            distributed.destroy_process_group()
