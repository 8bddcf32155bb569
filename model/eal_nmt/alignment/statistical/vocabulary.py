"""From lines to the numbers that the statistical aligners work on."""

import unicodedata
import zlib
from array import array
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import regex
from numba import njit

from eal_nmt.alignment.statistical.table import Lines, home
from eal_nmt.data.words import bare

_MOST_REMEMBERED = 2**19
_SPACE = ord(" ")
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
        encoded = [*map(str.encode, lines)]
        text = np.frombuffer(b" ".join([*encoded, b""]), np.uint8)
        words, starts, spellings = _split(text)
        found = array("i", map(self.__getitem__, spellings.tobytes().decode().split(" ")[:-1]))
        shape = -1, 1 + len(self._vocabulary.stems)
        # The view has no name, since `_rows` cannot grow while a kept frame holds one.
        rows = np.frombuffer(self._rows, np.int32).reshape(shape).take(found, axis=0)
        offsets = starts.searchsorted(np.cumsum([0, *(len(line) + 1 for line in encoded)]))
        return Lines(rows.take(words, axis=0), offsets)


@njit(cache=True, nogil=True)
def _split(text: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cut bytes that end in a space, so that Python sees each spelling only once.

    Return each word's number and first byte, and the numbered spellings with a space after each.
    """
    most = len(text) // 2
    words, starts, spellings = np.empty(most, np.int32), np.empty(most, np.int64), text.copy()
    places, slots = np.zeros(most + 1, np.int64), np.full(len(text), -1, np.int32)
    count = known = start = code = 0
    for end, byte in enumerate(text):
        code = (code * 257 + byte) & 0x7FFFFFFF
        if byte != _SPACE:
            continue
        if end > start:
            slot, size = home(0, len(slots), code), end + 1 - start
            while slots[slot] >= 0 and not _same(text, start, spellings, places[slots[slot]]):
                slot = (slot + 1) % len(slots)
            if slots[slot] < 0:
                spellings[places[known] : places[known] + size] = text[start : end + 1]
                slots[slot], places[known + 1], known = known, places[known] + size, known + 1
            words[count], starts[count], count = slots[slot], start, count + 1
        start, code = end + 1, 0
    return words[:count], starts[:count], spellings[: places[known]]


@njit(cache=True, inline="always")
def _same(text: np.ndarray, at: int, other: np.ndarray, other_at: int) -> bool:
    while text[at] == other[other_at] != _SPACE:
        at, other_at = at + 1, other_at + 1
    return text[at] == other[other_at]


def joined(parts: Sequence[Lines]) -> Lines:
    lengths = np.concatenate([[0], *(np.diff(part.offsets) for part in parts)])
    return Lines(np.concatenate([part.words for part in parts]), lengths.cumsum())


def parted(side: Lines, lines: int) -> Iterator[Lines]:
    for start in range(0, len(side.offsets) - 1, lines):
        offsets = side.offsets[start : start + lines + 1]
        yield Lines(side.words[offsets[0] : offsets[-1]], offsets - offsets[0])
