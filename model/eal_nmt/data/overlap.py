"""Sentences as 64-bit hashes, by which one set is looked for in another."""

from collections.abc import Iterable
from hashlib import blake2b
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

_AT_ONCE = 2**20


def key_of(sentence: str) -> int:
    """Sentences that differ only in white space or in how accents are composed are the same."""
    clean = " ".join(normalize("NFC", sentence).split())
    return int.from_bytes(blake2b(clean.encode(), digest_size=8).digest())


BLANK = np.uint64(key_of(""))


class Keys(NamedTuple):
    """The keys of a corpus, line by line."""

    source: np.ndarray
    target: np.ndarray

    def at(self, lines: np.ndarray | slice) -> "Keys":
        return Keys(self.source[lines], self.target[lines])

    def filled(self) -> np.ndarray:
        return (self.source != BLANK) & (self.target != BLANK)


class Overlap(NamedTuple):
    """How many of a set's `lines` another text has, on either side and in either direction."""

    lines: int
    sources: int
    targets: int
    pairs: int

    def __str__(self) -> str:
        return (
            f"{self.sources:,} sources, {self.targets:,} targets and {self.pairs:,} whole pairs "
            f"of {self.lines:,}"
        )


def keys_of(sources: Iterable[str], targets: Iterable[str]) -> Keys:
    return Keys(*(np.fromiter(map(key_of, side), np.uint64) for side in (sources, targets)))


def overlap(held_out: Keys, others: Iterable[Keys]) -> Overlap:
    sources, targets, pairs = np.zeros((3, len(held_out.source)), bool)
    for other in others:
        for start in range(0, len(other.source), _AT_ONCE):
            part = other.at(slice(start, start + _AT_ONCE))
            sentences = np.concatenate(part)
            sources |= np.isin(held_out.source, sentences)
            targets |= np.isin(held_out.target, sentences)
            # A sum is the same for a pair and its reverse.
            pairs |= np.isin(held_out.source + held_out.target, part.source + part.target)
    sources &= held_out.source != BLANK
    targets &= held_out.target != BLANK
    pairs &= held_out.filled()
    return Overlap(len(sources), *(int(hits.sum()) for hits in (sources, targets, pairs)))
