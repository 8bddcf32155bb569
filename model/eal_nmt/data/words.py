"""The words of raw text."""

import unicodedata
from collections.abc import Iterable

import regex

from eal_nmt.data.links import split_words
from eal_nmt.system.errors import UserError

# These marks are part of words such as -ing, 50% and #1.
_MARK = r"[[\p{P}\s]--[\-%#@&_/*]]"
_CLINGING = regex.compile(rf"(?V1)\A{_MARK}+|(?<!{_MARK}){_MARK}+\Z")
UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Tibetan}\p{Line_Break=SA}]")
_CONTROL = regex.compile(r"\p{Cc}")


def tokenize(line: str) -> list[str]:
    """Cut at Unicode's word boundaries, and by ICU's dictionaries where a script has no spaces."""
    from icu4py.breakers import WordBreaker  # only here, since a card's bare image lacks it

    pieces = WordBreaker(_CONTROL.sub(" ", unicodedata.normalize("NFC", line)), "")
    return [word for piece in pieces for word in piece.split()]


def bare(word: str) -> str:
    """Return a word without the punctuation that clings to it, unless it is nothing else."""
    if word.isascii() and word.isalnum():
        return word
    word = unicodedata.normalize("NFC", word)
    return _CLINGING.sub("", word) or word


def require_spaces(lines: Iterable[str], name: str) -> None:
    """Refuse a text in which what stands between two spaces is, on average, two words or more."""
    spaced = real = 0
    for line in lines:
        if not UNSPACED.search(line):
            count = len(line.split())
            spaced, real = spaced + count, real + count
            continue
        for word in split_words(line):
            pieces = tokenize(word) if UNSPACED.search(word) else [word]
            spaced, real = spaced + 1, real + max(1, sum(piece[0].isalpha() for piece in pieces))
    if real >= 2 * spaced > 0:
        raise UserError(
            f"{name} has no spaces between its words, and links count words between spaces. "
            "Cut it first, with `eal tokenize`."
        )
