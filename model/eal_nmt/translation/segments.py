"""Cut a parsed line into the sentences that the model translates, and what stands between them."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from eal_nmt.data.markup import Span, Tag
from eal_nmt.translation.items import Annotated, Slot, masked
from eal_nmt.translation.search import Sentence


@dataclass(kw_only=True)
class Segment(Sentence):
    """A sentence of a line. Its `source` has its tags."""

    before: str  # the spaces, list marks and block tags since the last sentence
    annotated: Annotated
    in_block: bool  # It may be a heading, a cell or a branch, and so less than a sentence.
    is_xml: bool


def split_line(
    line: Annotated, terms: list[Slot], split: Callable[[str], list[str]]
) -> list[Segment]:
    """Return the line's sentences, and last an empty one for what follows them."""
    tags, offsets = line.tags, [tag.at for tag in line.tags]
    segments, done, tags_done = [], 0, 0
    written = [tag.text for tag in tags] + [slot.text for slot in line.slots]
    is_xml = any(text.startswith(("<", "&")) for text in written)
    new_segment = partial(Segment, in_block=any(tag.breaks for tag in tags), is_xml=is_xml)

    def joins(index: int, at: int, role: str) -> bool:
        """Whether a tag at a sentence's edge belongs to it, and not to its neighbour."""
        return offsets[index] == at and tags[index].role != role and not tags[index].breaks

    for start, end in _sentence_spans(line, terms, split):
        first, last = bisect_right(offsets, start), bisect_left(offsets, end)
        while first > tags_done and joins(first - 1, start, "close"):
            first -= 1
        while last < len(tags) and joins(last, end, "open"):
            last += 1
        before = _part(line, done, start, tags[tags_done:first]).with_tags()
        part = _part(line, start, end, tags[first:last])
        segments.append(new_segment(part.with_tags(), before=before, annotated=part))
        done, tags_done = end, last
    rest = _part(line, done, len(line.text), tags[tags_done:]).with_tags()
    return [*segments, new_segment("", before=rest, annotated=Annotated("", [], []))]


def _part(line: Annotated, start: int, end: int, tags: list[Tag]) -> Annotated:
    first, last = (bisect_left(line.slots, (offset,)) for offset in (start, end))
    slots = [s._replace(start=s.start - start, end=s.end - start) for s in line.slots[first:last]]
    return Annotated(line.text[start:end], slots, [t._replace(at=t.at - start) for t in tags])


def _sentence_spans(
    line: Annotated, terms: list[Slot], split: Callable[[str], list[str]]
) -> Iterator[Span]:
    """Nothing is cut inside an item or a term, and a breaking tag always cuts."""
    text = line.text
    if line.slots or terms:
        text = masked(text, (slot for slot in line.slots if slot.kind != "number"), "x")
        text = masked(text, (slot for slot in line.slots if slot.kind == "hidden"))
        inside = (n for slot in (*line.slots, *terms) for n in range(slot.start, slot.end))
        text = masked(
            text, [(n, n + 1) for n in inside if not (text[n].isalnum() or text[n] == " ")], "_"
        )
    for start, end in pairwise([0, *(tag.at for tag in line.tags if tag.breaks), len(text)]):
        for sentence in filter(None, map(str.strip, split(text[start:end]))):
            start = text.index(sentence, start) + len(sentence)
            yield start - len(sentence), start
