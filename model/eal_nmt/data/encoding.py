"""From a corpus to the pairs that can be trained on, as subwords."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import accumulate, islice, product, starmap

import numpy as np

from eal_nmt.batch import BACK_TRANSLATED, REVERSE, Example
from eal_nmt.data import cache
from eal_nmt.data.cache import Encoded
from eal_nmt.data.formats.corpus import Bitext
from eal_nmt.data.formats.text import Text
from eal_nmt.data.links import Links, linked_words
from eal_nmt.data.subwords import WORD_START, Subwords
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import counted, name_lines, say

_MOST_IN_BYTES = 0.2
_LINES_AT_ONCE = 2000


@dataclass(frozen=True)
class EncodedCorpus:
    source: Encoded
    target: Encoded
    tag: list[int]  # the target's language, if any, and whether the source is back-translated
    lines: np.ndarray  # the pairs in use, as line numbers from 0
    skipped: dict[str, list[int]] = field(default_factory=dict)  # by reason, line numbers from 1
    links: Encoded | None = None  # for each line: source subword, target subword, and so on
    swapped: bool = False  # whether the sides have changed places since the links were made
    weight: float = 1.0

    def __len__(self) -> int:
        return len(self.lines)

    def example(self, place: int) -> Example:
        line = int(self.lines[place])
        links = None if self.links is None else self.links.line(line).reshape(-1, 2)
        if links is not None and self.swapped:
            links = links[:, ::-1]
        return Example(self.tag, self.source.line(line), self.target.line(line), links)

    def reverse(self) -> "EncodedCorpus":
        return replace(self, source=self.target, target=self.source, tag=[REVERSE], swapped=True)

    def lengths(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the subwords of each pair's source and target, without the tag and EOS."""
        source, target = (
            np.diff(side.offsets)[self.lines].astype(np.int16)
            for side in (self.source, self.target)
        )
        return source, target


def encode(
    bitext: Bitext, subwords: Subwords, max_tokens: int, withheld: np.ndarray | None = None
) -> EncodedCorpus:
    """Leave out and name the pairs that are blank, too long or `withheld` for validation."""
    sides = cache.encoded(bitext.source, subwords), cache.encoded(bitext.target, subwords)
    blank, long = np.zeros((2, bitext.source.lines), bool)
    held = np.zeros_like(blank) if withheld is None else withheld
    for text, side in zip((bitext.source, bitext.target), sides, strict=True):
        lengths = np.diff(side.offsets)
        blank |= lengths == 0
        long |= lengths > max_tokens
        sample = side.tokens[: side.offsets[-1] : 1 + len(side.tokens) // 2**20]
        if (share := subwords.share_in_bytes(sample)) > _MOST_IN_BYTES:
            say(
                f"note: {share:.0%} of the tokens of {text.name} are single bytes, since the "
                "subwords lack its characters. A model learns such text poorly. Train a new one "
                "on it, with enough data.subwords."
            )
    long &= ~blank
    reasons = {"a blank side": blank, f"over {max_tokens} subwords (data.max_tokens)": long}
    reasons["a sentence that is held out for validation"] = held & ~(blank | long)
    lines = np.flatnonzero(~(blank | long | held)).astype(np.uint32)
    skipped = {why: (np.flatnonzero(hit) + 1).tolist() for why, hit in reasons.items() if hit.any()}
    if len(lines) == 0:
        raise UserError(f"{bitext.name}: there is no usable pair: each has {' or '.join(skipped)}.")
    for reason, numbers in skipped.items():
        pairs = counted(len(numbers), "pair")
        say(f"{bitext.name}: skipped {pairs} with {reason}: {name_lines(numbers)}")
    links = _subword_links(bitext, bitext.links, subwords, max_tokens) if bitext.links else None
    tag = subwords.tag(bitext.language)
    if bitext.files.back_translated:
        tag.append(BACK_TRANSLATED)
    return EncodedCorpus(*sides, tag, lines, skipped, links, weight=bitext.files.weight)


def sampling_shares(sizes: list[int], weights: list[float], temperature: float) -> list[float]:
    """Return each corpus's share of an epoch."""
    tempered = [w * size ** (1 / temperature) for size, w in zip(sizes, weights, strict=True)]
    return [value / sum(tempered) for value in tempered]


def _subword_links(corpus: Bitext, links: Text, subwords: Subwords, max_tokens: int) -> Encoded:
    """Link every subword of a word to every subword of its partner, for JointAlign."""
    source, target = corpus.source, corpus.target
    length = lru_cache(2**18)(lambda word: len(subwords.encode_words([word])[0]))

    def of_pair(sources: list[str], targets: list[str], word_links: Links) -> list[int]:
        if max(len(sources), len(targets)) > 2 * max_tokens:
            return []  # training skips this pair, and its bounds would take long
        source_bounds = _bounds(sources, subwords, length)
        target_bounds = _bounds(targets, subwords, length)
        if max(source_bounds[-1], target_bounds[-1]) > max_tokens:
            return []
        flat: list[int] = []
        for i, j in word_links:
            for link in product(range(*source_bounds[i : i + 2]), range(*target_bounds[j : j + 2])):
                flat += link
        return flat

    lines = starmap(of_pair, linked_words(source, target, links))
    chunks = iter(lambda: list(islice(lines, _LINES_AT_ONCE)), [])
    ingredients = ["links", source.digest, target.digest, subwords.digest, max_tokens]
    encoded = cache.stored(links, ingredients, "<u2", chunks)
    if encoded.offsets[-1] == 0:
        raise UserError(f"{links.name} holds no link to train on.")
    return encoded


def _bounds(words: list[str], subwords: Subwords, length: Callable[[str], int]) -> list[int]:
    """Return where each word starts among its line's subwords, and where the last one ends."""
    line = " ".join(words)
    if WORD_START not in line and "\ufffd" not in line and line.isprintable():
        return [0, *accumulate(map(length, words))]
    # Such a line is not the sum of its words: the encoder drops some of it.
    beginnings = [" ".join(words[:count]) for count in range(len(words) + 1)]
    return [len(ids) for ids in subwords.encode(beginnings)]
