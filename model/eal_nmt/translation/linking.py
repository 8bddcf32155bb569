"""The model's links between the words of a sentence and those of its translation."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import regex

from eal_nmt.alignment.interface import links_where
from eal_nmt.alignment.links.projection import AlignedPair
from eal_nmt.alignment.neural.attention import RunAligner
from eal_nmt.data.links import Links
from eal_nmt.data.markup import Span
from eal_nmt.data.patterns import UNSPACED
from eal_nmt.data.subwords import WORD_START
from eal_nmt.data.words import is_unsegmented, spaced_spans, word_spans
from eal_nmt.translation.items import masked, without_tags

MAX_CHARACTERS = 2000  # of a source sentence whose links are read
_COMMON_PIECES = 128


class Words(NamedTuple):
    text: str
    spans: list[Span]


class LinePair(NamedTuple):
    source: str
    target: str
    sentences: list[tuple[Sequence[int], Span]]  # the offsets in the source, and the target's span


def words_of(text: str, whole: Sequence[Span] = ()) -> Words:
    """Each of the `whole` spans is one word."""
    filled = masked(text, whole, "\ufffc")
    others = (span for span in word_spans(filled) if "\ufffc" not in filled[slice(*span)])
    return Words(text, sorted([*others, *whole]))


class Linker:
    def __init__(self, aligner: RunAligner) -> None:
        self._aligner, self._subwords = aligner, aligner.subwords
        learned = self._subwords.pieces[self._subwords.first_text_id + 256 :]  # the commonest first
        words = (piece[1:] for piece in learned[:_COMMON_PIECES] if piece.startswith(WORD_START))
        self.common_words = set(words)

    def recased(self, text: str) -> str:
        """Spell a sentence in capitals as the training text would have, at the same length."""
        if not text.isupper() or UNSPACED.search(text):
            return text

        def usual(word: regex.Match[str]) -> str:
            spelling = word[0].lower()
            if self._aligner.spelling.cased:
                is_first = not text[: word.start()].strip()
                spelling = word[0].title() if is_first else self._aligner.spelling.recased(spelling)
            return spelling if len(spelling) == len(word[0]) else word[0]

        return regex.sub(r"\b\p{Lu}+\b", usual, text)

    def align(self, pairs: Sequence[tuple[Words, Words]]) -> Iterator[tuple[AlignedPair, Links]]:
        """Align each pair in the very subwords that the model read and wrote."""
        encoded = [(*self._encode(source), *self._encode(target)) for source, target in pairs]
        alignments = self._aligner.align_encoded([(x, y) for x, _, y, _ in encoded])
        for (source, target), (_, rows, _, columns), (links, probs) in zip(
            pairs, encoded, alignments, strict=True
        ):
            linked, cells = np.zeros(probs.shape, bool), np.ix_(rows, columns)
            for link in links:
                linked[link] = True
            pair = AlignedPair(source.text, target.text, source.spans, target.spans, probs[cells])
            yield pair, links_where(linked[cells])

    def _encode(self, words: Words) -> tuple[list[list[int]], list[int]]:
        """Group the subwords by the word in which they start, and give each word its group."""
        starts, groups = [start for start, _ in words.spans], dict[int, list[int]]()
        for index, start, _ in self._subwords.locate(self.recased(words.text)) if starts else ():
            groups.setdefault(_word_at(starts, start), []).append(index)
        heads = list(groups)
        return list(groups.values()), [_word_at(heads, n) for n in range(len(starts))]

    def link_lines(self, lines: Sequence[LinePair]) -> Iterator[tuple[Links, list[str]]]:
        """Yield each line's links, counted as by `eal align`, and its source words with none."""
        sides = [line.source for line in lines], [line.target for line in lines]
        cut_source, cut_target = (word_spans if is_unsegmented(s) else spaced_spans for s in sides)
        aligned = self.align([pair for line in lines for pair in _sentence_words(line)])
        for line in lines:
            source_starts = [start for start, _ in cut_source(line.source)]
            target_starts = [start for start, _ in cut_target(line.target)]
            links, unlinked = Links(), []
            for offsets, (target_start, _) in line.sentences:
                pair, pair_links = next(aligned)
                if pair.source.split() == pair.target.split():  # a copy
                    pair_links = {(n, n) for n in range(len(pair.source_words))}
                rows = [_word_at(source_starts, offsets[n]) for n, _ in pair.source_words]
                columns = [_word_at(target_starts, target_start + n) for n, _ in pair.target_words]
                links |= {(rows[i], columns[j]) for i, j in pair_links}
                for i in sorted({*range(len(rows))} - {i for i, _ in pair_links}):
                    unlinked.append(pair.source[slice(*pair.source_words[i])])
            yield links, [word for word in unlinked if any(map(str.isalnum, word))]


def _word_at(starts: list[int], offset: int) -> int:
    return max(0, bisect_right(starts, offset) - 1)


def _sentence_words(line: LinePair) -> Iterator[tuple[Words, Words]]:
    for offsets, span in line.sentences:
        source, target = "".join(line.source[n] for n in offsets), line.target[slice(*span)]
        if len(source) > MAX_CHARACTERS:
            source = target = ""
        yield words_of(without_tags(source)[0]), words_of(without_tags(target)[0])
