"""Lock files, by which runs keep out of each other's way. The system drops a lock however its process ends."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

NO_LOCKS = (errno.ENOLCK, errno.EOPNOTSUPP)  # as on some network disks

Claim = Literal["held", "taken", "unknown"]  # by this process; by another; or the disk has no locks


@contextmanager
def locked(path: Path) -> Iterator[Claim]:
    """Tries once for the lock. Unless another has it, its file is removed afterwards."""
    from filelock import FileLock, Timeout

    lock = FileLock(path, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        yield "taken"
        return
    except OSError as error:
        if error.errno not in NO_LOCKS:
            raise
    try:
        yield "held" if lock.is_locked else "unknown"
    finally:
        with suppress(OSError):  # Windows cannot while it is open, and removes it on release
            path.unlink()
        lock.release()
