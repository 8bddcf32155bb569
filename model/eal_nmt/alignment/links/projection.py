"""Carry spans and tags from a source to its translation, along the links between their words."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from eal_nmt.alignment.interface import RawWords
from eal_nmt.data.markup import Span, Tag
from eal_nmt.system.errors import UserError

# Chosen on the glossary set of Hanneman and Dinu (2020), and on phrases of XL-WA's dev sets.
_WORD_COST = 0.02  # what a target word must gain to join a span
_MIN_SHARE = 0.55  # of a source word's best link, for a word at a span's end
_MIN_MASS = 0.05  # Less probability than this is no link.


class AlignedPair(NamedTuple):
    source: str
    target: str
    source_words: Sequence[Span]
    target_words: Sequence[Span]
    probs: np.ndarray  # [source words, target words], of each link

    @classmethod
    def of(cls, source: RawWords, target: RawWords, probs: np.ndarray) -> Self:
        return cls(source.line, target.line, source.spans, target.spans, probs)


class Tagged(NamedTuple):
    text: str
    misplaced: list[str]  # the tags that had no good place, and went to an edge


def project_spans(pair: AlignedPair, spans: Iterable[Span]) -> list[Span | None]:
    """Return each span's place in the target, or None if nothing is linked to it."""
    spans = list(spans)
    for start, end in spans:
        if not 0 <= start <= end <= len(pair.source):
            raise UserError(
                f"({start}, {end}) is no span of a source of {len(pair.source)} characters. "
                "Give (start, end), as for a slice."
            )
    projector = _Projector(pair)
    return [projector.span(span, np.ones(len(pair.target), bool)) for span in spans]


def project_tags(pair: AlignedPair, tags: Sequence[Tag]) -> Tagged:
    """Insert the source's tags into the target, nested as they were."""
    projector = _Projector(pair)
    text = projector.render(_tree(tags), (0, len(pair.source)), (0, len(pair.target)))
    return Tagged(text, projector.misplaced)


@dataclass
class _Element:
    """A lone tag, or a pair of tags with those between them."""

    opening: str
    source: Span
    in_order: bool  # Blocks, lone tags and whatever holds them never change places.
    closing: str = ""
    children: list["_Element"] = field(default_factory=list)
    target: Span = (0, 0)


def _tree(tags: Sequence[Tag]) -> list[_Element]:
    elements: list[_Element] = []
    opened = []  # indices into `elements`
    for tag in tags:
        if tag.role == "open":
            opened.append(len(elements))
        if tag.role != "close" or not opened:
            elements.append(_Element(tag.text, (tag.at, tag.at), in_order=True))
            continue
        index = opened.pop()
        opener, *children = elements[index:]
        in_order = tag.breaks or any(child.in_order for child in children)
        span = opener.source[0], tag.at
        elements[index:] = [_Element(opener.opening, span, in_order, tag.text, children)]
    return elements


class _Words:
    def __init__(self, spans: Sequence[Span]) -> None:
        self.starts, self.ends = np.array(spans, int).reshape(-1, 2).T

    def overlapping(self, span: Span) -> range:
        if span[0] == span[1]:
            return range(0)
        return range(self.ends.searchsorted(span[0], "right"), self.starts.searchsorted(span[1]))

    def within(self, span: Span) -> range:
        return range(self.starts.searchsorted(span[0]), self.ends.searchsorted(span[1], "right"))

    def extent(self, words: range) -> Span:
        return int(self.starts[words[0]]), int(self.ends[words[-1]])


class _Projector:
    def __init__(self, pair: AlignedPair) -> None:
        self.misplaced: list[str] = []
        self._pair, self._mass = pair, pair.probs.sum(0)
        self._source, self._target = _Words(pair.source_words), _Words(pair.target_words)

    def render(self, elements: list[_Element], source: Span, target: Span) -> str:
        """Return a part of the target with the elements of that part of the source."""
        if not elements:
            return self._pair.target[slice(*target)]
        self._place(elements, source, target)
        elements = sorted(elements, key=lambda element: element.target)
        self._widen(elements, source, target)
        pieces, done = [], target[0]
        for element in elements:
            inner = self.render(element.children, element.source, element.target)
            before = self._pair.target[done : element.target[0]]
            pieces += [before, element.opening, inner, element.closing]
            done = element.target[1]
        return "".join([*pieces, self._pair.target[done : target[1]]])

    def span(self, span: Span, free: np.ndarray) -> Span | None:
        """Return a span's translation among the target's `free` characters."""
        if not (words := self._source.overlapping(span)):
            return None
        if part := self._part_of_word(span, words, free):
            return part
        taken = np.concatenate([[0], np.cumsum(~free)])
        return self._best_run(words, taken[self._target.starts] == taken[self._target.ends])

    def _best_run(self, words: range, allowed: np.ndarray) -> Span | None:
        """Find the run with the most probability from these words, less that from all others."""
        probs = self._pair.probs[words.start : words.stop]
        inside = probs.sum(0) * allowed
        if inside.max(initial=0) < _MIN_MASS:
            return None
        gains = np.where(allowed, inside - (self._mass - inside) - _WORD_COST, -np.inf)
        # If no run gains anything, as in a compound, the likeliest word stands for them.
        best, best_gain = range(inside.argmax(), inside.argmax() + 1), 0.0
        first, gain = 0, 0.0
        for last, word_gain in enumerate(gains.tolist()):
            if gain <= 0:
                first, gain = last, 0.0
            gain += word_gain
            if gain > best_gain:
                best, best_gain = range(first, last + 1), gain
        # An article often has a weak link to the noun. Such words at the ends are left out.
        probs = probs[:, best.start : best.stop]
        strong = (probs >= _MIN_SHARE * probs.max(1, keepdims=True)) & (probs > _MIN_MASS)
        ends = np.flatnonzero(strong.any(0))
        return self._target.extent(best[ends[0] : ends[-1] + 1] if ends.size else best)

    def _part_of_word(self, span: Span, words: range, free: np.ndarray) -> Span | None:
        """Find the same letters in the word's translation, as for the 2 of H<sub>2</sub>O."""
        start, end = self._source.extent(words)
        if len(words) > 1 or (span[0] <= start and end <= span[1]):
            return None
        if not (linked := self._best_run(words, np.ones(len(self._mass), bool))):
            return None
        letters, word = self._pair.source[slice(*span)], self._pair.target[slice(*linked)]
        offset = span[0] - start if word == self._pair.source[start:end] else word.find(letters)
        part = linked[0] + offset, linked[0] + offset + len(letters)
        fits = offset >= 0 and word.isalnum() and letters.isalnum() and free[slice(*part)].all()
        return part if fits else None

    def _place(self, elements: list[_Element], source: Span, target: Span) -> None:
        """Give siblings places that do not overlap."""
        free = np.zeros(len(self._pair.target), bool)
        free[slice(*target)] = True
        # Short spans choose first, since a long one can spare a word.
        movable = [e for e in elements if self._has_words(e) and not e.in_order]
        movable.sort(key=lambda element: element.source[1] - element.source[0])
        inner = np.zeros(len(free) + 1, bool)  # the offsets strictly inside a sibling
        for element in movable:
            self._settle(element, self._content(element, source, target, free), target[1])
            free[slice(*element.target)] = False
            inner[element.target[0] + 1 : element.target[1]] = True
        floor = target[0]
        for element in elements:
            if not self._has_words(element):
                at = self._point(element.source[0], source, (floor, target[1]), inner)
                place = None if at is None else (at, at)
            elif element.in_order:
                place = self._content(element, source, target, free)
            else:
                continue
            self._settle(element, place, floor)
            floor = element.target[1]
            free[:floor] = False

    def _has_words(self, element: _Element) -> bool:
        return bool(self._source.overlapping(element.source))

    def _settle(self, element: _Element, place: Span | None, edge: int) -> None:
        element.target = place or (edge, edge)
        if place is None:
            self.misplaced.append(element.opening)

    def _content(
        self, element: _Element, source: Span, target: Span, free: np.ndarray
    ) -> Span | None:
        """A pair around all of its parent's text needs no links."""
        text, part = self._pair.source, self._pair.target[slice(*target)]
        if text[slice(*element.source)].strip() != text[slice(*source)].strip():
            return self.span(element.source, free)
        start = target[1] - len(part.lstrip())
        whole = start, start + len(part.strip())
        return whole if part.strip() and free[slice(*whole)].all() else None

    def _point(self, at: int, source: Span, target: Span, inner: np.ndarray) -> int | None:
        """Find the gap between words that the links of the nearest words cross least."""
        text, words = self._pair.source, self._target.within(target)
        follows_space = text[at - 1 : at].isspace()
        if follows_space:
            gaps = np.append(self._target.starts[words.start : words.stop], target[1])
        else:
            gaps = np.append(target[0], self._target.ends[words.start : words.stop])
        allowed = ~inner[gaps]
        if not text[source[0] : at].strip():
            return int(gaps[allowed][0])
        if not text[at : source[1]].strip():
            return int(gaps[allowed][-1])
        # Words before the tag pull it to their right, and those after it to their left.
        offsets = np.arange(len(self._source.starts)) - self._source.starts.searchsorted(at) + 0.5
        pulls = -np.sign(offsets) / (abs(offsets) + 0.5) ** 2
        if follows_space:  # It belongs to the word that it touches.
            pulls[offsets > 0] *= 2
        elif text[at].isspace():
            pulls[offsets < 0] *= 2
        if abs(pulls) @ self._pair.probs.sum(1) < _MIN_MASS:
            return None
        scores = np.append(0, np.cumsum(pulls @ self._pair.probs[:, words.start : words.stop]))
        best = gaps[allowed & (scores >= scores[allowed].max() - _MIN_MASS)]
        return int(best[-1] if follows_space else best[0])

    def _widen(self, elements: list[_Element], source: Span, target: Span) -> None:
        """Take in spaces as the source does, and all words if the source leaves none outside."""
        text = self._pair.source
        covered = sum(len("".join(text[slice(*e.source)].split())) for e in elements)
        leaves_none = covered == len("".join(text[slice(*source)].split()))
        for n, element in enumerate(elements):
            start, end = element.target
            if start == end:
                continue
            low = elements[n - 1].target[1] if n else target[0]
            high = elements[n + 1].target[0] if n + 1 < len(elements) else target[1]
            before, after = self._pair.target[low:start], self._pair.target[end:high]
            if leaves_none:
                start, end = start - len(before.lstrip()), end + len(after.rstrip())
                before, after = self._pair.target[low:start], self._pair.target[end:high]
            if text[element.source[0]].isspace():
                start = low + len(before.rstrip())
            if text[element.source[1] - 1].isspace():
                end = high - len(after.lstrip())
            element.target = start, end
