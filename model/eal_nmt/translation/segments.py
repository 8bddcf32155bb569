"""Cut a parsed line into the sentences that the model translates, and what stands between them."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain, pairwise

from eal_nmt.data.markup import Span, Tag, parse
from eal_nmt.data.patterns import ICU_HEAD
from eal_nmt.translation.items import Annotated, Slot, masked, tag_spans
from eal_nmt.translation.search import Sentence

_MOST_SPREAD = 2000  # characters that are copied into each branch of a choice
# In a line's breaking tags, with H for a head: a choice that has no other in it or beside it.
_SIMPLE_CHOICE = re.compile(r"(?<!\})H(?:\{\})+\}(?!H)")


@dataclass(kw_only=True)
class Segment(Sentence):
    """A sentence of a line. Its `source` has its tags."""

    before: str  # the spaces, list marks and block tags since the last sentence
    offsets: Sequence[int] = ()  # in the line as it was given, of each character of the source
    annotated: Annotated
    in_block: bool  # It may be a heading, a cell or a branch, and so less than a sentence.
    is_xml: bool


def spread_choices(line: str) -> tuple[Sequence[int], bool]:
    """Move the words around an ICU choice into each branch, which makes it a whole sentence.

    Return the offset in the line of each character of that equivalent message, and whether a
    choice is still left inside a sentence.
    """
    if not re.search(ICU_HEAD, line):
        return range(len(line)), False
    tags = parse(line).tags
    breaks = [span for span, tag in zip(tag_spans(tags), tags, strict=True) if tag.breaks]
    shape = "".join("H" if re.match(ICU_HEAD, line[a:b]) else line[b - 1] for a, b in breaks)
    pieces = [list(range(*span)) for span in pairwise([0, *chain(*breaks), len(line)])]
    texts = pieces[::2]  # the n-th stands before the n-th breaking tag

    def read(offsets: list[int]) -> str:
        return "".join(line[n] for n in offsets)

    for choice in _SIMPLE_CHOICE.finditer(shape):
        before, after = texts[choice.start()], texts[choice.end()]
        around = read(before + after)
        # In a branch, a `#` would stand for the count.
        is_movable = len(around) <= _MOST_SPREAD and "#" not in around and not parse(around).fault
        if is_movable and _has_words(around):
            for branch in texts[choice.start() + 2 : choice.end() : 2]:
                branch[:] = before + branch + after
            del before[:], after[:]
    beside = (texts[gap.start()] for gap in re.finditer(r"(?=H)|(?<=\})", shape))
    return list(chain(*pieces)), any(_has_words(read(offsets)) for offsets in beside)


def _has_words(text: str) -> bool:
    markup = parse(text)
    return any(map(str.isalpha, masked(markup.text, (item[:2] for item in markup.items))))


def split_line(
    line: Annotated, origins: Sequence[int], terms: list[Slot], split: Callable[[str], list[str]]
) -> list[Segment]:
    """Return the line's sentences, and last an empty one for what follows them."""
    tags, offsets = line.tags, [tag.at for tag in line.tags]
    segments, done, tags_done = [], 0, 0
    shifts = [0, *accumulate(len(tag.text) for tag in tags)]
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
        places = origins[start + shifts[first] : end + shifts[last]]
        segments.append(
            new_segment(part.with_tags(), before=before, offsets=places, annotated=part)
        )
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
