"""Subword models and encoded texts, made once and shared by ranks and later runs."""

import random
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from eal_nmt.data.cache_folder import cached
from eal_nmt.data.formats.corpus import Bitext
from eal_nmt.data.formats.lines import in_chunks
from eal_nmt.data.formats.text import Text
from eal_nmt.data.overlap import Keys, key_of
from eal_nmt.data.subwords import Subwords, count_characters, learn
from eal_nmt.settings import DataSettings
from eal_nmt.system.files import replacing, write_whole
from eal_nmt.system.progress import Progress, say

SAMPLE_BYTES = 32 * 2**20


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
    digests, shares = [text.digest for text in texts], _shares(texts, weights)

    def write(path: Path) -> None:
        sample = _sample(texts, shares)
        say(f"learning subwords from {len(sample):,} of {sum(t.lines for t in texts):,} lines")
        write_whole(path, learn(sample, settings, languages))

    ingredients = [digests, shares, settings.subwords, settings.character_coverage, languages]
    [path] = cached(ingredients, ["subwords.model"], write)
    return Subwords(path.read_bytes())


def characters(texts: Sequence[Text], weights: Sequence[float], coverage: float) -> int:
    """Count the characters that `learned_subwords` will make subwords."""
    digests, shares = [text.digest for text in texts], _shares(texts, weights)

    def write(path: Path) -> None:
        write_whole(path, b"%d" % count_characters(_sample(texts, shares), coverage))

    [path] = cached([digests, shares, coverage, "characters"], ["count"], write)
    return int(path.read_bytes())


def _shares(texts: Sequence[Text], weights: Sequence[float]) -> list[float]:
    budget = SAMPLE_BYTES / sum(text.size * w for text, w in zip(texts, weights, strict=True))
    return [min(1.0, weight * budget) for weight in weights]


def _sample(texts: Sequence[Text], shares: Sequence[float]) -> list[str]:
    # The seed is fixed, so that runs with different seeds share one vocabulary.
    draw = random.Random(0).random
    return [
        line for text, share in zip(texts, shares, strict=True) for line in text if draw() < share
    ]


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

    tokens, offsets = cached([text.digest, *ingredients], ["tokens", "offsets"], write)
    return Encoded(
        np.asarray(np.memmap(tokens, dtype, "r")), np.asarray(np.memmap(offsets, "<i8", "r"))
    )
