"""Find the place in a translation of what it has lost, from the weights between the words."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from eal_nmt.data.subwords import WORD_START, Subwords
from eal_nmt.data.words import UNSPACED
from eal_nmt.translation import verbatim
from eal_nmt.translation.verbatim import Item

_LEAST_SHARE = 0.05  # of the best word's weight, for a neighbour that goes with it

Span = tuple[int, int]  # of characters


class Word(NamedTuple):
    start: int
    end: int
    ids: list[int]


def strays(items: list[Item], text: str) -> list[Item]:
    """Return the numbers of a translation that stand for none of the items."""
    unclaimed, found = verbatim.digits(" ".join(own.text for own in items)), []
    for own in verbatim.items(text):
        if own.kind == "number" and verbatim.digits(own.text) <= unclaimed:
            unclaimed -= verbatim.digits(own.text)
        elif own.kind == "number":
            found.append(own)
    return found


def words_of(text: str, subwords: Subwords) -> list[Word]:
    """Group a text's subwords into words, numbers and marks. Without spaces each is a word."""

    def kind(character: str) -> object:
        alone = UNSPACED.match(character) or not character.isalnum()
        return object() if alone else character.isdecimal()

    words: list[Word] = []
    opened = False  # by a piece that is only a word's start
    for index, start, end in subwords.locate(text):
        begins = subwords.pieces[index].startswith(WORD_START)
        if words and not begins and (opened or subwords.continues_character(index) or (
            0 < start < len(text) and kind(text[start - 1]) == kind(text[start])
        )):  # fmt: skip
            words[-1] = Word(start if opened else words[-1].start, end, [*words[-1].ids, index])
        else:
            words.append(Word(start, end, [index]))
        opened = subwords.pieces[index] == WORD_START
    return words


class Placing:
    """Finds a place in one translation for each of its lost items."""

    def __init__(
        self,
        source: list[Word],
        target: list[Word],
        weights: np.ndarray,
        text: str,
        items: list[Item],
        lost: list[Item],
    ) -> None:
        self.source, self.target, self.weights = source, target, weights
        self.text, self.lost = text, lost
        self.owners, self.picks = weights.argmax(0), weights.argmax(1)
        # What has come through stays, and other numbers are the model's inventions.
        kept = [item for item in items if item not in lost]
        self.taken = [own[:2] for item in kept for own in verbatim.uses(item.text, text)]
        self.strays = [own[:2] for own in strays(kept, text)]
        self.taken += [own[:2] for own in verbatim.items(text) if own[:2] not in self.strays]

    def done(self, marks: dict[Item, str]) -> str:
        edits = []
        copied = {item: self._copy(marks[item]) for item in self.lost if item in marks}
        for item in self.lost:
            own = [i for i, word in enumerate(self.source) if _overlap(word[:2], item[:2])]
            span = copied.get(item) or (own and self._linked(item, own))
            if span:
                self.taken.append(span)
                edits.append((*span, item.text))
            elif own and (place := self._beside(own)) is not None:
                edits.append((place, place, item.text))
        text, done = "", 0
        for start, end, new in sorted(edits, key=lambda edit: edit[:2]):
            text += self.text[done:start]
            if start == 0 < end and self.text[0].isupper() and not verbatim.items(new):
                new = new[0].upper() + new[1:] if new.islower() else new
            before = " " * (bool(text.strip()) and (start == end or text[-1].isalnum()))
            after = " " * (self.text[end : end + 1].isalnum() or start == end == 0)
            if UNSPACED.search(new) and UNSPACED.search(self.text):
                before = after = ""
            text, done = f"{text.rstrip() if before else text}{before}{new}{after}", max(done, end)
        return (text + self.text[done:]).strip()

    def _is_free(self, span: Span) -> bool:
        return not any(_overlap(span, other) for other in self.taken)

    def _copy(self, mark: str) -> Span | None:
        """Return where the model has copied a stand-in."""
        spans = (own[:2] for own in verbatim.uses(mark, self.text))
        if span := next(filter(self._is_free, spans), None):
            self.taken.append(span)
        return span

    def _linked(self, item: Item, own: list[int]) -> Span | None:
        """Return what the model has made of the item: words that are linked to it alone."""
        shares = self.weights[own].sum(0)

        def share(span: Span) -> float:
            return sum(shares[j] for j, w in enumerate(self.target) if _overlap(w[:2], span))

        if item.kind == "number" and (free := list(filter(self._is_free, self.strays))):
            return max(free, key=share)

        def belongs(j: int) -> bool:
            word = self.target[j] if 0 <= j < len(self.target) else None
            return bool(word and self.owners[j] in own and self._is_free(word[:2]))

        def is_word(j: int) -> bool:
            return self.text[slice(*self.target[j][:2])][:1].isalnum()

        linked = [j for j in range(len(self.target)) if belongs(j) and is_word(j)]
        if not linked:
            return None
        first = last = max(linked, key=shares.__getitem__)
        least = _LEAST_SHARE * shares[first]
        while belongs(first - 1) and shares[first - 1] > least:
            first -= 1
        while belongs(last + 1) and shares[last + 1] > least:
            last += 1
        inner = [j for j in range(first, last + 1) if is_word(j)]
        return self.target[inner[0]].start, self.target[inner[-1]].end

    def _beside(self, own: list[int]) -> int | None:
        """Return a place next to the translation of the nearest source word that has a link."""
        mutual = [i for i, j in enumerate(self.picks) if self.owners[j] == i and i not in own]
        if not mutual:
            return None
        nearest = min(mutual, key=lambda i: (min(abs(i - own[0]), abs(i - own[-1])), i))
        place = self.picks[nearest] + (nearest < own[0])
        # Only between words, and not inside what must stay.
        ends = [0, *(one.end for one, other in pairwise(self.target) if self._is_gap(one, other))]
        wanted = self.target[place - 1].end if place else 0
        ends += [len(self.text)] * self.text[-1].isalnum()
        return min(
            (end for end in ends if self._is_free((end, end))), key=lambda end: abs(end - wanted)
        )

    def _is_gap(self, one: Word, other: Word) -> bool:
        closing = other is self.target[-1] and not self.text[-1].isalnum()
        return one.end < other.start or closing or bool(UNSPACED.match(self.text[one.end - 1]))


def _overlap(one: Span, other: Span) -> bool:
    return one[0] < other[1] and other[0] < one[1]
