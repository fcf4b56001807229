"""A table's file is read several times, and must be the same file each time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pipcfr_cli.core.errors import InputError


class Pinned:
    def __init__(self, path: Path) -> None:
        self.path, self._first = path, _stamp(path)

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Refuses what is read inside it, and explains any failure there, if the file has changed."""
        self._check()
        try:
            yield
        except Exception:
            self._check()
            raise
        self._check()

    def _check(self) -> None:
        if not self.path.exists() or _stamp(self.path) != self._first:
            raise InputError(f"{self.path} changed while it was being read. Run the command again once it is whole.")


def _stamp(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns
