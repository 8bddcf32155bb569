"""Tells a comparison's languages apart, from its training text alone."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import regex

from eal_nmt.data.formats.corpus import Bitext
from eal_nmt.data.holdout import HeldOut
from eal_nmt.data.words import UNSPACED

_SAMPLE_LINES = 2000
_ORDER = 4
_BUCKET_BITS = 18
_SMOOTHING = 0.01  # the share of a language's probability that is spread over all n-grams
_WORD = regex.compile(rf"{UNSPACED.pattern}|[\p{{L}}\p{{M}}]+")
_FUNCTION_WORDS, _COMMON_WORDS = 30, 500


class Direction(NamedTuple):
    source: str  # a tag, or the name of a training side whose language is no corpus's target
    target: str
    zero_shot: bool = False
    pivot: str | None = None  # if it is zero-shot, and training joins both with one language

    def __str__(self) -> str:
        return f"{self.source}→{self.target}"


class _Side:
    """The words and the character n-grams of the first lines of a corpus's side."""

    def __init__(self, lines: Iterable[str]) -> None:
        sample = list(islice(filter(str.strip, lines), _SAMPLE_LINES))
        self.ngrams = np.bincount(_ngrams(sample)[0], minlength=2**_BUCKET_BITS)
        words = Counter(_WORD.findall(" ".join(sample).lower()))
        self.words = [word for word, _ in words.most_common(_COMMON_WORDS)]

    def similarity(self, other: "_Side") -> float:
        """Return the share of one side's commonest words that are common in the other.

        N-grams would not do: they differ as much between two domains as between two languages.
        """
        return max(
            len(set(first[:_FUNCTION_WORDS]) & set(second)) / max(1, len(first[:_FUNCTION_WORDS]))
            for first, second in ((self.words, other.words), (other.words, self.words))
        )


class Languages:
    """A tag names only a target's language, so each source's is told from its text."""

    def __init__(self, corpora: Sequence[Bitext]) -> None:
        self._sides = [(str(corpus.language), _Side(corpus.target)) for corpus in corpora]
        self._pairs: Counter[tuple[str, str]] = Counter()  # by source and target language
        for corpus in corpora:
            side = _Side(corpus.source)
            source = self._language_of(side) or corpus.source.name
            self._sides.append((source, side))
            self._pairs[source, str(corpus.language)] += corpus.source.lines
        counts: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2**_BUCKET_BITS))
        for name, side in self._sides:
            counts[name] += side.ngrams
        self._names = list(counts)
        shares = np.stack([row / max(1, row.sum()) for row in counts.values()], axis=1)
        self._log_probs = np.log(shares + _SMOOTHING / 2**_BUCKET_BITS)

    def _language_of(self, side: _Side) -> str | None:
        similarity, name = max((side.similarity(other), name) for name, other in self._sides)
        return name if similarity >= 0.5 else None

    def identify(self, lines: Sequence[str]) -> list[str | None]:
        """Return each line's likeliest language by naive Bayes, or none if it has no letter."""
        buckets, line_numbers = _ngrams(lines)
        scores = [np.bincount(line_numbers, row, len(lines)) for row in self._log_probs[buckets].T]
        return [
            self._names[best] if any(map(str.isalpha, line)) else None
            for line, best in zip(lines, np.argmax(scores, axis=0), strict=True)
        ]

    def percent_in(self, language: str, lines: Sequence[str]) -> float:
        return 100 * self.identify(lines).count(language) / len(lines)

    def direction(self, held: HeldOut) -> Direction:
        side, target = _Side(held.sources), str(held.language)
        # The commonest words of a very small set are not yet its language's.
        if len(side.words) == _COMMON_WORDS and self._language_of(side) is None:
            return Direction("unknown", target, True)
        source = self._names[int((side.ngrams @ self._log_probs).argmax())]
        if source == target or (source, target) in self._pairs:
            return Direction(source, target)
        # The best pivot is the one whose weaker step has the most pairs.
        pairs, pivot = max(
            (min(self._pairs[source, name], self._pairs[name, target]), name)
            for name in self._names
        )
        return Direction(source, target, True, pivot if pairs else None)


def _ngrams(lines: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the hash bucket of each n-gram, up to `_ORDER` characters, and the line it is in."""
    padded = [f" {line.lower()} " for line in lines]
    characters = np.frombuffer("".join(padded).encode("utf-32-le"), np.uint32).astype(np.uint64)
    line_numbers = np.repeat(np.arange(len(lines)), list(map(len, padded)))
    hashes, buckets, places = np.zeros_like(characters), [], []
    for offset in range(_ORDER):
        ends = characters[offset:]
        hashes = (hashes[: len(ends)] + ends) * np.uint64(0x9E3779B97F4A7C15)
        within_line = line_numbers[: len(ends)] == line_numbers[offset:]
        buckets.append(hashes[within_line] >> np.uint64(64 - _BUCKET_BITS))
        places.append(line_numbers[offset:][within_line])
    return np.concatenate(buckets).astype(np.int64), np.concatenate(places)
