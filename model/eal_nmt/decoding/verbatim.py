"""What must come through a translation as it is: numbers, addresses and placeholders."""

import re
import unicodedata

_TOKEN = re.compile(
    r"(?:https?://|www\.)[!-~]*[\w/]|\b[\w.+-]{1,64}@[\w-]+\.[\w.-]*\w|\{[^{}\s]*\}|%(?:\(\w+\)|\d+\$)?[sd]\b",
    re.ASCII,
)
_NUMBER = re.compile(r"\d+")
_GROUPED = re.compile(r"(?<=\d)[.,'\s](?=\d{3}\b)")


def has_words(text: str) -> bool:
    """Whether there is anything to translate."""
    return any(map(str.isalpha, _TOKEN.sub("", text)))


def is_kept(source: str, translation: str) -> bool:
    """Numbers may change their separators and their script: `3,5` may become `3.5`."""
    tokens = all(token in translation for token in _TOKEN.findall(source))
    return tokens and _numbers(source) <= _numbers(translation)


def _numbers(text: str) -> set[str]:
    found = _NUMBER.findall(_GROUPED.sub("", text))
    return {"".join(str(unicodedata.decimal(digit)) for digit in digits) for digits in found}
