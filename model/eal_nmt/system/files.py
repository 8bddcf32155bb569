"""Writing files so that a crash or a full disk never leaves half of one."""

import os
import reprlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from eal_nmt.system.errors import UserError

PARTIAL = ".partial"

AnyPath = str | os.PathLike[str]


def as_path(name: AnyPath) -> Path:
    """Return a name from the Python API as a path, or say what was given in its place."""
    if not isinstance(name, str | os.PathLike):
        raise UserError(
            f"the name of a file or folder is expected, not the {type(name).__name__} "
            f"{reprlib.repr(name)}. Text must be in a file for this call."
        )
    return Path(name)


@contextmanager
def naming_failures(path: Path) -> Iterator[None]:
    """A failed write does not say which file it was for, so say it here."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror or error}.") from error


def sync(*paths: Path) -> None:
    """Wait until these files, or the names in these folders, are on the disk."""
    for path in paths:
        handle = os.open(path, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


def require_unprotected(path: Path) -> None:
    """A rename would replace a file whatever its mode says."""
    if path.exists() and not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
        raise UserError(f"{path} is write-protected. Choose another name, or allow writing.")


def _copy_access(old: Path, new: Path) -> None:
    status = old.stat()
    with suppress(PermissionError):  # only root may give a file away
        os.chown(new, -1, status.st_gid)
        os.chown(new, status.st_uid, -1)
    shutil.copymode(old, new)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path`, and its mode, once it is whole on the disk."""
    require_unprotected(path)
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
    with naming_failures(path):
        try:
            with partial.open("wb") as file:
                if path.exists():
                    _copy_access(path, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        # The new name must be on the disk too before a caller deletes what this file succeeds.
        sync(path.parent)


@contextmanager
def appending(path: Path) -> Iterator[BinaryIO]:
    with naming_failures(path), path.open("ab") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def write_whole(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def remove_partial_files(folder: Path) -> None:
    """Delete what a killed writer left in a folder. The caller holds that folder's lock."""
    for path in folder.glob(f".*{PARTIAL}"):
        path.unlink()


@contextmanager
def locked_folder(path: Path, marker: str, kind: str) -> Iterator[None]:
    """Hold a folder that is new, empty or has the file `marker`. The lock ends with its process."""
    if path.exists() and not (path / marker).exists():
        # A job that died before it wrote the marker may have left these.
        leftovers = {path / ".lock", *path.glob(f".{marker}.*{PARTIAL}")}
        if not path.is_dir() or set(path.iterdir()) - leftovers:
            raise UserError(f"{path} exists and is not {kind}. Choose another --out.")
    lock = FileLock(path / ".lock")
    with naming_failures(path):
        path.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise UserError(f"another job is using {path}.") from None
    try:
        remove_partial_files(path)
        yield
    finally:
        lock.release()
