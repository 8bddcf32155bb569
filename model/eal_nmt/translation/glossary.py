"""Find a glossary's source terms in a text."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from unicodedata import normalize

import regex

from eal_nmt.data.patterns import LETTER
from eal_nmt.data.words import fold
from eal_nmt.translation.items import Slot, masked

_WORD = regex.compile(rf"(?V1){LETTER}+|\S")  # or, in a script without spaces, a character


class Glossary:
    """Terms match whole words, the longest first. A word with capitals needs them in the text."""

    def __init__(self, terms: Mapping[str, str]) -> None:
        self._terms = defaultdict[tuple[str, ...], list[tuple[list[str], str]]](list)
        for source in sorted(terms):  # `Essen` is tried before `essen`
            words = _WORD.findall(source)
            self._terms[tuple(map(fold, words))].append((words, terms[source]))
        self._longest = max(map(len, self._terms), default=0)

    def add_terms(self, text: str, slots: list[Slot]) -> list[Slot]:
        """A term may take in a whole number or its unit, but no other item."""
        if not self._terms:
            return slots
        text = masked(text, (slot for slot in slots if slot.kind != "number"), "\0")
        terms = list(self._find(text))
        starts = {term.start for term in terms}
        slots = [_without_unit(slot, starts) for slot in slots]
        inside = {n for slot in slots for n in range(slot.start + 1, slot.end)}
        terms = [term for term in terms if inside.isdisjoint((term.start, term.end))]
        covered = {n for term in terms for n in range(term.start, term.end)}
        return sorted(terms + [slot for slot in slots if slot.start not in covered])

    def _find(self, text: str) -> Iterator[Slot]:
        spans, done = list(_WORD.finditer(text)), 0
        words = [normalize("NFC", span[0]) for span in spans]
        keys = tuple(map(fold, words))
        for first in range(len(words)):
            for end in range(min(first + self._longest, len(words)), first, -1):
                for source, target in self._terms.get(keys[first:end], ()):
                    if first >= done and all(map(_fits, source, words[first:end])):
                        yield Slot(spans[first].start(), spans[end - 1].end(), target, "term")
                        done = end


def _without_unit(slot: Slot, term_starts: set[int]) -> Slot:
    """Leave the `km` of `5 km` to a term that starts there."""
    unit = slot.kind == "number" and regex.search(r"\s\p{L}\S*\Z", slot.text)
    if unit and slot.start + unit.start() + 1 in term_starts:
        return slot._replace(end=slot.start + unit.start(), text=slot.text[: unit.start()])
    return slot


def _fits(term_word: str, word: str) -> bool:
    return term_word in (word, term_word.lower()) or word.isupper()
