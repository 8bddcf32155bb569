"""A bilingual word list from a corpus and its links."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from eal_nmt.data.formats.corpus import Bitext
from eal_nmt.data.links import linked_words
from eal_nmt.data.words import bare
from eal_nmt.system.progress import Progress


class Entry(NamedTuple):
    source: str
    target: str
    links: int
    target_given_source: float
    source_given_target: float


def lexicon(corpus: Bitext) -> list[Entry]:
    """Count linked words, whatever their case and the punctuation that clings to them.

    Each is shown in its commonest spelling. Entries are sorted by source word, then with the most
    links first.
    """
    assert corpus.links is not None
    written: Counter[tuple[str, str]] = Counter()
    with Progress("counting links", corpus.source.lines) as progress:
        for source, target, links in linked_words(corpus.source, corpus.target, corpus.links):
            written.update((source[i], target[j]) for i, j in links)
            progress.advance()
    shown = [_commonest((pair[side], n) for pair, n in written.items()) for side in (0, 1)]
    pairs: Counter[tuple[str, str]] = Counter()
    sources: Counter[str] = Counter()
    targets: Counter[str] = Counter()
    for (source_word, target_word), count in written.items():
        source_word, target_word = shown[0][source_word], shown[1][target_word]
        pairs[source_word, target_word] += count
        sources[source_word] += count
        targets[target_word] += count
    entries = [Entry(s, t, n, n / sources[s], n / targets[t]) for (s, t), n in pairs.items()]
    return sorted(entries, key=lambda entry: (entry.source, -entry.links, entry.target))


def _commonest(counts: Iterable[tuple[str, int]]) -> dict[str, str]:
    """Map each word to the commonest spelling of its kind. Of two as common, lower case wins."""
    spellings: Counter[str] = Counter()
    bared = {}
    for word, count in counts:
        bared[word] = bare(word)
        spellings[bared[word]] += count
    best = {own.lower(): own for own in sorted(spellings, key=lambda own: (spellings[own], own))}
    return {word: best[own.lower()] for word, own in bared.items()}
