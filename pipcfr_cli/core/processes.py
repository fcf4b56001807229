"""The processes of one run, as far as they can be known without torch."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from pipcfr_cli.core.errors import InputError

LAUNCH_FIX = "Start several processes with torchrun, or unset WORLD_SIZE to run alone."


class SharedError(InputError):
    """Every process raises it, so one of them is enough to tell the user."""


class Processes:
    """This process alone. `engine.Team` is the same for those that torchrun started."""

    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Whether this is the process that writes the outputs."""
        return self.rank == 0

    def gather[T](self, value: T) -> list[T]:
        """Every process's value, by rank. Tensors in it should be on the CPU."""
        values = self._exchange(value)
        for each in values:
            if isinstance(each, SharedError):
                raise each
        return values

    @contextmanager
    def together(self) -> Iterator[None]:
        """Bad input that any process finds inside is raised by all, at their next `gather` or at the end.

        So inside it, processes must meet in no other way.
        """
        try:
            yield
        except InputError as error:
            if self.size == 1 or isinstance(error, SharedError):
                raise
            self.gather(SharedError(str(error)))
        self.gather(None)

    def _exchange[T](self, value: T) -> list[T]:
        return [value]


ALONE = Processes()


def share(rows: int, rank: int, size: int) -> range:
    return range(rows * rank // size, rows * (rank + 1) // size)


class Launch(NamedTuple):
    """What torchrun tells a process through its environment."""

    rank: int = 0
    size: int = 1
    local_size: int = 1  # of the processes, on this machine

    @staticmethod
    def read() -> Launch:
        if (size := launch_number("WORLD_SIZE", 1)) <= 1:
            return Launch()
        if absent := [name for name in ("RANK", "MASTER_ADDR", "MASTER_PORT") if not os.environ.get(name)]:
            raise InputError(f"WORLD_SIZE is {size}, but the environment lacks {', '.join(absent)}. {LAUNCH_FIX}")
        if (rank := launch_number("RANK", 0)) >= size:
            raise InputError(f"RANK is {rank}, and must be below WORLD_SIZE, which is {size}. {LAUNCH_FIX}")
        return Launch(rank, size, launch_number("LOCAL_WORLD_SIZE", 1))


def launch_number(name: str, otherwise: int) -> int:
    text = os.environ.get(name) or str(otherwise)
    if not text.isdecimal():
        raise InputError(f"{name} in the environment is {text!r}, which is no whole number. {LAUNCH_FIX}")
    return int(text)
