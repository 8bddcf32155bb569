"""The one way in which every command opens a file that the user names as its output."""

import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, BinaryIO

from eal_nmt.data.formats.corpus import paths_of
from eal_nmt.data.formats.lines import COMPRESSORS, status_of
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import AnyPath, as_path, naming_failures, replacing, require_unprotected

_STDOUT = Path("-")
_DESCRIPTOR_FOLDERS = Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd")
_RUN_FILES = "run.json", "subwords.model", "model.safetensors", "metrics.jsonl", "skipped.tsv"


class Output:
    """A checked place to write. `with output as file` opens it, and nothing is touched before."""

    def __init__(self, name: Path, suffix: str, is_stream: bool) -> None:
        self.path = name if is_stream else name.resolve()
        self.suffix = suffix  # in lower case, and without that of a compression
        self.is_stream = is_stream  # a reader may get each line as soon as it is flushed
        self._compressor = COMPRESSORS.get(name.suffix.lower())

    def __enter__(self) -> BinaryIO:
        with ExitStack() as stack:
            if self.path == _STDOUT:
                sys.stdout.flush()
                file = sys.stdout.buffer
                stack.callback(file.flush)
            elif self.is_stream:
                stack.enter_context(naming_failures(self.path))
                file = stack.enter_context(self.path.open("ab"))
            else:
                file = stack.enter_context(replacing(self.path))
            if self._compressor:
                file = stack.enter_context(self._compressor(file))
            self._opened = stack.pop_all()
        return file

    def __exit__(self, *exception: Any) -> None:
        self._opened.__exit__(*exception)


def open_output(
    name: AnyPath, inputs: Iterable[AnyPath | None] = (), suffixes: Sequence[str] = ()
) -> Output:
    """Check that writing to `name` can work and loses nothing. Call it before any long work.

    `inputs` are all that the command reads, as the user named them. A file appears whole or not at
    all. `-`, a pipe or a device is written in place, and counts as having the first of `suffixes`.
    """
    path = as_path(name)
    if path != _STDOUT and path.is_dir():
        raise UserError(f"cannot write {path}: it is a folder. Name a file in it.")
    is_stream = path == _STDOUT or (
        path.exists() and (not path.is_file() or path.parent in _DESCRIPTOR_FOLDERS)
    )
    suffix = (Path(path.stem) if path.suffix.lower() in COMPRESSORS else path).suffix.lower()
    if suffixes and suffix not in suffixes:
        if not is_stream:
            raise UserError(f"--out must end in {' or '.join(suffixes)}, not {path}.")
        suffix = suffixes[0]
    if suffix in (".zip", ".zst", ".7z"):
        raise UserError(f"cannot write {path}: to compress it, end its name in .gz, .bz2 or .xz.")
    _require_no_input(path, paths_of(inputs))
    if not is_stream:
        _require_replaceable(path)
    return Output(path, suffix, is_stream)


def _require_no_input(output: Path, inputs: Iterable[Path]) -> None:
    """Compare files and not names, since links and standard input give a file other names."""
    if output == _STDOUT or not output.is_file():
        return
    for path in inputs:
        with suppress(OSError):  # the reader will say what is wrong with this input
            if os.path.samestat(status_of(path), output.stat()):
                raise UserError(f"{output} is an input of this command. Choose another output.")


def _require_replaceable(output: Path) -> None:
    path = output.resolve()
    if not path.parent.is_dir():
        raise UserError(f"cannot write {output}: there is no folder {path.parent}.")
    if not os.access(path.parent, os.W_OK | os.X_OK):
        raise UserError(f"cannot write {output}: you may not write to the folder {path.parent}.")
    require_unprotected(output)
    if path.exists() and _is_stored(path):
        raise UserError(f"{output} is a part of a run or a comparison. Choose another output.")


def _is_stored(path: Path) -> bool:
    """Whether a run or a comparison needs this file. docs/formats.md gives their layouts."""
    if path.parent.name == "checkpoints":
        return path.parent.with_name("run.json").exists()
    if path.name in _RUN_FILES:
        return path.with_name("run.json").exists()
    if path.name in ("comparison.json", "terms.json"):
        return path.with_name("comparison.json").exists()
    return path.match("*.seed-*.json")
