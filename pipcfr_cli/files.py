"""Safe handling of files: outputs appear whole or not at all, and nothing is left behind."""

import errno
import glob
import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from pipcfr_cli.errors import InputError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
SCRATCH_PREFIX = "pipcfr-scratch-"
TABLE_ENDINGS = (".csv", ".tsv", ".gz", ".parquet", ".pq")  # the files of a folder that count as its table


@contextmanager
def write_whole(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete and on disk."""
    try:
        if _is_stream(path):
            with path.open("wb") as file:
                yield file
            return
        target = Path(os.path.realpath(path))
        prefix = f".{target.name[:50]}.partial-"
        _clear_abandoned(target.parent, prefix)
        partial = target.with_name(prefix + secrets.token_hex(4))
        try:
            with partial.open("xb") as file, _in_use(partial):
                with suppress(FileNotFoundError):
                    shutil.copymode(target, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())
                file.close()
                partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Free some room or write elsewhere."
        ) from error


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
    try:
        _clear_abandoned(parent, SCRATCH_PREFIX)
        free = shutil.disk_usage(parent).free
        if free < needed_bytes:
            raise InputError(f"{parent} has {free / 1e6:,.0f} MB free, and {needed_bytes / 1e6:,.0f} are needed. {fix}")
        folder = Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=parent))
    except OSError as error:
        raise InputError(f"Cannot keep scratch files in {parent}: {error.strerror}. {fix}") from error
    try:
        with _in_use(folder):
            (folder / "in-use").touch()
            yield folder
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise InputError(f"Cannot keep scratch files in {parent}: {error.strerror}. {fix}") from error
    finally:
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


@contextmanager
def _in_use(path: Path) -> Iterator[bool]:
    """Try to lock a file or folder. The system drops the lock however the process ends."""
    if sys.platform == "win32":
        yield False
        return
    import fcntl

    handle, locked = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), False
    try:
        with suppress(OSError):
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            locked = True
        yield locked
    finally:
        os.close(handle)


def _clear_abandoned(folder: Path, prefix: str) -> None:
    """Remove what killed runs left. What is still empty may belong to a run that is about to lock it."""
    for path in folder.glob(glob.escape(prefix) + "?" * 8):
        with suppress(OSError):
            if (path / "in-use").exists() if path.is_dir() else path.stat().st_size:
                with _in_use(path) as abandoned:
                    if abandoned:
                        (shutil.rmtree if path.is_dir() else os.unlink)(path)
