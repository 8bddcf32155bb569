"""Links between words, turned into the links between subwords that JointAlign trains on."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import accumulate, islice, product, starmap

from eal_nmt.data import cache
from eal_nmt.data.cache import Encoded
from eal_nmt.data.formats.corpus import Bitext
from eal_nmt.data.links import linked_words
from eal_nmt.data.subwords import WORD_START, Subwords
from eal_nmt.system.errors import UserError

_LINES_AT_ONCE = 2000


def subword_links(corpus: Bitext, subwords: Subwords, max_tokens: int) -> Encoded | None:
    """Link every subword of a word to every subword of its partner. Line i stays line i."""
    source, target, links = corpus.source, corpus.target, corpus.links
    if links is None:
        return None
    length = lru_cache(2**18)(lambda word: len(subwords.encode_words([word])[0]))

    def of_pair(
        sources: list[str], targets: list[str], word_links: Iterable[tuple[int, int]]
    ) -> list[int]:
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
