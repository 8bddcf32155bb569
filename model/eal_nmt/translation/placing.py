"""Put each slot and tag of a sentence where the model's links say that it belongs."""

from bisect import bisect_left
from collections.abc import Callable, Container
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import regex

from eal_nmt.alignment.links.projection import AlignedPair, project_spans, project_tags
from eal_nmt.data.links import Links
from eal_nmt.data.markup import Span, Tag
from eal_nmt.data.patterns import UNSPACED
from eal_nmt.translation.items import Annotated, Slot, masked, occurrences

_TERM_LINK, _WEAK_LINK, _ITEM_LINK, _STRONG_LINK = 0.1, 0.25, 0.4, 0.5
_COPIED = "number", "address", "placeholder"
_OPENING = regex.compile(rf"[\p{{Ps}}\p{{Pi}}]|{UNSPACED.pattern}")
_CLOSING = regex.compile(rf"[\p{{Pe}}\p{{Pf}}\".,;:!?]|{UNSPACED.pattern}")


@dataclass(eq=False)
class _Word:
    text: str  # empty once it is deleted
    space: str  # before it
    probs: np.ndarray  # of its links to the source's words
    slot: Slot | None = None


class Placing:
    """Mends one translation of the `source`, in which each slot is one word."""

    def __init__(
        self, source: Annotated, pair: AlignedPair, links: Links, common: Container[str]
    ) -> None:
        """`common` are the words of the training text that mostly serve its grammar."""
        self.warnings: set[str] = set()
        self._source, self._linked_rows = source, {i for i, _ in links}
        self._pair = pair._replace(source=masked(pair.source, source.slots, "x"))
        self._rows = {slot: pair.source_words.index(slot[:2]) for slot in source.slots}
        self._shown = {source.read(s).strip() for s in source.slots if s.kind in _COPIED}
        self._common, self._free_numbers = common, source.free_numbers()
        pair.probs[[row for slot, row in self._rows.items() if slot.kind == "hidden"]] = 0
        self._words, done = list[_Word](), 0
        for (start, end), probs in zip(pair.target_words, pair.probs.T, strict=True):
            self._words.append(_Word(pair.target[start:end], pair.target[done:start], probs))
            done = end

    def mend(self, copies: dict[Slot, Span], spell: Callable[[str], str]) -> str:
        """`copies` are what the model got right, and `spell` gives its own words their form."""
        for slot, span in copies.items():
            [word] = self._within(span)
            word.slot = slot
            if self._source.read(slot) != slot.text:
                word.text = slot.text
        lost = [slot for slot in self._source.slots if slot not in copies]
        self._insert([slot for slot in lost if not self._replace(slot)])
        self._order_unnumbered()
        words = [word for word in self._words if word.text and not self._is_stray(word)]
        text, spans, probs = "", [], np.zeros((len(self._pair.probs), len(words)), np.float32)
        for n, word in enumerate(words):
            text += self._space(words[n - 1], word) if n else ""
            start, text = len(text), text + (word.text if word.slot else spell(word.text))
            spans.append((start, len(text)))
            if word.slot:
                probs[self._rows[word.slot], n] = 1
            else:
                probs[:, n] = word.probs
        mended = self._pair._replace(target=text, target_words=spans, probs=probs)
        return self._project(mended, self._source.tags)

    def _project(self, pair: AlignedPair, tags: list[Tag]) -> str:
        text, misplaced = project_tags(pair, tags)
        if misplaced:
            self.warnings.add("misplaced")
        return text

    def _within(self, span: Span) -> list[_Word]:
        located = zip(self._words, self._pair.target_words, strict=True)
        inside = (word for word, (start, end) in located if span[0] <= start and end <= span[1])
        return [word for word in inside if word.text and not word.slot]

    def _is_stray(self, word: _Word) -> bool:
        """Whether it is a second copy of an item, or a number that no other word explains."""
        if word.slot or not self._rows or word.text in self._free_numbers:
            return False
        if not any(map(str.isdecimal, word.text)):
            return word.text in self._shown
        return any(word.text in s for s in self._shown) or self._other_link(word) < _STRONG_LINK

    def _other_link(self, word: _Word) -> float:
        """Return the probability of its best link to a source word that is no slot."""
        return np.delete(word.probs, list(self._rows.values())).max(initial=0)

    def _replace(self, slot: Slot) -> bool:
        """Put a slot in place of what the model has made of it, if there is any such thing."""
        row, span = self._rows[slot], project_spans(self._pair, [slot[:2]])[0] or (0, 0)
        least = _TERM_LINK if slot.kind == "term" else _ITEM_LINK  # A term may have several words.
        linked = [w for w in self._within(span) if w.probs[row] >= max(least, w.probs.max())]
        if slot.kind in ("address", "placeholder"):
            # A stand-in that the model has dropped is linked to a neighbour all the same.
            linked = [w for w in linked if w.text.lower() not in self._common]
            linked = [w for w in linked if self._other_link(w) < _WEAK_LINK]
        for edge in (0, -1):
            while linked and slot.kind != "entity" and not linked[edge].text[0].isalnum():
                del linked[edge]
        if slot.kind == "term":  # The model may have written it, with links to only a part.
            uses = map(self._within, occurrences("term", slot.text, self._pair.target))
            linked += next((use for use in uses if not linked or {*use} & {*linked}), [])
        elif slot.kind == "number" and not linked:
            linked = sorted(filter(self._is_stray, self._words), key=lambda w: w.probs[row])[-1:]
        if not linked:
            return False
        shared = (w.text.isalpha() and self._other_link(w) >= _STRONG_LINK for w in linked)
        if slot.kind == "number" and any(shared):
            self.warnings.add("misplaced")  # The word may be the number spelt out, or a neighbour.
        first, text = min(linked, key=self._words.index), slot.text
        starts_sentence = first is self._words[0] and first.text[0].isupper()
        if slot.kind == "term" and text.islower() and starts_sentence:
            text = text[0].upper() + text[1:]
        for word in linked:
            word.text = ""
        first.text, first.slot = text, slot
        return True

    def _insert(self, slots: list[Slot]) -> None:
        """Project each slot as an empty tag, and keep clear of the inside of `T-shirt`."""
        offsets = (slot.end if self._clings(slot, slot.end) else slot.start for slot in slots)
        marked = self._project(self._pair, [Tag(at, "\0", "lone", False) for at in offsets])
        places = zip(slots, accumulate(map(len, marked.split("\0"))), strict=False)
        for slot, place in reversed(list(places)):
            neighbours = (self._rows[slot] + step for step in (-2, -1, 1, 2))
            if slot.kind == "number" and self._linked_rows.isdisjoint(neighbours):
                self.warnings.add("misplaced")  # The model has left out what it counts.
            words, n = self._words, bisect_left(self._pair.target_words, (place,))
            while n < len(words) and not (words[n].space or _CLOSING.match(words[n].text)):
                if n == 0 or _OPENING.match(words[n - 1].text[-1:]):
                    words[n].space = " "
                else:
                    n += 1
            space = "" if n and _OPENING.match(words[n - 1].text[-1:]) else " "
            words.insert(n, _Word(slot.text, space, np.zeros(len(self._pair.probs)), slot))

    def _order_unnumbered(self) -> None:
        """printf fills `%d` and `%s` from left to right, whatever order the translation has."""
        words = [word for word in self._words if word.slot and word.slot.is_unnumbered]
        slots = [slot for slot in self._source.slots if slot.is_unnumbered]
        for word, slot in zip(words, slots, strict=True):
            if word.slot != slot:
                word.text, word.slot = slot.text, slot
                self.warnings.add("order")

    def _clings(self, slot: Slot, offset: int) -> bool:
        neighbour = self._pair.source[offset : offset + 1].strip()
        is_space = slot.text.startswith("&")  # as in `5&nbsp;€`
        return slot.kind == "hidden" and (neighbour.isalnum() or (is_space and neighbour != ""))

    def _space(self, left: _Word, right: _Word) -> str:
        """A hidden slot touches a word where it did, and no other runs into its neighbour."""
        slot = left.slot or right.slot
        if left.slot and right.slot:
            if "hidden" in (left.slot.kind, right.slot.kind):
                return "" if left.slot.end == right.slot.start else " "
        elif slot and self._clings(slot, slot.end if left.slot else slot.start - 1):
            return ""
        is_sign = not right.text[0].isalnum()
        if left.slot and is_sign and self._source.text.startswith(right.text, left.slot.end):
            return ""
        if left.slot and left.slot.kind == "address" and not _CLOSING.match(right.text):
            return " "
        if right.slot and right.slot.kind == "address" and left.text[-1] in "-.+'":
            return " "
        if right.slot and left.text[-1].isalnum() and not UNSPACED.match(left.text[-1]):
            return " "
        return right.space
