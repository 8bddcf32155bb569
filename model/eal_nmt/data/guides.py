"""Links between words, turned into the links between subwords that JointAlign trains on."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import accumulate, chain, islice

import numpy as np

from eal_nmt.data import cache
from eal_nmt.data.cache import Encoded
from eal_nmt.data.formats.text import Text
from eal_nmt.data.links import linked_words
from eal_nmt.data.subwords import WORD_START, Subwords
from eal_nmt.system.errors import UserError

_LINES_AT_ONCE = 2000


def subword_links(
    source: Text, target: Text, links: Text, subwords: Subwords, max_tokens: int
) -> Encoded:
    """Link every subword of a word to every subword of its partner. Line i stays line i."""
    lines = _lines(source, target, links, subwords, max_tokens)
    chunks = iter(lambda: list(islice(lines, _LINES_AT_ONCE)), [])
    ingredients = ["links", source.digest, target.digest, subwords.digest, max_tokens]
    found = cache.stored(links, ingredients, np.dtype("<u2"), chunks)
    if found.offsets[-1] == 0:
        raise UserError(f"{links.name} holds no link to train on.")
    return found


def _lines(
    source: Text, target: Text, links: Text, subwords: Subwords, max_tokens: int
) -> Iterator[list[int]]:
    length = lru_cache(2**18)(lambda word: len(subwords.encode_words([word])[0]))
    for sources, targets, linked in linked_words(source, target, links):
        if max(len(sources), len(targets)) > 2 * max_tokens:
            yield []  # the pair is skipped, and would take long
            continue
        across, down = (_bounds(words, subwords, length) for words in (sources, targets))
        if max(across[-1], down[-1]) > max_tokens:
            yield []
            continue
        yield [
            *chain.from_iterable(
                (m, n)
                for i, j in linked
                for m in range(across[i], across[i + 1])
                for n in range(down[j], down[j + 1])
            )
        ]


def _bounds(words: list[str], subwords: Subwords, length: Callable[[str], int]) -> list[int]:
    """Return where each word starts among its line's subwords, and where the last one ends."""
    line = " ".join(words)
    if WORD_START not in line and "\ufffd" not in line and line.isprintable():
        return [0, *accumulate(map(length, words))]
    # Such a line is not the sum of its words: the encoder drops some of it.
    beginnings = [" ".join(words[:count]) for count in range(len(words) + 1)]
    return [len(ids) for ids in subwords.encode(beginnings)]
