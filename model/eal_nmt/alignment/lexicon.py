"""A bilingual word list from a corpus and its links."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

from eal_nmt.data import links as pharaoh
from eal_nmt.data.links import split_words
from eal_nmt.data.text import side_by_side
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import Progress


class Entry(NamedTuple):
    source: str
    target: str
    links: int
    target_given_source: float
    source_given_target: float


def lexicon(source_path: Path, target_path: Path, links_path: Path) -> list[Entry]:
    """Count linked words. Entries are sorted by source word, then with the most links first."""
    pairs: Counter[tuple[str, str]] = Counter()
    fault = None
    with Progress("counting links", None) as progress:
        lines = side_by_side(source_path, target_path, links_path)
        for number, (source_line, target_line, links_line) in enumerate(lines, 1):
            source, target = split_words(source_line), split_words(target_line)
            links = pharaoh.parse(links_line, links_path, number)
            try:
                pharaoh.require_inside(links, len(source), len(target), links_path, number)
                pairs.update((source[i], target[j]) for i, j in links)
            except UserError as error:
                # Raised last, because files of unequal length are the likelier cause.
                fault = fault or error
            progress.advance()
    if fault is not None:
        raise fault
    sources: Counter[str] = Counter()
    targets: Counter[str] = Counter()
    for (source_word, target_word), count in pairs.items():
        sources[source_word] += count
        targets[target_word] += count
    entries = [Entry(s, t, n, n / sources[s], n / targets[t]) for (s, t), n in pairs.items()]
    return sorted(entries, key=lambda entry: (entry.source, -entry.links, entry.target))
