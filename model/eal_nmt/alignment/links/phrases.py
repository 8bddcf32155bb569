"""A phrase table from a corpus and its links (Koehn, Och and Marcu, 2003)."""

import heapq
import marshal
import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import accumulate, chain, groupby, islice, starmap
from math import prod
from operator import itemgetter
from typing import IO, Any, NamedTuple

from eal_nmt.data.links import LinkedWords, Links
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import printable, tracked

LONGEST = 7
_ROWS_IN_MEMORY, _ROWS_IN_BLOCK = 200_000, 500
_NULL, _END = "", " ||| "
_ESCAPES = str.maketrans({"|": "&#124;", "[": "&#91;", "]": "&#93;"})  # as Moses writes them
_NEEDS_ESCAPE = re.compile(r"[|\[\]\x00-\x1f\x7f-\x9f\u2028\u2029]")
_LINE = "%s ||| %s ||| %.6g %.6g %.6g %.6g ||| %s ||| %d %d %d"

Row = tuple[Any, ...]  # Plain tuples sort and serialise several times as fast as named ones.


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
        if _NEEDS_ESCAPE.search(self.source + self.target):
            return _LINE % (_escape(self.source), _escape(self.target), *self[2:])
        return _LINE % self


def phrase_table(pairs: Iterable[LinkedWords], longest: int) -> Iterator[Phrase]:
    """All pairs are read before the first row. The phrases are sorted in a temporary file."""
    words = _WordCounts()
    try:
        with tempfile.TemporaryFile() as file:
            # A pair with no link is no evidence that its words have no translation.
            corpus = _spool((words.add(*pair) for pair in pairs if pair[2]), file)
            corpus = tracked(corpus, "extracting phrases", words.pairs)
            rows = chain.from_iterable(_extract(pair, words, longest) for pair in corpus)
            by_target = _sort(rows, file)
            by_source = _sort(_count(by_target), file)
            yield from _score(by_source, words)
    except OSError as error:
        raise UserError(
            f"cannot sort the phrases: {error.strerror}. Set TMPDIR to a larger disk."
        ) from error


class _WordCounts:
    """How often two words are linked. An unlinked word counts as linked to NULL."""

    def __init__(self) -> None:
        self.pairs = 0
        self.unescaped: dict[str, str] = {}
        self._links = Counter[tuple[str, str]]()
        self._sources, self._targets = Counter[str](), Counter[str]()

    def add(self, source: list[str], target: list[str], links: Links) -> LinkedWords:
        sources, targets = map(set, zip(*links, strict=True))
        linked = [(source[i], target[j]) for i, j in links]
        linked += [(word, _NULL) for i, word in enumerate(source) if i not in sources]
        linked += [(_NULL, word) for j, word in enumerate(target) if j not in targets]
        self._links.update(linked)
        self._sources.update(map(itemgetter(0), linked))
        self._targets.update(map(itemgetter(1), linked))
        self.pairs += 1
        return source, target, links

    def source_prob(self, word: str, partners: list[str]) -> float:
        shares = [self._links[word, other] / self._targets[other] for other in partners or [_NULL]]
        return sum(shares) / len(shares)

    def target_prob(self, word: str, partners: list[str]) -> float:
        shares = [self._links[other, word] / self._sources[other] for other in partners or [_NULL]]
        return sum(shares) / len(shares)

    def escape(self, words: list[str]) -> list[str]:
        if not _NEEDS_ESCAPE.search("".join(words)):
            return words
        self.unescaped.update((_escape(word), word) for word in words if _NEEDS_ESCAPE.search(word))
        return list(map(_escape, words))

    def phrase(self, field: str) -> str:
        text = field.removesuffix(_END)
        if "&#" in text or "\\" in text:
            return " ".join(self.unescaped.get(word, word) for word in text.split(" "))
        return text


def _escape(text: str) -> str:
    return printable(text).translate(_ESCAPES)


def _extract(pair: LinkedWords, words: _WordCounts, longest: int) -> Iterator[Row]:
    """Yield (target, source, links, both lexical weights) for each consistent pair of phrases.

    A phrase is spelt as its field in the table, so that rows sort as the table's lines do.
    """
    source, target, links = pair
    by_source: list[list[int]] = [[] for _ in source]
    by_target: list[list[int]] = [[] for _ in target]
    for i, j in (ordered := sorted(links)):
        by_source[i].append(j)
        by_target[j].append(i)
    # No link leaves a phrase pair, so a word has the same factor in each.
    source_probs = [
        words.source_prob(word, [target[j] for j in by_source[i]]) for i, word in enumerate(source)
    ]
    target_probs = [
        words.target_prob(word, [source[i] for i in by_target[j]]) for j, word in enumerate(target)
    ]
    source, target = words.escape(source), words.escape(target)
    offsets = [0, *accumulate(map(len, by_source))]
    names = _link_names(min(longest, max(len(source), len(target))))
    for start, stop, lefts, rights in _consistent(by_source, by_target, longest):
        source_field = " ".join(source[start:stop]) + _END
        source_weight = prod(source_probs[start:stop])
        inside = ordered[offsets[start] : offsets[stop]]
        for left in lefts:
            inner = " ".join([names[i - start][j - left] for i, j in inside])
            for right in rights:
                if right - left <= longest:
                    target_field = " ".join(target[left:right]) + _END
                    target_weight = prod(target_probs[left:right])
                    yield target_field, source_field, inner, source_weight, target_weight


@lru_cache(64)
def _link_names(words: int) -> list[list[str]]:
    return [[f"{i}-{j}" for j in range(words)] for i in range(words)]


def _consistent(
    by_source: list[list[int]], by_target: list[list[int]], longest: int
) -> Iterator[tuple[int, int, range, range]]:
    """Yield each source span that no link leaves, and where its target span may start and stop."""
    first = [min(partners, default=len(by_source)) for partners in by_target]
    last = [max(partners, default=-1) for partners in by_target]
    for start in range(len(by_source)):
        low, high = len(by_target), 0
        for stop in range(start + 1, min(start + longest, len(by_source)) + 1):
            if partners := by_source[stop - 1]:
                low, high = min(low, partners[0]), max(high, partners[-1] + 1)
            if low >= high:
                continue
            if high - low > longest or min(first[low:high]) < start:
                break
            if max(last[low:high]) < stop:
                left, right = low, high  # Unlinked neighbours may join the target's span.
                while left > max(0, high - longest) and not by_target[left - 1]:
                    left -= 1
                while right < min(len(by_target), low + longest) and not by_target[right]:
                    right += 1
                yield start, stop, range(left, low + 1), range(high, right + 1)


def _count(by_target: Iterable[Row]) -> Iterator[Row]:
    """Merge equal rows. The count is negated, so that a pair's commonest links sort first."""
    for target, rows in groupby(by_target, itemgetter(0)):
        counts: dict[Row, int] = {}
        for row in rows:
            counts[row] = counts.get(row, 0) + 1
        of_target = sum(counts.values())
        for (_, source, links, source_weight, target_weight), count in counts.items():
            yield source, target, -count, links, source_weight, target_weight, of_target


def _score(by_source: Iterable[Row], words: _WordCounts) -> Iterator[Phrase]:
    for source_field, rows in groupby(by_source, itemgetter(0)):
        commonest: list[Row] = []
        counts: dict[str, int] = {}
        for row in rows:
            if row[1] not in counts:
                commonest.append(row)
            counts[row[1]] = counts.get(row[1], 0) - row[2]
        source, of_source = words.phrase(source_field), sum(counts.values())
        for _, target_field, _, links, source_weight, target_weight, of_target in commonest:
            count = counts[target_field]
            yield Phrase(
                source, words.phrase(target_field),
                count / of_target, source_weight, count / of_source, target_weight,
                links, of_target, of_source, count,
            )  # fmt: skip


def _sort(rows: Iterator[Row], file: IO[bytes]) -> Iterator[Row]:
    """An external merge sort. It reads all rows at once."""
    runs = []
    while run := sorted(islice(rows, _ROWS_IN_MEMORY)):
        runs.append(_spool(iter(run), file))
    return heapq.merge(*runs)


def _spool(rows: Iterator[Row], file: IO[bytes]) -> Iterator[Row]:
    """Append all rows to the file at once, and read them back a block at a time."""
    blocks = []
    while block := list(islice(rows, _ROWS_IN_BLOCK)):
        blocks.append((file.seek(0, os.SEEK_END), file.write(marshal.dumps(block))))

    def load(offset: int, size: int) -> list[Row]:
        file.seek(offset)
        return marshal.loads(file.read(size))

    return chain.from_iterable(starmap(load, blocks))
