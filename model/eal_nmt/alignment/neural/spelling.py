"""Gives a run the user's words as its training text would have had them.

Links count words between spaces, so their text is often tokenised, and sometimes in lower case. A
run that was trained on raw text has never seen that. Its subwords show how its text was written.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cache
from itertools import accumulate, pairwise

import regex

from eal_nmt.alignment.neural.base import Sentence
from eal_nmt.data.subwords import WORD_START, Subwords
from eal_nmt.data.words import UNSPACED

_CLOSING = regex.compile(r"[.,;:!?%…)\]}]+|['’](?:s|re|ve|ll|d|m|t)?|n['’]t", regex.IGNORECASE)
_OPENING = regex.compile(r"[(\[{¿¡$£#]|\p{L}{1,2}['’]|\p{L}*qu['’]")
_QUOTE = regex.compile('["“”„]')
_LETTERS = regex.compile(r"(?<![\w'’])\p{Ll}+")
_RARER_SUBWORDS = 30


class Spelling:
    def __init__(self, subwords: Subwords) -> None:
        self._subwords = subwords
        self._pieces = subwords.pieces[subwords.first_text_id + 256 :]  # the commonest first
        self._ranks = {piece: rank for rank, piece in enumerate(self._pieces)}
        self._clings = cache(self._rarely_starts_a_word)
        # Over 9 in 10 of these start a word in segmented text, and about 4 in short raw sentences.
        common = [piece for piece in self._pieces if piece[1:] and UNSPACED.search(piece)][:100]
        self.unspaced = sum(piece[0] == WORD_START for piece in common) < 0.7 * len(common)
        self.untokenised = self._clings(".") or self._clings(",")
        starts = [piece[1] for piece in self._pieces if piece[0] == WORD_START and piece[1:]]
        self.cased = 50 * sum(map(str.isupper, starts)) > len(starts)

    def encode(self, words: Sequence[str]) -> Sentence:
        ids: list[int] = []
        spans: list[range] = []
        groups = self.written(words)
        encoded = self._subwords.encode_words(list(map("".join, groups)))
        for group, group_ids in zip(groups, encoded, strict=True):
            within = self._overlapping(group) if len(group) > 1 else [(0, len(group_ids))]
            spans += [range(len(ids) + start, len(ids) + end) for start, end in within]
            ids += group_ids
        return Sentence(ids, spans)

    def written(self, words: Sequence[str]) -> list[list[str]]:
        """Return the words in the run's case, in groups that have no space within them."""
        if self.untokenised and self.cased and "".join(words).islower():
            words = [_LETTERS.sub(lambda match: self.recased(match[0]), word) for word in words]
            words = [words[0][:1].title() + words[0][1:], *words[1:]]
        lettered = [word for word in words if any(map(str.isalpha, word))]
        unspaced_words = sum(UNSPACED.search(word) is not None for word in lettered)
        unspaced = self.unspaced and 2 * unspaced_words > len(lettered)
        groups: list[list[str]] = []
        before, quotes = "", 0
        for word in words:
            if not before:
                joined = False
            elif unspaced:
                joined = not (_is_spaced_letter(before[-1]) and _is_spaced_letter(word[:1]))
            else:
                joined = self.untokenised and self._attached(before, word, quotes % 2 == 1)
            if joined:
                groups[-1].append(word)
            else:
                groups.append([word])
            before, quotes = word, quotes + len(_QUOTE.findall(word))
        return groups

    def _attached(self, before: str, word: str, in_quotes: bool) -> bool:
        if _OPENING.fullmatch(before) or (in_quotes and _QUOTE.fullmatch(before)):
            return True
        if _QUOTE.fullmatch(word):
            return in_quotes
        if not _CLOSING.fullmatch(word):
            return False
        # French has a space before some punctuation.
        return word[0] not in ";:!?%" or WORD_START + word not in self._ranks or self._clings(word)

    def _rarely_starts_a_word(self, character: str) -> bool:
        """Whether the training text seldom had a space before the character.

        If it mostly had one, the two would be a subword before any that has a rarer character.
        """
        if (rank := self._ranks.get(character)) is None:
            return False
        rarer = {piece for piece in self._pieces[rank + 1 :] if len(piece) == 1} - {WORD_START}
        earlier = self._pieces[: self._ranks.get(WORD_START + character)]
        count = sum(len(piece) > 1 and not rarer.isdisjoint(piece) for piece in earlier)
        return count >= _RARER_SUBWORDS

    def recased(self, letters: str) -> str:
        """Return the spelling that has the fewest subwords, and of those the commonest."""
        spellings = letters, letters.capitalize(), letters.upper()
        costs = [(len(ids), sum(ids)) for ids in self._subwords.encode_words(spellings)]
        return spellings[costs.index(min(costs))]

    def _overlapping(self, group: list[str]) -> list[tuple[int, int]]:
        """Return the first and past the last of the subwords that share a character with a word."""
        _, starts, ends = zip(*self._subwords.locate("".join(group)), strict=True)
        spans = []
        for start, end in pairwise(accumulate(map(len, group), initial=0)):
            # A word-start sign by itself has no character, and goes with the first word.
            first = min(bisect_right(ends, start), len(ends) - 1) if start else 0
            spans.append((first, max(first + 1, bisect_left(starts, end))))
        return spans


def _is_spaced_letter(character: str) -> bool:
    return character.isalnum() and not UNSPACED.match(character) and character != "ー"
