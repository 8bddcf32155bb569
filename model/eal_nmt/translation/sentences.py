"""Cuts a line into its sentences, in a language that is not named, and joins their translations.

A missed end can lose a sentence, where a false one only costs some context. So every terminator is
an end unless something speaks against it.
"""

from collections.abc import Collection, Iterable
from functools import lru_cache

import regex

from eal_nmt.data.subwords import WORD_START

_LANGUAGES = "en de es fr it pt nl pl sk da fi ru bg el ar hi"
_TERMINATOR = regex.compile(
    r"""(?:[\p{Sentence_Terminal}…།༎]+|(?<=\p{Greek})[;\u037e])(?P<closing>["'\p{Pe}\p{Pf}\p{Pi}]*)\s*"""
)
# Chinese and Japanese put no space between sentences.
_WIDE = regex.compile(r"(?=[\p{L}\p{P}])(?!\p{Hangul})[\p{EA=W}\p{EA=F}\p{EA=H}]")
_LAST_WORD = regex.compile(r"(?r)[\w.]*\Z")
_NEXT_WORD = regex.compile(r"[^\w\s]*(?P<word>\w*)(?P<dot>\.?)")
_SYLLABLE = regex.compile(r"[aeiou]\w")
_LONGEST_ABBREVIATION = 20


def split_sentences(line: str, pieces: Collection[str]) -> list[str]:
    """`pieces` are the model's subwords, which tell what words are usually in lower case."""
    sentences, start = [], 0
    for ending in _TERMINATOR.finditer(line):
        end = ending.end()
        if _WIDE.match(ending[0]):
            # What opens the next sentence's quotation follows with no space.
            end = ending.start() + len(regex.split(r"\p{Pi}", ending[0])[0])
        if end < len(line) and _is_end(line, ending, pieces):
            sentences.append(line[start:end].strip())
            start = end
    return [sentence for sentence in (*sentences, line[start:].strip()) if sentence]


def join_sentences(sentences: Iterable[str]) -> str:
    text = ""
    for sentence in sentences:
        text += space_between(text, sentence) + sentence
    return text


def space_between(before: str, after: str) -> str:
    is_wide = _WIDE.match(before[-3:].rstrip("”’")[-1:]) or _WIDE.match(after)
    return " " if before and after and not is_wide else ""


def _is_end(line: str, ending: regex.Match[str], pieces: Collection[str]) -> bool:
    last, following = (
        _LAST_WORD.search(line, max(0, ending.start() - 64), ending.start()),
        _NEXT_WORD.match(line, ending.end()),
    )
    assert last is not None and following is not None  # noqa: PT018 (both match no text too)
    before, word, stop = last[0], following["word"], ending[0].rstrip()
    if _WIDE.match(stop):
        return not (stop == "．" and word[:1].isdecimal())

    # A capital shows a new sentence only on a word that usually has none. "B." is an initial.
    starts = word[:1].isupper() and WORD_START + word.lower() in pieces
    starts = starts and not (len(word) == 1 and following["dot"])
    if stop == ending[0]:  # no space follows
        return starts and len(before) > 2 and before.isalpha() and word[1:].islower()
    if word[:1].isalpha() and word[0].lower() == word[0].upper():  # a script with no capitals
        return stop != "." or before[-1:].isdecimal() or not _lists_with(before)
    if stop != ".":
        if stop.startswith(("..", "…")) or (ending["closing"] and not stop.startswith(".")):
            return starts  # "Stop!" he said
        return not (ending["closing"] and word[:1].islower())
    if before[-1:].isdecimal():
        return starts or (len(before) > 3 and before.isdecimal())  # "am 3. Mai", but "in 2020."
    if lists := _lists_with(before):
        # What one language abbreviates is often another's ordinary word: "sol", "Hand".
        ordinary = _SYLLABLE.search(before) if before.islower() else lists == 1 and before[2:]
        if ordinary and WORD_START + before in pieces and word[:1].isupper():
            return True
        # After a title, "Brown" is a name. A word that starts sentences has a capitalised piece.
        return starts and (before.islower() or WORD_START + word in pieces)
    return True


@lru_cache(2**14)
def _lists_with(word: str) -> int:
    """Count the languages in which the word, with a full stop, is an abbreviation."""
    if not 0 < len(word) <= _LONGEST_ABBREVIATION:
        return 0
    import sentencex  # only here, since most lines never need it

    probe = f"Xx {word}. Yy"
    return sum(
        len(list(sentencex.segment(language, probe))) == 1 for language in _LANGUAGES.split()
    )
