"""Lock files, by which runs keep out of each other's way. The system drops a lock however its process ends."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def locked(path: Path) -> Iterator[bool]:
    """Whether the lock was free, and so is held inside. Its file is removed afterwards."""
    from filelock import FileLock, Timeout

    lock = FileLock(path, thread_local=False)
    with suppress(Timeout):
        lock.acquire(blocking=False)
    try:
        yield lock.is_locked
    finally:
        if lock.is_locked:
            with suppress(OSError):  # Windows cannot while it is open, and removes it on release
                path.unlink()
            lock.release()
