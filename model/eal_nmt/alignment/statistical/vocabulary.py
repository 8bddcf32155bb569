"""From words to the numbers that the statistical aligners work on."""

import unicodedata
import zlib
from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain

import numpy as np
import regex

from eal_nmt.alignment.interface import WordPair
from eal_nmt.alignment.statistical.table import Lines
from eal_nmt.data.words import bare

_MOST_REMEMBERED = 2**19
_ACCENTS = regex.compile(r"[\u0300-\u036f]")

Block = tuple[Lines, Lines]  # the source and the target of some pairs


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

    def encode(self, blocks: Iterable[Sequence[WordPair]]) -> Iterator[Block]:
        @cache
        def packed_ids(word: str) -> bytes:
            return array("i", self.ids(word)).tobytes()

        def side(lines: list[Sequence[str]]) -> Lines:
            packed = bytearray().join(map(packed_ids, chain.from_iterable(lines)))
            words = np.frombuffer(packed, np.int32).reshape(-1, 1 + len(self.stems))
            return Lines(words, np.cumsum([0, *map(len, lines)]))

        for block in blocks:
            if packed_ids.cache_info().currsize > _MOST_REMEMBERED:
                packed_ids.cache_clear()
            yield side([source for source, _ in block]), side([target for _, target in block])
