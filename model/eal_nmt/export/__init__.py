"""A run as a model for other tools: Hugging Face's transformers, or CTranslate2."""

import importlib.util
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from eal_nmt.settings import one_of, require
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import naming_failures, sync

PACKAGES = {"hf": "transformers", "ct2": "ctranslate2"}  # what each format needs


def export(path: Path, format: str, out: Path, *, int8: bool = False) -> list[str]:
    """Write the folder `out`, and return the tags of which one must start each source, if any."""
    require(one_of(*PACKAGES), format=format)
    if int8 and format != "ct2":
        raise UserError("int8 is an option of the ct2 format only.")
    if importlib.util.find_spec(PACKAGES[format]) is None:
        raise UserError(
            f"the {format} format needs the export extra (missing: {PACKAGES[format]}). In a "
            'checkout of eal-kernels, run: pip install ".[export]"'
        )
    from eal_nmt.export.exportable import Exportable

    run = Exportable.load(path)
    with _filling(out) as folder:
        if format == "hf":
            from eal_nmt.export.hf import write_hf

            write_hf(run, folder)
        else:
            from eal_nmt.export.ct2 import write_ct2

            write_ct2(run, folder, int8)
    return run.tags_to_choose


@contextmanager
def _filling(out: Path) -> Iterator[Path]:
    """Yield a hidden folder, whose files appear in `out` once all of them are on the disk.

    `out` is filled and not replaced, since it may be a mount or a shell's directory.
    """
    with naming_failures(out), ExitStack() as undo:
        _require_unused(out)
        if not out.exists():
            out.resolve().mkdir(parents=True)
            undo.callback(out.resolve().rmdir)
        for left in filter(_is_unfinished, out.iterdir()):
            shutil.rmtree(left)
        hidden = out / f".export.{os.getpid()}"
        hidden.mkdir()
        undo.callback(shutil.rmtree, hidden, ignore_errors=True)
        yield hidden
        sync(*hidden.iterdir())
        _require_unused(out)
        for file in list(hidden.iterdir()):
            undo.callback((out / file.name).unlink, missing_ok=True)
            file.rename(out / file.name)
        hidden.rmdir()
        undo.pop_all()


def _is_unfinished(entry: Path) -> bool:
    """Whether it is an export's hidden folder: this one's, or one that a kill has left."""
    return entry.stem == ".export" and entry.suffix[1:].isdecimal() and entry.is_dir()


def _require_unused(path: Path) -> None:
    if path.is_dir():
        if names := sorted(entry.name for entry in path.iterdir() if not _is_unfinished(entry)):
            raise UserError(f"{path} is not empty: it holds {names[0]}. Choose another --out.")
    elif path.exists():
        raise UserError(f"{path} exists and is not a folder. Choose another --out.")
