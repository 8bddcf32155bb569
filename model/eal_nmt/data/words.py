"""The words of raw text in any script, and the spellings under which they are counted."""

import re
from collections.abc import Iterable
from itertools import accumulate, pairwise
from unicodedata import normalize

import regex

from eal_nmt.data.markup import Span, opaque_spans
from eal_nmt.data.patterns import UNSPACED

# These signs are part of words such as -ing, 50% and #1.
_PUNCTUATION = r"[[\p{P}\s]--[\-%#@&_/*]]"
_CLINGING = regex.compile(rf"(?V1)\A{_PUNCTUATION}+|(?<!{_PUNCTUATION}){_PUNCTUATION}+\Z")
_ENTITY_OR_FRACTION = regex.compile(r"&#?\w+;|[.,]\d+")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u200b\u2028\u2029\ud800-\udfff]")
_TRIMMED = re.compile(r"\S(?:.*\S)?")
_INVISIBLE = regex.compile(r"\p{Cf}+")

# The elided words of French, Italian and Catalan, and the clitics of English.
_ELISION = r"(?:[cdjlmnst]|\w{0,4}qu|(?:d|n|qu)ell|(?:a|co|da|su)ll|un|quest)['’]"
_CLITIC = r"['’](?:s|re|ve|ll|d|m)"
_JOINED = re.compile(rf"(?i)\b{_ELISION}(?=[aeiouyhàâäæèéêëìíîïòóôœùúû])|(?<=\w){_CLITIC}\b")
_CUT_OFF = re.compile(rf"(?i)(?<!\S)(?:{_ELISION}|{_CLITIC})(?!\S)")
_LONE_CLITIC = re.compile(rf"(?i)(?:({_CLITIC})|({_ELISION}))[.,;:!?]*")


def split_words(line: str) -> list[str]:
    """Split at the ASCII space alone. Gold links count U+3000 and no-break spaces as text."""
    return list(filter(None, normalize("NFC", line).split(" ")))


def spaced_spans(line: str) -> list[Span]:
    """Return where the words of `split_words` stand."""
    return [word.span() for word in re.finditer("[^ ]+", line)]


def word_spans(line: str) -> list[Span]:
    """Cut at Unicode's word boundaries, and by ICU's dictionaries where a script has no spaces.

    A number, an address, a placeholder or a tag is one word.
    """
    from icu4py.breakers import WordBreaker  # Only here, so that training does not need it.

    line = _CONTROL.sub(" ", line)
    cuts = {0, *accumulate(map(len, WordBreaker(line, "")))}
    whole = opaque_spans(line)
    if "'" in line or "’" in line:
        whole[:0] = [match.span() for match in (*_JOINED.finditer(line), *_CUT_OFF.finditer(line))]
    for start, end in whole:
        cuts.difference_update(range(start, end))
        cuts.update((start, end))
    words = (_TRIMMED.search(line, start, end) for start, end in pairwise(sorted(cuts)))
    return [word.span() for word in words if word and not _INVISIBLE.fullmatch(word[0])]


def tokenize(line: str) -> list[str]:
    """Return the words of `word_spans`. Links count one that holds a space as several."""
    line = _CONTROL.sub(" ", normalize("NFC", line))
    return split_words(" ".join(line[start:end] for start, end in word_spans(line)))


def is_unsegmented(lines: Iterable[str]) -> bool:
    """Whether what stands between two spaces is, on average, two words or more."""
    spaced = real = 0
    for line in lines:
        for chunk in split_words(line):
            words = tokenize(chunk) if not chunk.isascii() and UNSPACED.search(chunk) else []
            spaced += 1
            real += max(1, sum(word[0].isalpha() for word in words))
    return real >= 2 * spaced > 0


def bare(word: str) -> str:
    """Return a word without the punctuation that clings to it, unless it is nothing else.

    Saved aligners hold their words in this spelling, so it must not change.
    """
    if (word.isascii() and word.isalnum()) or _ENTITY_OR_FRACTION.fullmatch(word):
        return word
    word = normalize("NFC", word)
    return _CLINGING.sub("", word) or word


def headword(word: str) -> str:
    """Return the word that a lexicon lists: `eau` for `l'eau,`, and `'s` for `’s`."""
    word = word.replace("’", "'")
    if clitic := _LONE_CLITIC.fullmatch(word):
        return clitic[1] or clitic[2]
    core = bare(word)
    for start, end in opaque_spans(word):
        if core in word[start:end]:  # The braces of {name} are no punctuation.
            return word[start:end]
    return _JOINED.sub("", core)


def lower(word: str) -> str:
    """Lower the case, without the second dot that Python gives to the i of `İyi`."""
    return word.lower().replace("i\u0307", "i")


def fold(word: str) -> str:
    """Return a key that is the same in any case, also for `İyi` and `STRASSE`."""
    return lower(normalize("NFC", word)).casefold()
