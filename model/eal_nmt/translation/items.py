"""What must come through a translation, and how to find it there."""

import html
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Literal, NamedTuple

import regex

from eal_nmt.data.markup import Item, Markup, Span, Tag, parse
from eal_nmt.data.patterns import LETTER

# A `hidden` slot is no word of its sentence: the ends of `{0}red{1}`, or a footnote's number.
# A `letter` is an entity such as `&auml;`, which is only a way to spell a word.
Kind = Literal["number", "address", "placeholder", "entity", "hidden", "letter", "term"]

# Korean joins its particles to any word, also to a number or a placeholder.
_IN_WORD = regex.compile(rf"(?V1)[{LETTER}--\p{{Hangul}}]")
_LETTER = regex.compile(rf"(?V1)[{LETTER}--\p{{Hangul}}--\d]")
_MONTH = regex.compile(r"\d\d?[月월]")  # 4月 is the word for April
_UNIT = re.compile(r"\s(?:km/h|mph|[kcmµ]?m[²³]?|[kmµ]?g|[cm]l|[kMG]?Hz|[kMG][BW]|kWh)(?![\w'’/-])")
MYRIAD = regex.compile(r"\d[百千万萬億亿兆만억]")  # 3万 is 30,000, so its digits are not the number
EMPTY_TAG_ENDS = "/>", "</ph>"
_GROUPED = re.compile(r"(?<![\d.,])(?!0)\d{1,3}([.,'’\s])\d{3}(?:\1\d{3})*(?!\d)")
_THOUSANDS = regex.compile(r"(?<=(?<![\d.,])(?!0)\d{1,18})(?=(?:\d{3}){1,6}(?!\d))")
_BESIDE_UNIT = re.compile(r"(?<=\d)\s?(?=[^\d\s.,'’–-])|(?<=\D)\s(?=\d)")
_DIGITS_BEFORE, _DIGITS_AFTER = re.compile(r"(?<=\d\.)"), re.compile(r"\.\d")
_ALIKE = str.maketrans(",’−–\xa0\u2009\u202f", ".'--   ")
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

    def free_numbers(self) -> set[str]:
        """Return the numbers in no slot, such as a month's. A translation may have them or not."""
        return set(re.findall(r"\d+", _uniform(masked(self.text, self.slots))))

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
        unit = item.kind == "number" and _UNIT.match(text, item.end)
        if unit and not any(tags_at[n] for n in range(*unit.span())):
            item = item._replace(end=unit.end(), text=item.text + unit[0])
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


def tag_spans(tags: Sequence[Tag]) -> list[Span]:
    """Return where each tag stands in the text that has the tags."""
    ends = (t.at + n for t, n in zip(tags, accumulate(len(t.text) for t in tags), strict=True))
    return [(end - len(tag.text), end) for tag, end in zip(tags, ends, strict=True)]


def without_tags(sentence: str) -> tuple[str, list[Item]]:
    """Put spaces for the tags, so that the words keep their offsets. Return its items too."""
    markup = parse(text := f"x {sentence}")  # After the `x`, nothing is taken for a list's mark.
    return masked(text, tag_spans(markup.tags))[2:], markup.items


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
    forms = {string}
    if kind == "number":
        forms, text = set(map(_uniform, _number_forms(string))), _uniform(text)
    elif kind == "term":
        forms, text = {_caseless(string)}, _caseless(text)
    for start, end in sorted(span for form in forms for span in _find_all(form, text)):
        edges = text[max(0, start - 1) : start + 1], text[end - 1 : end + 1]
        left, right = (len(edge) == 2 and all(map(_IN_WORD.match, edge)) for edge in edges)
        if kind == "number":
            has_ending = text[end - 1].isdecimal() and _LETTER.match(text, end)
            left = left or bool(_DIGITS_BEFORE.match(text, start))
            right = (right and not has_ending) or bool(_DIGITS_AFTER.match(text, end))
        if kind == "hidden" or not (left or right):
            yield start, end


def _find_all(string: str, text: str) -> Iterator[Span]:
    start = -1
    while (start := text.find(string, start + 1)) >= 0:
        yield start, start + len(string)


def _caseless(text: str) -> str:
    return "".join(character.casefold()[0] for character in text)  # at the same length


def _uniform(text: str) -> str:
    """Write the digits in ASCII, and one separator, dash and space for those that are alike."""
    return re.sub(r"[^\D0-9]", lambda digit: str(int(digit[0])), text).translate(_ALIKE)


def _number_forms(number: str) -> Iterator[str]:
    plain = _GROUPED.sub(lambda match: match[0].replace(match[1], ""), number)
    may_be_a_year = len(number) == 4 and number.isdecimal()  # and so takes no separator
    for form in {number, plain, *(_THOUSANDS.sub(s, plain) for s in ".' " if not may_be_a_year)}:
        yield from (form, _BESIDE_UNIT.sub("", form), _BESIDE_UNIT.sub(" ", form))
