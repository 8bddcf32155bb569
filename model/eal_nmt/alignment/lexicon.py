"""A bilingual word list from a corpus and its links."""

from collections import Counter
from typing import NamedTuple

from eal_nmt.data.corpus import Bitext
from eal_nmt.data.links import linked_words
from eal_nmt.system.progress import Progress


class Entry(NamedTuple):
    source: str
    target: str
    links: int
    target_given_source: float
    source_given_target: float


def lexicon(corpus: Bitext) -> list[Entry]:
    """Count linked words. Entries are sorted by source word, then with the most links first."""
    assert corpus.links is not None
    pairs: Counter[tuple[str, str]] = Counter()
    with Progress("counting links", corpus.source.lines) as progress:
        for source, target, links in linked_words(corpus.source, corpus.target, corpus.links):
            pairs.update((source[i], target[j]) for i, j in links)
            progress.advance()
    sources: Counter[str] = Counter()
    targets: Counter[str] = Counter()
    for (source_word, target_word), count in pairs.items():
        sources[source_word] += count
        targets[target_word] += count
    entries = [Entry(s, t, n, n / sources[s], n / targets[t]) for (s, t), n in pairs.items()]
    return sorted(entries, key=lambda entry: (entry.source, -entry.links, entry.target))
