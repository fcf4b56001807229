"""Safe handling of files: outputs appear whole or not at all, and nothing is left behind."""

import errno
import os
import platform
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal, Self

from pipcfr_cli.core.errors import InputError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
LOCK, STARTED = "lock", "started"  # files in a scratch folder
TABLE_ENDINGS = (".csv", ".tsv", ".gz", ".parquet", ".pq")  # the files of a folder that count as its table

Opener = Callable[[Path], AbstractContextManager[BinaryIO]]


NO_LOCKS = (errno.ENOLCK, errno.EOPNOTSUPP)  # as on some network disks

Claim = Literal["held", "taken", "unknown"]  # by this process; by another; or the disk has no locks


@contextmanager
def locked(path: Path) -> Iterator[Claim]:
    """Tries once. The system drops a lock however its process ends; unless another has it, its file is removed."""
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


class Delivery(ExitStack):
    """Outputs that no other run may write meanwhile. They take their places together, at `finish`, or not at all."""

    def __init__(self, paths: Iterable[Path | None]) -> None:
        super().__init__()
        self._targets = {path: Path(os.path.realpath(path)) for path in paths if path and not _is_stream(path)}
        self._written: list[Path] = []

    def __enter__(self) -> Self:
        with ExitStack() as claims:
            for path, target in self._targets.items():
                with _writing(path):
                    if claims.enter_context(locked(_beside(target, "lock"))) == "taken":
                        raise InputError(f"Another run is writing {path}. Wait for it, or choose another name.")
                    _beside(target, "partial").unlink(missing_ok=True)  # what a killed run left
                claims.callback(_beside(target, "partial").unlink, missing_ok=True)
            self.push(claims.pop_all())
        return self

    @contextmanager
    def open(self, path: Path) -> Iterator[BinaryIO]:
        if path not in self._targets:
            with _writing(path), path.open("wb") as stream:
                yield stream
            return
        partial = _beside(self._targets[path], "partial")
        with _writing(path), partial.open("xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(self._targets[path], partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        self._written.append(path)

    def finish(self) -> None:
        for path in self._written:
            with _writing(path):
                _beside(self._targets[path], "partial").replace(self._targets[path])


@contextmanager
def write_whole(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete and on disk."""
    with Delivery([path]) as delivery:
        with delivery.open(path) as file:
            yield file
        delivery.finish()


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path] = ()) -> None:
    """Refuse outputs that cannot be written, that coincide, or that are an input or inside an input folder."""
    read = {_identity(path): path for path in inputs}
    written = set()
    for output in outputs:
        if output is None or _is_stream(output):
            continue
        target = Path(os.path.realpath(output))
        if _identity(target) in read:
            raise InputError(f"{output} is an input, and would be overwritten. Choose another name for the output.")
        if _identity(target) in written:
            raise InputError(f"Two outputs would both be written to {output}. Give each its own name.")
        written.add(_identity(target))
        for folder in target.parents:
            if _identity(folder) in read and target.suffix.lower() in TABLE_ENDINGS:
                raise InputError(f"{output} would become part of the input folder {folder}. Write it elsewhere.")
        try:
            with suppress(FileNotFoundError, NotADirectoryError):
                target.stat()  # `is_dir` and `exists` would hide a name that is too long
            if target.is_dir():
                raise InputError(f"{output} is a folder. Give the name of a file to write.")
            if target.exists() and not os.access(target, os.W_OK):
                raise InputError(f"{output} is read-only. Choose another name for the output.")
            tempfile.TemporaryFile(dir=target.parent).close()
        except OSError as error:
            raise InputError(
                f"Cannot write {output}: {error.strerror}. Choose an existing, writable folder."
            ) from error


@contextmanager
def scratch(parent: Path | None, needed_bytes: int) -> Iterator[Path]:
    """A private folder inside `parent`, or the system's temporary folder, that is removed afterwards."""
    parent = Path(parent or tempfile.gettempdir())
    fix = "Choose another folder with --scratch."
    # On a shared disk, one machine may not see another's locks, so each clears only its own folders.
    prefix = f"pipcfr-scratch-{_tag(platform.node())}-"
    folder = None
    try:
        _clear_abandoned(parent, prefix)
        free = shutil.disk_usage(parent).free
        if free < needed_bytes:
            raise InputError(f"{parent} has {free / 1e6:,.0f} MB free, and {needed_bytes / 1e6:,.0f} are needed. {fix}")
        folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
        with locked(folder / LOCK):
            (folder / STARTED).touch()
            yield folder
    except OSError as error:
        if folder and error.errno not in NO_ROOM:  # a fault of the work that was done there
            raise
        raise InputError(f"Cannot keep scratch files in {parent}: {error.strerror}. {fix}") from error
    finally:
        if folder:
            shutil.rmtree(folder, ignore_errors=True)


def _is_stream(path: Path) -> bool:
    """Devices and pipes, such as /dev/null, must be written to and not replaced."""
    with suppress(OSError):
        return path.is_char_device() or path.is_fifo()
    return False


def _identity(path: Path) -> object:
    """Equal for two names of one file, links included."""
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def _tag(text: str) -> str:
    return f"{zlib.crc32(os.fsencode(text)):08x}"


def _beside(target: Path, ending: str) -> Path:
    return target.with_name(f".{target.name[:50]}.{_tag(target.name)}.{ending}")


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        problem = error.strerror or error
        raise InputError(f"Cannot write {path}: {problem}. Free some room or write elsewhere.") from error


def _clear_abandoned(parent: Path, prefix: str) -> None:
    """Remove what killed runs left. A folder that is not yet started belongs to a run that is about to lock it."""
    for folder in parent.glob(prefix + "*"):
        with suppress(OSError):
            if (folder / STARTED).exists():
                with locked(folder / LOCK) as claim:
                    pass  # Windows removes no folder that has an open file
                if claim == "held":
                    shutil.rmtree(folder)
