"""A bilingual word list from a corpus and its links."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from eal_nmt.data.links import LinkedWords
from eal_nmt.data.words import headword, lower


class Entry(NamedTuple):
    source: str
    target: str
    links: int
    target_given_source: float
    source_given_target: float


def lexicon(pairs: Iterable[LinkedWords], min_count: int) -> list[Entry]:
    """Count linked words, whatever their case and what clings to them.

    Entries are sorted by source word, then with the most links first.
    """
    written = Counter((source[i], target[j]) for source, target, links in pairs for i, j in links)
    source_spellings = _spellings((source, n) for (source, _), n in written.items())
    target_spellings = _spellings((target, n) for (_, target), n in written.items())
    counts = Counter[tuple[str, str]]()
    sources, targets = Counter[str](), Counter[str]()
    for (source, target), count in written.items():
        source, target = source_spellings[source], target_spellings[target]
        counts[source, target] += count
        sources[source] += count
        targets[target] += count
    entries = [
        Entry(source, target, count, count / sources[source], count / targets[target])
        for (source, target), count in counts.items()
        if count >= min_count
    ]
    return sorted(entries, key=lambda entry: (entry.source, -entry.links, entry.target))


def _spellings(words: Iterable[tuple[str, int]]) -> dict[str, str]:
    """Map each word to its headword's commonest spelling. Of two as common, lower case wins."""
    counts, headwords = Counter[str](), dict[str, str]()
    for word, count in words:
        if word not in headwords:
            headwords[word] = headword(word)
        counts[headwords[word]] += count

    def key(spelling: str) -> str:
        turkish = lower(spelling.replace("I", "ı"))  # Işık is ışık, if the text has that word.
        return turkish if turkish in counts else lower(spelling)

    ranked = sorted(counts, key=lambda spelling: (counts[spelling], spelling.islower(), spelling))
    commonest = {key(spelling): spelling for spelling in ranked}
    return {word: commonest[key(spelling)] for word, spelling in headwords.items()}
