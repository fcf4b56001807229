"""Threads that each work on a chunk of rows of their own.

One operation on a chunk is too short for torch to gain by sharing it between cores, so whole chunks run side by side.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain, islice
from threading import Barrier

import torch

from pipcfr_cli.tables.threads import MAX_WORKERS


@contextmanager
def workers() -> Iterator[ThreadPoolExecutor]:
    """In each of them, torch has one thread."""
    threads, count = torch.get_num_threads(), _count()
    started = Barrier(count)

    def start(_: int) -> None:
        torch.get_num_threads()  # a thread's first call would otherwise undo the next
        torch.set_num_threads(1)
        started.wait()

    with ThreadPoolExecutor(count) as pool:
        list(pool.map(start, range(count)))
        torch.set_num_threads(threads)  # what threads that start later will have
        yield pool


def side_by_side[Item, Result](
    pool: ThreadPoolExecutor | None, work: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """`map`, in order and only a little ahead. A worker that calls this, or a lone item, stays in its thread."""
    items = iter(items)
    first = list(islice(items, _count() + 1)) if pool and _count() > 1 else []
    if not pool or len(first) < 2:
        yield from map(work, chain(first, items))
        return
    coming = deque(pool.submit(work, item) for item in first)
    del first
    while coming:
        done = coming.popleft().result()
        coming.extend(pool.submit(work, item) for item in islice(items, 1))
        yield done


def _count() -> int:
    return min(torch.get_num_threads(), MAX_WORKERS)
