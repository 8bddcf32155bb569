"""From lines to the numbers that the statistical aligners work on."""

import unicodedata
import zlib
from array import array
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import regex

from eal_nmt.alignment.table import Lines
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
        word = bare(word).lower()
        plain = word if word.isascii() else _ACCENTS.sub("", unicodedata.normalize("NFD", word))
        spellings = [word, *(plain[:length] for length in self.stems)]
        keys = [f"{view}{spelling}" for view, spelling in enumerate(spellings)]
        if self.closed:
            return [self.numbers.get(key, -1 - zlib.crc32(key.encode()) // 2) for key in keys]
        return [self.numbers.setdefault(key, len(self.numbers)) for key in keys]


class Encoder(dict[str, int]):
    """Encodes lines, and remembers for each word as it is written the row that has its ids."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary, self._rows = vocabulary, array("i")

    def __missing__(self, word: str) -> int:
        self._rows.extend(self._vocabulary.ids(word))
        return self.setdefault(word, len(self))

    def __call__(self, lines: Iterable[str]) -> Lines:
        if len(self) > _MOST_REMEMBERED:
            self.clear()
            del self._rows[:]
        found: list[int] = []
        offsets, row_of = [0], self.__getitem__
        for line in lines:
            found += map(row_of, filter(None, line.split(" ")))
            offsets.append(len(found))
        rows = np.frombuffer(self._rows, np.int32).reshape(-1, 1 + len(self._vocabulary.stems))
        return Lines(rows.take(array("i", found), axis=0), np.array(offsets))


def joined(parts: Sequence[Lines]) -> Lines:
    lengths = np.concatenate([[0], *(np.diff(part.offsets) for part in parts)])
    return Lines(np.concatenate([part.words for part in parts]), lengths.cumsum())


def parted(side: Lines, lines: int) -> Iterator[Lines]:
    for start in range(0, len(side.offsets) - 1, lines):
        offsets = side.offsets[start : start + lines + 1]
        yield Lines(side.words[offsets[0] : offsets[-1]], offsets - offsets[0])
