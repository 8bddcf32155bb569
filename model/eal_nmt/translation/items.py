"""What must come through a translation, and how to find it there."""

import html
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Literal, NamedTuple

import regex

from eal_nmt.data.markup import Item, Markup, Span, Tag
from eal_nmt.data.patterns import LETTER

# A `hidden` slot is no word of its sentence: the ends of `{0}red{1}`, or a footnote's number.
# A `letter` is an entity such as `&auml;`, which is only a way to spell a word.
Kind = Literal["number", "address", "placeholder", "entity", "hidden", "letter", "term"]

# Korean joins its particles to any word, also to a number or a placeholder.
_IN_WORD = regex.compile(rf"(?V1)[{LETTER}--\p{{Hangul}}]")
_LETTER = regex.compile(rf"(?V1)[{LETTER}--\p{{Hangul}}--\d]")
_MONTH = regex.compile(r"\d\d?[月월]")  # 4月 is the word for April
MYRIAD = regex.compile(r"\d[百千万萬億亿兆만억]")  # 3万 is 30,000, so its digits are not the number
EMPTY_TAG_ENDS = "/>", "</ph>"
_GROUP = r"[.,'’\s](?=\d{3}(?!\d))"
_GROUPED = re.compile(rf"(?<![\d.,])(?!0)\d{{1,3}}({_GROUP})\d{{3}}(?:\1\d{{3}})*(?!\d)")
_SPELLINGS = {".": "[.,]", ",": "[.,]", "-": "[-−–]", "−": "[-−]", "–": "[-–]"}
_UNNUMBERED = re.compile(r"%[-+#\d.*]*[hlzjtL]*[a-zAEFGX@]|\{[:!}]")


class Slot(NamedTuple):
    start: int
    end: int
    text: str  # what the translation must have
    kind: Kind

    @property
    def is_unnumbered(self) -> bool:
        return self.kind in ("placeholder", "hidden") and bool(_UNNUMBERED.search(self.text))


class Annotated(NamedTuple):
    """A text without its tags, and the places of its slots and tags."""

    text: str
    slots: list[Slot]
    tags: list[Tag]

    def read(self, slot: Slot) -> str:
        return self.text[slot.start : slot.end]

    def replaced(self, replacement: Callable[[Slot], str]) -> "Annotated":
        """Write something else in each slot, and move the slots and the tags to match."""
        text, slots, ends = "", [], [0]
        for slot in self.slots:
            text += self.text[ends[-1] : slot.start]
            start, text = len(text), text + replacement(slot)
            slots.append(slot._replace(start=start, end=len(text)))
            ends.append(slot.end)
        text += self.text[ends[-1] :]
        new_ends = [0, *(slot.end for slot in slots), len(text)]

        def moved(tag: Tag) -> Tag:
            n = bisect_right(ends, tag.at) - 1
            return tag._replace(at=min(new_ends[n] + tag.at - ends[n], new_ends[n + 1]))

        return Annotated(text, slots, list(map(moved, self.tags)))

    def with_tags(self) -> str:
        starts = [0, *(tag.at for tag in self.tags)]
        pieces = (self.text[n : t.at] + t.text for n, t in zip(starts, self.tags, strict=False))
        return "".join(pieces) + self.text[starts[-1] :]


def annotate(markup: Markup) -> Annotated:
    """Give each item a slot. Placeholders that touch, as in `{0}/{1}`, share one."""
    text, slots, tags = markup.text, list[Slot](), []
    tags_at, breaks = Counter(t.at for t in markup.tags), {t.at for t in markup.tags if t.breaks}
    for item in markup.items:
        if item.kind == "placeholder" and slots and _joins(slots[-1], item.start, text, tags_at):
            start = slots.pop().start
            item = item._replace(start=start, text=text[start : item.end])
        before = "" if item.start in breaks else text[item.start - 1 : item.start]
        after = "" if item.end in breaks else text[item.end : item.end + 1]
        if not _MONTH.fullmatch(text, item.start, item.end + 1):
            slots.append(Slot(item.start, item.end, item.text, _kind(item, before, after, tags_at)))
    for tag in markup.tags:
        # An empty tag between two words stands for a tab, a picture or a variable.
        is_empty = tag.text.endswith(EMPTY_TAG_ENDS) and tag.role == "lone" and not tag.breaks
        before, after = text[tag.at - 1 : tag.at], text[tag.at : tag.at + 1]
        between = before == after == " " or (before.strip() and _LETTER.match(after))
        if is_empty and between and tags_at[tag.at] == 1:
            slots.append(Slot(tag.at, tag.at, tag.text, "hidden"))
        else:
            tags.append(tag)
    return Annotated(text, sorted(slots), tags).replaced(lambda slot: slot.text)


def _joins(last: Slot, start: int, text: str, tags_at: Counter[int]) -> bool:
    touches = text[last.end : start] in ("", *"/:.-") and not tags_at[last.end] + tags_at[start]
    return touches and last.kind in ("placeholder", "hidden")


def _kind(item: Item, before: str, after: str, tags_at: Counter[int]) -> Kind:
    if item.kind == "number":  # Without its tags, `10<sup>3</sup>` would be read as 103.
        follows = tags_at[item.start] and _IN_WORD.match(before)
        return "hidden" if follows or (tags_at[item.end] and _LETTER.match(after)) else "number"
    character = html.unescape(item.text) if item.kind == "entity" else item.text
    if character.isspace() or character in (r"\n", r"\r", r"\t"):
        return "hidden"
    if item.kind == "entity" and len(character) == 1:
        is_apostrophe = character in "'’" and before.isalpha() and after.isalpha()
        is_letter = is_apostrophe or regex.match(r"[\p{L}\p{M}\p{Cf}]", character)
        return "letter" if is_letter else "entity"
    if item.kind == "address":
        return "address"
    clings = _LETTER.match(before) or _LETTER.match(after) or before in (".", "!", "?")
    return "hidden" if clings else "placeholder"


def masked(text: str, spans: Iterable[Span | Slot], filler: str = " ") -> str:
    characters = list(text)
    for span in spans:
        characters[span[0] : span[1]] = filler * (span[1] - span[0])
    return "".join(characters)


def find_copies(wanted: dict[Slot, str], text: str) -> dict[Slot, Span]:
    """Return where a translation has each slot's string. No two share a character."""
    copies = {}
    for slot in sorted(wanted, key=lambda slot: -len(wanted[slot])):
        if span := next(occurrences(slot.kind, wanted[slot], text), None):
            copies[slot] = start, end = span
            text = text[:start] + "\0" * (end - start) + text[end:]
    return copies


def occurrences(kind: Kind, string: str, text: str) -> Iterator[Span]:
    """A number may have other separators, digits of another script, and an ending as in `4th`."""
    pattern = re.escape(string)
    if kind == "number":
        pattern, text = _number_pattern(_in_ascii(string)), _in_ascii(text)
    for match in re.finditer(pattern, text, re.IGNORECASE if kind == "term" else 0):
        start, end = match.span()
        edges = text[max(0, start - 1) : start + 1], text[end - 1 : end + 1]
        joined = [len(edge) == 2 and all(map(_IN_WORD.match, edge)) for edge in edges]
        has_ending = kind == "number" and text[end - 1].isdecimal() and _LETTER.match(text, end)
        if kind == "hidden" or not (joined[0] or (joined[1] and not has_ending)):
            yield start, end


def _in_ascii(text: str) -> str:
    return re.sub(r"[^\D0-9]", lambda digit: str(int(digit[0])), text)


def _number_pattern(number: str) -> str:
    may_be_a_year = re.fullmatch(r"\d{4}", number)  # and so takes no separator
    number = _GROUPED.sub(lambda match: match[0].replace(match[1], ""), number)
    pattern = ""
    for before, character in pairwise(f" {number}"):
        if (before + character).isdecimal():
            pattern += "" if may_be_a_year else f"(?:{_GROUP})?"
        elif before.isdecimal() and character not in _SPELLINGS:
            pattern += r"\s?"  # before a unit
        pattern += (
            r"\s?" if character.isspace() else _SPELLINGS.get(character, re.escape(character))
        )
    return rf"(?<!\d[.,]){pattern}(?![.,]\d)"
