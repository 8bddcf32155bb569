"""From words to the numbers that the statistical aligners work on."""

import unicodedata
import zlib
from array import array
from collections.abc import Sequence
from itertools import chain

import numpy as np
import regex

from eal_nmt.alignment.statistical.table import Lines
from eal_nmt.data.words import bare

_MOST_REMEMBERED = 2**19
_ACCENTS = regex.compile(r"[\u0300-\u036f]")


class Vocabulary:
    """Numbers the words of both languages from 1, and their first letters as `stems` says.

    Equal spellings have equal numbers. A closed vocabulary gives new ones negative numbers.
    """

    def __init__(self, stems: Sequence[int], keys: Sequence[str] = ()) -> None:
        self.stems, self.closed = tuple(stems), bool(keys)
        # A key is a digit for the view, and then the spelling. Number 0 is no word.
        self.numbers = {key: number for number, key in enumerate(keys or ["0"])}

    def views(self) -> np.ndarray:
        """Return for each number whether it is a word's, 0, or else which stem's."""
        return np.array([int(key[0]) for key in self.numbers], np.int8)

    def ids(self, word: str) -> list[int]:
        word = bare(word).lower() or " "
        plain = word if word.isascii() else _ACCENTS.sub("", unicodedata.normalize("NFD", word))
        spellings = [word, *(plain[:length] for length in self.stems)]
        keys = [f"{view}{spelling}" for view, spelling in enumerate(spellings)]
        if self.closed:
            return [self.numbers.get(key, -1 - zlib.crc32(key.encode()) // 2) for key in keys]
        return [self.numbers.setdefault(key, len(self.numbers)) for key in keys]


class WordIds(dict[str, int]):
    """Encodes lines, and remembers for each word as it is written the row that has its ids."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary, self._rows = vocabulary, array("i")

    def __missing__(self, word: str) -> int:
        self._rows.extend(self._vocabulary.ids(word))
        return self.setdefault(word, len(self))

    def __call__(self, lines: Sequence[Sequence[str]]) -> Lines:
        if len(self) > _MOST_REMEMBERED:
            self.clear()
            del self._rows[:]
        rows = np.fromiter(map(self.__getitem__, chain.from_iterable(lines)), np.int32)
        shape = -1, 1 + len(self._vocabulary.stems)
        # `_rows` cannot grow while a view of it lives, so the view is given no name.
        ids = np.frombuffer(self._rows, np.int32).reshape(shape).take(rows, axis=0)
        return Lines(ids, np.cumsum([0, *map(len, lines)]))
