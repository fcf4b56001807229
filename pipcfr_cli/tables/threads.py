"""Reading ahead, and working on several batches at once."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import polars as pl
import pyarrow as pa

MAX_WORKERS = 8  # more would only wait for the reader, each holding a batch


def in_threads[Item, Result](work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map`, in order, with one thread drawing items and a few working on them. It runs only a little ahead."""
    workers = _workers()
    if workers == 1:
        yield from map(work, items)
        return
    boxed = ([item] for item in items)  # so that an empty box can mark the end
    reader, pool = ThreadPoolExecutor(1), ThreadPoolExecutor(workers)

    def start() -> Future[list[Result]]:
        drawn = reader.submit(lambda: next(boxed, []))
        return pool.submit(lambda: [work(item) for item in drawn.result()])

    try:
        coming = deque(start() for _ in range(workers))
        while results := coming.popleft().result():
            coming.append(start())
            yield from results
    finally:
        reader.shutdown(cancel_futures=True)
        pool.shutdown(cancel_futures=True)


def _workers() -> int:
    return min(pa.cpu_count(), pl.thread_pool_size(), MAX_WORKERS)
