"""The folder of the corpus cache: its entries, their checksums and its bounds.

An entry is named by a hash of all that it was made from, so a change of input is a new entry. It
can be decoded to the corpus, so only its owner may enter it.
"""

import hashlib
import json
import os
import re
import shutil
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import sentencepiece
from filelock import FileLock

from eal_nmt.system.errors import UserError
from eal_nmt.system.files import remove_partial_files, write_whole
from eal_nmt.system.progress import say

MOST_BYTES = 20 * 10**9
_MOST_IDLE_SECONDS = 30 * 24 * 3600
_IN_USE_SECONDS = 24 * 3600  # a newer entry stays, since a job's other ranks may still need it
_LAYOUT = 2


def cached(
    ingredients: list[object], names: Sequence[str], write: Callable[..., None]
) -> list[Path]:
    """Return an entry's files. Where they are missing or damaged, `write` gets their paths first.

    Of several processes, one writes and the others wait.
    """
    key = json.dumps([_LAYOUT, os.getuid(), sentencepiece.__version__, *ingredients])
    entry = _open_entry(hashlib.sha256(key.encode()).hexdigest()[:32])
    paths, checksum = [entry / name for name in names], entry / "checksum"
    with FileLock(entry / ".lock"):
        with suppress(FileNotFoundError):
            if checksum.read_bytes() == _checksum(paths):
                return paths
        remove_partial_files(entry)
        write(*paths)
        write_whole(checksum, _checksum(paths))
    _prune(entry.parent)
    return paths


def _open_entry(name: str) -> Path:
    chosen = os.environ.get("EAL_CACHE_DIR")
    try:
        folder = chosen or Path(
            os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "eal-kernels"
        )
        entry = Path(folder, name)
        entry.mkdir(0o700, parents=True, exist_ok=True)
        os.utime(entry)  # its last use
    except (OSError, RuntimeError) as error:  # the second is for a user with no home
        if chosen:
            raise UserError(
                f"cannot write to the cache: {error}. Set EAL_CACHE_DIR to a writable folder."
            ) from error
        entry = Path(_temporary_folder().name, name)
        entry.mkdir(0o700, exist_ok=True)
    return entry


@cache
def _temporary_folder() -> TemporaryDirectory[str]:
    say("note: ~/.cache is not writable, so the cache ends with this job. EAL_CACHE_DIR keeps it.")
    return TemporaryDirectory()


def _checksum(paths: Sequence[Path]) -> bytes:
    value = 0
    for path in paths:
        with path.open("rb") as file:
            while block := file.read(2**20):
                value = zlib.crc32(block, value)
    return str(value).encode()


def _prune(folder: Path) -> None:
    """Delete the entries that are long unused, and those used longest ago past the size limit."""
    entries = []
    for entry in {path.parent for path in (*folder.glob("*/.lock"), *folder.glob("*/checksum"))}:
        # The folder may be shared with other users and programs, and another job may be pruning.
        with suppress(OSError):
            if re.fullmatch("[0-9a-f]{32}", entry.name) and entry.stat().st_uid == os.getuid():
                size = sum(path.stat().st_size for path in entry.iterdir())
                entries.append((time.time() - entry.stat().st_mtime, size, entry))
    total = 0
    for idle, size, entry in sorted(entries):
        total += size
        if idle > _MOST_IDLE_SECONDS or (total > MOST_BYTES and idle > _IN_USE_SECONDS):
            shutil.rmtree(entry, ignore_errors=True)
