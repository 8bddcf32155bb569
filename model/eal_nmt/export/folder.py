"""Writing a folder so that a failure leaves none of it, and nothing that was there is lost."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from eal_nmt.system.errors import UserError
from eal_nmt.system.files import naming_failures, sync


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a hidden folder, whose files appear in `path` once all of them are on the disk."""
    with naming_failures(path):
        target = Path(os.path.realpath(path))
        _require_unused(path)
        # A folder that exists is filled and not replaced: it may be a mount or a shell's directory.
        home = next(folder for folder in (target, *target.parents) if folder.exists())
        hidden = home / f".export.{os.getpid()}"
        shutil.rmtree(hidden, ignore_errors=True)  # in a container, each start may get this number
        hidden.mkdir()
        try:
            yield hidden
            sync(*hidden.iterdir())
            _require_unused(path)
            if home == target:
                _move_files(hidden, target)
                for left in filter(_is_unfinished, target.iterdir()):
                    shutil.rmtree(left, ignore_errors=True)
            else:
                target.parent.mkdir(parents=True, exist_ok=True)
                hidden.rename(target)
        finally:
            shutil.rmtree(hidden, ignore_errors=True)


def _is_unfinished(entry: Path) -> bool:
    """Whether it is an export's hidden folder: this one's, or one that a kill has left."""
    return entry.stem == ".export" and entry.suffix[1:].isdecimal() and entry.is_dir()


def _require_unused(path: Path) -> None:
    if path.is_dir():
        if names := sorted(entry.name for entry in path.iterdir() if not _is_unfinished(entry)):
            raise UserError(f"{path} is not empty: it holds {names[0]}. Choose another --out.")
    elif path.exists():
        raise UserError(f"{path} exists and is not a folder. Choose another --out.")


def _move_files(source: Path, target: Path) -> None:
    names = [file.name for file in source.iterdir()]
    try:
        for name in names:
            (source / name).rename(target / name)
    except BaseException:
        for name in names:
            (target / name).unlink(missing_ok=True)
        raise
