"""Subword models and encoded texts, made once and shared by ranks and later runs.

An entry is named by a hash of all that it was made from, so a change of input is a new entry. It
can be decoded to the corpus, so only its owner may enter it.
"""

import hashlib
import json
import os
import random
import re
import shutil
import time
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import sentencepiece
from filelock import FileLock

from eal_nmt.data.formats.corpus import Bitext
from eal_nmt.data.formats.lines import in_chunks
from eal_nmt.data.formats.text import Text
from eal_nmt.data.overlap import Keys, key_of
from eal_nmt.data.subwords import Subwords, count_characters, learn
from eal_nmt.settings import DataSettings
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import remove_partial_files, replacing, write_whole
from eal_nmt.system.progress import Progress, say

SAMPLE_BYTES = 32 * 2**20
MOST_BYTES = 20 * 10**9
_MOST_IDLE_SECONDS = 30 * 24 * 3600
_IN_USE_SECONDS = 24 * 3600  # a newer entry stays, since a job's other ranks may still need it
_LAYOUT = 2


class Encoded(NamedTuple):
    """A text as memory-mapped arrays: line i is `tokens[offsets[i] : offsets[i + 1]]`."""

    tokens: np.ndarray
    offsets: np.ndarray

    def line(self, index: int) -> np.ndarray:
        return self.tokens[self.offsets[index] : self.offsets[index + 1]]


def learned_subwords(
    texts: Sequence[Text], weights: Sequence[float], settings: DataSettings, languages: list[str]
) -> Subwords:
    """Learn from a sample of the texts in which each has a share by its size times its weight."""

    def make(sample: list[str]) -> bytes:
        say(f"learning subwords from {len(sample):,} of {sum(t.lines for t in texts):,} lines")
        return learn(sample, settings, languages)

    ingredients = [settings.subwords, settings.character_coverage, languages]
    return Subwords(_from_sample(texts, weights, ingredients, "subwords.model", make))


def characters(texts: Sequence[Text], weights: Sequence[float], coverage: float) -> int:
    """Count the characters that `learned_subwords` will make subwords."""

    def make(sample: list[str]) -> bytes:
        return b"%d" % count_characters(sample, coverage)

    return int(_from_sample(texts, weights, [coverage, "characters"], "count", make))


def _from_sample(
    texts: Sequence[Text],
    weights: Sequence[float],
    ingredients: list[object],
    name: str,
    make: Callable[[list[str]], bytes],
) -> bytes:
    budget = SAMPLE_BYTES / sum(text.size * w for text, w in zip(texts, weights, strict=True))
    shares = [min(1.0, weight * budget) for weight in weights]
    # The seed is fixed, so that runs with different seeds share one vocabulary.
    draw = random.Random(0).random
    sample = (line for text, s in zip(texts, shares, strict=True) for line in text if draw() < s)
    ingredients = [[text.digest for text in texts], shares, *ingredients]
    [path] = _cached(ingredients, [name], lambda path: write_whole(path, make(list(sample))))
    return path.read_bytes()


def encoded(text: Text, subwords: Subwords) -> Encoded:
    dtype = "<u2" if len(subwords) <= 2**16 else "<u4"
    return stored(text, [subwords.digest], dtype, map(subwords.encode, in_chunks(text)))


def keys(corpus: Bitext) -> Keys:
    return Keys(side_keys(corpus.source), side_keys(corpus.target))


def side_keys(text: Text) -> np.ndarray:
    chunks = ([[key_of(line)] for line in chunk] for chunk in in_chunks(text))
    return stored(text, ["keys"], "<u8", chunks).tokens[: text.lines]


def stored(
    text: Text, ingredients: list[object], dtype: str, chunks: Iterable[list[list[int]]]
) -> Encoded:
    """Return numbers for each line of `text`. `chunks` is read only if no entry holds them yet."""

    def write(tokens_path: Path, offsets_path: Path) -> None:
        with (
            replacing(offsets_path) as offsets,
            replacing(tokens_path) as tokens,
            Progress(f"encoding {text.name}", text.lines) as progress,
        ):
            ends = np.zeros(1, "<i8")
            offsets.write(ends.tobytes())
            for ids in chunks:
                ends = np.cumsum([len(line) for line in ids], dtype="<i8") + ends[-1]
                tokens.write(np.fromiter(chain.from_iterable(ids), dtype).tobytes())
                offsets.write(ends.tobytes())
                progress.advance(len(ids))
            # One spare token, because an empty file cannot be mapped.
            tokens.write(np.zeros(1, dtype).tobytes())

    tokens, offsets = _cached([text.digest, *ingredients], ["tokens", "offsets"], write)
    return Encoded(
        np.asarray(np.memmap(tokens, dtype, "r")), np.asarray(np.memmap(offsets, "<i8", "r"))
    )


def _cached(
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
