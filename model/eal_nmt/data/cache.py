"""Subword models and encoded texts, made once and shared by ranks and later runs.

An entry is named by a hash of all that it was made from, so a change of input is a new entry. It
can be decoded to the corpus, so only its owner may enter it.
"""

import hashlib
import json
import os
import random
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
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
_LAYOUT = 2


class Encoded(NamedTuple):
    """A text as memory-mapped arrays: line i is `tokens[offsets[i] : offsets[i + 1]]`."""

    tokens: np.ndarray
    offsets: np.ndarray

    def line(self, index: int) -> np.ndarray:
        return self.tokens[self.offsets[index] : self.offsets[index + 1]]


@contextmanager
def _entry(*ingredients: object) -> Iterator[Path]:
    """Hold an entry's folder, so that of several processes one fills it and the others wait."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "eal-kernels"
    key = json.dumps([_LAYOUT, os.getuid(), sentencepiece.__version__, *ingredients]).encode()
    folder = Path(os.environ.get("EAL_CACHE_DIR") or home) / hashlib.sha256(key).hexdigest()[:32]
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(
            f"cannot make {folder}: {error.strerror}. Set EAL_CACHE_DIR to a writable folder."
        ) from error
    with FileLock(folder / ".lock"):
        remove_partial_files(folder)
        yield folder


def learned_subwords(
    texts: Sequence[Text], weights: Sequence[float], settings: DataSettings, languages: list[str]
) -> Subwords:
    """Learn from a sample of the texts in which each has a share by its size times its weight."""
    digests, shares = [text.digest for text in texts], _shares(texts, weights)
    with _entry(
        digests, shares, settings.subwords, settings.character_coverage, languages
    ) as entry:
        path = entry / "subwords.model"
        if not _is_sealed(entry, path):
            sample = _sample(texts, shares)
            say(f"learning subwords from {len(sample):,} of {sum(t.lines for t in texts):,} lines")
            write_whole(path, learn(sample, settings, languages))
            _seal(entry, path)
        return Subwords(path.read_bytes())


def characters(texts: Sequence[Text], weights: Sequence[float], coverage: float) -> int:
    """Count the characters that `learned_subwords` will give a subword of their own."""
    shares = _shares(texts, weights)
    with _entry([text.digest for text in texts], shares, coverage, "characters") as entry:
        path = entry / "count"
        if not _is_sealed(entry, path):
            write_whole(path, str(count_characters(_sample(texts, shares), coverage)).encode())
            _seal(entry, path)
        return int(path.read_bytes())


def _shares(texts: Sequence[Text], weights: Sequence[float]) -> list[float]:
    budget = SAMPLE_BYTES / sum(text.size * w for text, w in zip(texts, weights, strict=True))
    return [min(1.0, weight * budget) for weight in weights]


def _sample(texts: Sequence[Text], shares: Sequence[float]) -> list[str]:
    # A seed of its own: runs that differ only in theirs share one vocabulary.
    draw = random.Random(0).random
    return [
        line for text, share in zip(texts, shares, strict=True) for line in text if draw() < share
    ]


def encoded(text: Text, subwords: Subwords) -> Encoded:
    dtype = np.dtype("<u2" if len(subwords) <= 2**16 else "<u4")
    return stored(text, [subwords.digest], dtype, map(subwords.encode, in_chunks(text)))


def keys(corpus: Bitext) -> Keys:
    return Keys(side_keys(corpus.source), side_keys(corpus.target))


def side_keys(text: Text) -> np.ndarray:
    chunks = ([[key_of(line)] for line in chunk] for chunk in in_chunks(text))
    return stored(text, ["keys"], np.dtype("<u8"), chunks).tokens[: text.lines]


def stored(
    text: Text, ingredients: list[object], dtype: np.dtype, chunks: Iterable[list[list[int]]]
) -> Encoded:
    """Return numbers for each line of `text`. `chunks` is read only if no entry holds them yet."""
    with _entry(text.digest, *ingredients) as entry:
        paths = entry / "tokens", entry / "offsets"
        if not _is_sealed(entry, *paths):
            _write(text, *paths, dtype, chunks)
            _seal(entry, *paths)
        return Encoded(_map(paths[0], dtype), _map(paths[1], np.dtype("<i8")))


def _write(
    text: Text, tokens_path: Path, offsets_path: Path, dtype: np.dtype,
    chunks: Iterable[list[list[int]]],
) -> None:  # fmt: skip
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
        tokens.write(bytes(dtype.itemsize))


def _seal(entry: Path, *paths: Path) -> None:
    write_whole(entry / "checksum", _checksum(paths))


def _is_sealed(entry: Path, *paths: Path) -> bool:
    """Whether the files are as they were written. Scratch space gets cleaned up and damaged."""
    try:
        return (entry / "checksum").read_bytes() == _checksum(paths)
    except FileNotFoundError:
        return False


def _checksum(paths: Iterable[Path]) -> bytes:
    value = 0
    for path in paths:
        with path.open("rb") as file:
            while block := file.read(2**20):
                value = zlib.crc32(block, value)
    return str(value).encode()


def _map(path: Path, dtype: np.dtype) -> np.ndarray:
    return np.asarray(np.memmap(path, dtype, mode="r"))
