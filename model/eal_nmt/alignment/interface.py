"""What every kind of aligner takes and gives."""

import html
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol
from unicodedata import normalize

import numpy as np

from eal_nmt.data.links import Links
from eal_nmt.data.markup import Span

WordPair = tuple[Sequence[str], Sequence[str]]  # the source's words, and the target's
Pairs = Callable[[], Iterable[WordPair]]  # reads a text anew at each call
Advance = Callable[[int], None] | None  # is told how many more pairs are done


class RawWords(list[str]):
    """The words of a raw line, which remember where they stand in it."""

    def __init__(self, line: str, spans: Sequence[Span], is_markup: bool = False) -> None:
        words = (line[start:end] for start, end in spans)
        super().__init__(normalize("NFC", html.unescape(w) if is_markup else w) for w in words)
        self.line, self.spans = line, spans


class Alignment(NamedTuple):
    links: Links
    probs: np.ndarray  # [source words, target words]

    def linked_share(self) -> float:
        """Return the share of the pair's words that are linked, with less for a doubtful link."""
        return 2 * float((self.probs**2).sum()) / sum(self.probs.shape)


class WordAligner(Protocol):
    @property
    def shows(self) -> str:
        """A few words on what its `probs` are."""

    def require_fit(self, pairs: Pairs) -> None:
        """Refuse a text that has too long a line, or whose sides are clearly swapped."""

    def align_words(
        self, pairs: Iterable[WordPair], heuristic: str | None = None, advance: Advance = None
    ) -> Iterator[Alignment]:
        """Yield each pair's result in order. A `heuristic` joins each direction's best links."""


def in_blocks(pairs: Iterable[WordPair], cells: int) -> Iterator[list[WordPair]]:
    """Group pairs until their matrices have so many cells, which bounds the memory of a group."""
    block, size = [], 0
    for pair in pairs:
        block.append(pair)
        size += (len(pair[0]) + 4) * (len(pair[1]) + 4)  # The shortest pair takes room too.
        if size >= cells:
            yield block
            block, size = [], 0
    if block:
        yield block


def links_where(chosen: np.ndarray) -> Links:
    rows, columns = chosen.nonzero()
    return set(zip(rows.tolist(), columns.tolist(), strict=True))
