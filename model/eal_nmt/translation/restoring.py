"""Decide what the model reads for each item, and give each translation the source's items."""

import html
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle

import regex

from eal_nmt.data.markup import Markup, Span, escape
from eal_nmt.translation.items import MYRIAD, Annotated, Slot, find_copies, masked
from eal_nmt.translation.linking import MAX_CHARACTERS, Linker, words_of
from eal_nmt.translation.options import Options
from eal_nmt.translation.placing import Placing
from eal_nmt.translation.search import Sentence
from eal_nmt.translation.segments import Segment

_DIGITS, _LETTERS = "546378", "BXYZQJ"  # the stand-ins for numbers, and for other items
_WORD = regex.compile(r"[\p{Cased}\d]+")


@dataclass(kw_only=True)
class _Draft(Sentence):
    """A segment as the model reads it."""

    segment: Segment
    shown: Annotated
    in_capitals: bool = False

    def copies(self, text: str) -> dict[Slot, Span]:
        visible = (slot for slot in self.shown.slots if slot.kind not in ("hidden", "term"))
        wanted = {slot: self.shown.read(slot).strip() for slot in visible}
        escaped = {s: s.text for s in wanted if s.kind == "entity" and s.text in text}
        return find_copies(wanted | escaped, text)

    def rank(self) -> list[int]:
        """Put first the candidates that copied the most, and return the best one's lost slots."""
        self.candidates.sort(key=lambda candidate: -len(self.copies(candidate.text)))
        copies = self.copies(self.candidates[0].text)
        return [n for n, slot in enumerate(self.shown.slots) if slot not in copies]

    def trimmed(self, text: str) -> str:
        """The model makes a whole sentence of a heading or a branch, which the source is not."""
        source = self.source.strip()
        if self.segment.in_block and source[-1].isalnum():
            text = text.removesuffix(".")
        if self.segment.in_block and source[0].islower() and text.split(" ")[0] not in _LETTERS:
            text = text[0].lower() + text[1:]
        return text

    def spell(self, text: str) -> str:
        text = text.upper() if self.in_capitals else text
        source = Markup(self.segment.annotated.text, [], [], None)
        return escape(text, source) if self.segment.is_xml else text


class Restorer:
    def __init__(self, linker: Linker, options: Options) -> None:
        self._linker, self._options = linker, options
        self._common = linker.common_words - set(_LETTERS.lower())

    def translate(
        self, segments: Sequence[Segment], search: Callable[[Sequence[Sentence]], None]
    ) -> None:
        """Give each segment its candidates, with the source's items and tags in them."""
        drafts, again = [self._draft(segment) for segment in segments], {}
        search(drafts)
        for n, draft in enumerate(drafts):
            # A number that the model cannot copy derails the words around it, unlike one digit.
            lost = [(i, draft.shown.slots[i]) for i in draft.rank()] if draft.shown.slots else []
            if numbers := [i for i, slot in lost if slot.kind == "number" and len(slot.text) > 1]:
                again[n] = self._draft(draft.segment, numbers)
        search(list(again.values()))
        for n, draft in again.items():
            if len(draft.rank()) < len(drafts[n].rank()):
                drafts[n] = draft
        self._mend(drafts)

    def _draft(self, segment: Segment, lost: Collection[int] = ()) -> _Draft:
        """The numbers with the `lost` indices get stand-ins, as addresses and placeholders do."""
        text, slots, tags = segment.annotated
        if slots and MYRIAD.search(text):
            slots = [slot for slot in slots if slot.kind != "number"]
        words = masked(text, (slot for slot in slots if slot.kind != "term"), "#")
        recased = self._linker.recased(words) if self._options.restore else words
        swapped = [slots[index] for index in lost]
        digits, letters = _unused(_DIGITS, text), _unused(_LETTERS, text)

        def shown(slot: Slot) -> str:
            if slot.kind == "term":  # The model would take `Yahoo!` for a sentence's end.
                return regex.sub(r"[!?]", " ", recased[slot.start : slot.end])
            if slot.kind in ("hidden", "entity"):
                return " " if slot.kind == "hidden" else html.unescape(slot.text)
            if slot.kind == "number" and slot not in swapped:
                return text[slot.start : slot.end]
            neighbours = words[slot.start - 1 : slot.start], words[slot.end : slot.end + 1]
            before, after = (" " if c == "#" or _WORD.match(c) else "" for c in neighbours)
            is_number = slot.kind == "number" or slot.text == "#"  # the count of an ICU plural
            return before + next(digits if is_number else letters) + after

        read = Annotated(recased, slots, tags).replaced(shown)
        if len(read.text) > MAX_CHARACTERS:
            return _Draft(segment.source, segment=segment, shown=Annotated(segment.source, [], []))
        return _Draft(read.text, segment=segment, shown=read, in_capitals=recased != words)

    def _mend(self, drafts: list[_Draft]) -> None:
        work, pairs = [], []
        for draft in drafts:
            segment, (source, slots, tags) = draft.segment, draft.shown
            segment.candidates = draft.candidates[: self._options.results]
            segment.warnings = draft.warnings
            for rank, candidate in enumerate(segment.candidates):
                text = draft.trimmed(candidate.text)
                segment.candidates[rank] = candidate._replace(text=draft.spell(text))
                if slots or tags:
                    work.append((draft, rank, copies := draft.copies(text)))
                    source_words = words_of(source, [(slot.start, slot.end) for slot in slots])
                    pairs.append((source_words, words_of(text, list(copies.values()))))
        for (draft, rank, copies), aligned in zip(work, self._linker.align(pairs), strict=True):
            placing = Placing(draft.shown, *aligned, self._common)
            candidates = draft.segment.candidates
            candidates[rank] = candidates[rank]._replace(text=placing.mend(copies, draft.spell))
            if rank == 0:
                draft.segment.warnings |= placing.warnings


def _unused(choices: str, text: str) -> Iterator[str]:
    words = _WORD.findall(text)
    yield from cycle([choice for choice in choices if choice not in words] or choices)
