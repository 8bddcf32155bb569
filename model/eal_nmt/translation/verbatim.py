"""What must come through a translation: numbers, addresses, placeholders and a glossary's terms."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import regex

from eal_nmt.data.words import UNSPACED

_LETTER = rf"[\w--{UNSPACED.pattern}]"  # of a script with spaces
_ADDRESS = rf"(?:https?://|www\.)[!-~{_LETTER}]*[/{_LETTER}]"
_NAME = rf"[.+\-{_LETTER}]"
_MAIL = rf"(?<!{_NAME}){_NAME}{{1,64}}@[\-{_LETTER}]+\.{_NAME}*{_LETTER}"
_BRACES = r"\{\{[^{}]{0,60}\}\}|\$?\{[^{}]{0,60}\}"
_PRINTF = rf"%(?:\(\w+\)|\d+\$)?[-+#]?\d*(?:\.\d+)?l{{0,2}}[sdifgxu@](?!{_LETTER})"
_TOKEN = regex.compile(rf"(?V1){_ADDRESS}|{_MAIL}|(?:{_BRACES}|{_PRINTF})+")
# Every token has one of these. Most sentences have none, and this search is far quicker.
_SIGN_OF_TOKEN = re.compile(r"[@{%]|://|www\.")
_DIGIT = regex.compile(r"\d")
_GROUPS = r"[.,'\s](?=\d{3}(?!\d))"
# A telephone number; or a code, an amount, a date, a time or a range, with the marks that cling.
_NUMBER = regex.compile(
    r"(?<!\w)\+\d[\d ()/-]{5,20}\d|(?:\b[A-Z]{1,4}|(?<![\w-])[-−+]|\p{Sc})?"
    rf"\d+(?:(?:[.,:/x–-]|{_GROUPS})\d+)*[%\p{{Sc}}]?"
)
_GROUPED = re.compile(rf"(?<=[1-9]){_GROUPS}|(?<=\d\d){_GROUPS}")
_RUNS = re.compile(r"(?<!\d[.,:])(\d+)[.,:](\d+)(?![.,:]?\d)|(\d+)")
# A word, or in a script without spaces a letter.
_WORD = regex.compile(rf"(?V1){_LETTER}+|\S")


class Item(NamedTuple):
    """A part of a source, and what the translation must have for it."""

    start: int
    end: int
    text: str
    kind: str  # "token", "number" or "term"


class Glossary:
    """Terms match whole words, in any case. The longest wins."""

    def __init__(self, terms: Mapping[str, str]) -> None:
        self._terms = {_words(source): target for source, target in terms.items()}
        self._longest = max(map(len, self._terms), default=0)

    def find(self, text: str) -> Iterator[Item]:
        spans, place = list(_WORD.finditer(text)), 0
        words = tuple(span[0].lower() for span in spans)
        while place < len(words):
            for end in range(min(place + self._longest, len(words)), place, -1):
                if target := self._terms.get(words[place:end]):
                    yield Item(spans[place].start(), spans[end - 1].end(), target, "term")
                    place = end - 1
                    break
            place += 1


def has_words(text: str) -> bool:
    """Whether there is anything to translate."""
    return any(map(str.isalpha, _TOKEN.sub("", text) if _SIGN_OF_TOKEN.search(text) else text))


def items(text: str, glossary: Glossary | None = None) -> list[Item]:
    """Return them in their order. Nothing counts within a token, and no number within a term."""
    if not (glossary or _SIGN_OF_TOKEN.search(text) or _DIGIT.search(text)):
        return []
    found, numbers = (
        [Item(match.start(), match.end(), match[0], kind) for match in pattern.finditer(text)]
        for pattern, kind in ((_TOKEN, "token"), (_NUMBER, "number"))
    )
    taken = {place for item in found for place in range(item.start, item.end)}
    for item in (*(glossary.find(text) if glossary else ()), *numbers):
        if taken.isdisjoint(span := range(item.start, item.end)):
            found.append(item)
            taken.update(span)
    return sorted(found)


def missing(wanted: list[Item], translation: str) -> list[Item]:
    """Numbers may change their separators and their script: `3,5` may become `3.5`."""
    if not wanted:
        return []
    lost, asked = [], Counter[str]()
    numbers, tokens = digits(_TOKEN.sub(" ", translation)), Counter(_TOKEN.findall(translation))
    for item in wanted:
        asked[item.text] += 1
        if item.kind == "number":
            kept = digits(item.text) <= numbers
            numbers -= digits(item.text) if kept else Counter()
        elif item.kind == "token":
            kept = asked[item.text] <= tokens[item.text]
        else:
            kept = asked[item.text] <= len(uses(item.text, translation))
        lost += [item] * (not kept)
    return lost


def is_kept(source: str, translation: str) -> bool:
    return not missing(items(source), translation)


def recased(wanted: list[Item], translation: str) -> str:
    """Spell each term that has capitals as the glossary does."""
    for term in {own.text for own in wanted if own.kind == "term" and own.text != own.text.lower()}:
        for start, end, *_ in reversed(uses(term, translation)):
            translation = translation[:start] + term + translation[end:]
    return translation


def uses(term: str, text: str) -> list[Item]:
    """Return where a text has a term, other than within an address or a placeholder."""
    bare = _TOKEN.sub(lambda token: token[0] if token[0] == term else " " * len(token[0]), text)
    return list(Glossary({term: term}).find(bare))


def digits(text: str) -> Counter[str]:
    """Count the runs of digits, as their values. A decimal, a time or a score counts as one."""
    text = re.sub(r"\d", lambda digit: str(int(digit[0])), text)
    return Counter(
        f"{(whole or run).lstrip('0')}.{fraction.rstrip('0')}"
        for whole, fraction, run in _RUNS.findall(_GROUPED.sub("", text))
    )


def _words(text: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in _WORD.findall(text))
