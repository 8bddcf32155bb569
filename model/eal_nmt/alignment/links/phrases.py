"""A phrase table from a corpus and its links (Koehn, Och and Marcu, 2003)."""

import math
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import groupby
from typing import NamedTuple

from eal_nmt.data.links import Links, parse, swapped
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import Progress, printable

LONGEST = 7
_PAIRS_AT_ONCE = 200_000  # of phrases, which are counted in memory before they go to the disk
_NULL = ""
_ESCAPES = str.maketrans({"|": "&#124;", "[": "&#91;", "]": "&#93;"})  # Moses's own
# Phrases are sorted as the table's lines are, bytewise.
_COUNTED = """
    SELECT source, target, links, count, of_target, SUM(count) OVER (PARTITION BY source) FROM (
        SELECT source, target, links, SUM(count) AS count,
            SUM(SUM(count)) OVER (PARTITION BY target) AS of_target
        FROM found GROUP BY target, source, links
    ) ORDER BY field(source), field(target), source, target, count DESC, links
"""

Span = tuple[int, int]  # from a word to just before another


class Phrase(NamedTuple):
    source: str
    target: str
    source_given_target: float
    source_lexical_weight: float
    target_given_source: float
    target_lexical_weight: float
    links: str  # the commonest within the pair, from which the lexical weights come
    target_count: int
    source_count: int
    pair_count: int

    def __str__(self) -> str:
        """Return its line of a Moses phrase table."""
        scores, counts = " ".join(f"{s:.6g}" for s in self[2:6]), " ".join(map(str, self[7:]))
        return f"{_field(self.source)}{_field(self.target)}{scores} ||| {self.links} ||| {counts}"


def _field(text: str) -> str:
    return f"{printable(text)} ".translate(_ESCAPES) + "||| "


def consistent(
    sources: int, targets: int, links: Links, longest: int
) -> Iterator[tuple[Span, Span]]:
    """Yield each pair of spans that holds a link, and that no link leaves."""
    by_source: list[list[int]] = [[] for _ in range(sources)]
    first, last = [sources] * targets, [-1] * targets  # of each target word's source words
    for i, j in links:
        by_source[i].append(j)
        first[j], last[j] = min(first[j], i), max(last[j], i)
    for start in range(sources):
        low, high = targets, 0
        for stop in range(start + 1, min(start + longest, sources) + 1):
            for j in by_source[stop - 1]:
                low, high = min(low, j), max(high, j + 1)
            if low >= high:
                continue
            if high - low > longest or min(first[low:high]) < start:
                break
            if max(last[low:high]) >= stop:
                continue
            # Unlinked neighbours may join the target's span.
            for left in range(low, max(high - longest, 0) - 1, -1):
                if left < low and last[left] >= 0:
                    break
                for right in range(high, min(left + longest, targets) + 1):
                    if right > high and last[right - 1] >= 0:
                        break
                    yield (start, stop), (left, right)


class _Words:
    """One direction's word translations, as shares of each word's links."""

    def __init__(self) -> None:
        self.counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.totals: Counter[str] = Counter()

    def add(self, given: str, made: str) -> None:
        self.counts[given][made] += 1
        self.totals[given] += 1

    def weight(self, given: Sequence[str], made: Sequence[str], links: Links) -> float:
        partners: list[list[str]] = [[] for _ in made]
        for i, j in sorted(links):
            partners[j].append(given[i])
        return math.prod(
            sum(self.counts[other][word] / self.totals[other] for other in own or [_NULL])
            / max(len(own), 1)
            for word, own in zip(made, partners, strict=True)
        )


def phrase_table(
    pairs: Iterable[tuple[list[str], list[str], Links]], lines: int, longest: int
) -> Iterator[Phrase]:
    """All pairs are read before the first row. SQLite counts and sorts in temporary files."""
    there, back = _Words(), _Words()
    try:
        with closing(sqlite3.connect("")) as store:
            store.create_function("field", 1, _field, deterministic=True)
            store.execute("PRAGMA temp_store = FILE")
            store.execute("PRAGMA cache_size = -65536")  # in KiB
            store.execute("CREATE TABLE found (source TEXT, target TEXT, links TEXT, count INT)")
            with Progress("extracting phrases", lines) as progress:
                for counts in _extracted(pairs, longest, there, back, progress):
                    rows = ((*key, count) for key, count in counts.items())
                    store.executemany("INSERT INTO found VALUES (?, ?, ?, ?)", rows)
            for (source, target), group in groupby(store.execute(_COUNTED), lambda row: row[:2]):
                (_, _, links, count, of_target, of_source), *others = group
                count += sum(row[3] for row in others)
                words, inner = (source.split(" "), target.split(" ")), parse(links, "", 0)
                yield Phrase(
                    source, target,
                    count / of_target, back.weight(words[1], words[0], swapped(inner)),
                    count / of_source, there.weight(*words, inner),
                    links, of_target, of_source, count,
                )  # fmt: skip
    except sqlite3.OperationalError as error:
        raise UserError(
            f"cannot sort the phrases: {error}. Set TMPDIR to a larger disk."
        ) from error


def _extracted(
    pairs: Iterable[tuple[list[str], list[str], Links]],
    longest: int,
    there: _Words,
    back: _Words,
    progress: Progress,
) -> Iterator[Counter[tuple[str, str, str]]]:
    counts: Counter[tuple[str, str, str]] = Counter()
    for source, target, links in pairs:
        progress.advance()
        if not links:  # no evidence that its words have no translation
            continue
        linked = [(source[i], target[j]) for i, j in links]
        sources, targets = map(set, zip(*links, strict=True))
        linked += [(word, _NULL) for i, word in enumerate(source) if i not in sources]
        linked += [(_NULL, word) for j, word in enumerate(target) if j not in targets]
        for one, other in linked:
            there.add(one, other)
            back.add(other, one)
        by_source: list[list[int]] = [[] for _ in source]
        for i, j in sorted(links):
            by_source[i].append(j)
        for (start, stop), (left, right) in consistent(len(source), len(target), links, longest):
            inner = [f"{i - start}-{j - left}" for i in range(start, stop) for j in by_source[i]]
            counts[" ".join(source[start:stop]), " ".join(target[left:right]), " ".join(inner)] += 1
        if len(counts) >= _PAIRS_AT_ONCE:
            yield counts
            counts = Counter()
    yield counts
