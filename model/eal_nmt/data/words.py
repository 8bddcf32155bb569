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
_WHOLE = regex.compile(r"&#?\w+;|[.,]\d+")  # an escape of Moses, or a fraction
_CONTROL = regex.compile(r"[\p{Cc}\u200b]")
_VISIBLE = regex.compile(r"\P{Cf}")


def tokenize(line: str) -> list[str]:
    """Cut at Unicode's word boundaries, and by ICU's dictionaries where a script has no spaces."""
    from icu4py.breakers import WordBreaker  # only here, since a card's bare image lacks it

    pieces = WordBreaker(_CONTROL.sub(" ", unicodedata.normalize("NFC", line)), "")
    return [word for piece in pieces for word in piece.split() if _VISIBLE.search(word)]


def bare(word: str) -> str:
    """Return a word without the punctuation that clings to it, unless it is nothing else."""
    if (word.isascii() and word.isalnum()) or _WHOLE.fullmatch(word):
        return word
    word = unicodedata.normalize("NFC", word)
    return _CLINGING.sub("", word) or word


def require_spaces(lines: Iterable[str], name: str) -> None:
    """Refuse a text in which what stands between two spaces is, on average, several words."""
    spaced = real = with_spaces = 0
    for line in lines:
        with_spaces += 1 if " " in line.strip() else -1
        if not UNSPACED.search(line):
            count = len(line.split())
            spaced, real = spaced + count, real + count
            continue
        for word in split_words(line):
            pieces = tokenize(word) if UNSPACED.search(word) else [word]
            spaced, real = spaced + 1, real + max(1, sum(piece[0].isalpha() for piece in pieces))
    # Another segmenter may keep long names whole, but then most lines have a space.
    if real >= (4 if with_spaces > 0 else 2) * spaced > 0:
        raise UserError(
            f"{name} has no spaces between its words, and links count words between spaces. "
            "Cut it first, with `eal tokenize`."
        )
