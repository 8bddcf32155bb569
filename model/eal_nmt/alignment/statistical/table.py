"""The lexical table, which all statistical aligners and both of their directions share.

In direction 0 each target word comes from a source word, and in direction 1 each source word from
a target word. Both languages number their words from 1 in one vocabulary. Each source word has a
small hash table of the target words that it occurs with.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from eal_nmt.alignment.statistical.compiling import compiled
from eal_nmt.alignment.statistical.instructions import atomic_add, prefetch
from eal_nmt.system.errors import UserError

ENTRY = np.dtype([("target", "i4"), ("probs", "f4", 2)])  # a free slot has target 0
# Counts are whole numbers of this unit. Their sums then do not depend on the threads' order.
UNIT = 2.0**-30
_AHEAD = 4  # lines that are fetched before they are read


class Lines(NamedTuple):
    """One side of some pairs."""

    words: np.ndarray  # [words, views]: a word's id, and maybe its stem's
    offsets: np.ndarray  # line i is `words[offsets[i] : offsets[i + 1]]`


class Table(NamedTuple):
    starts: np.ndarray  # source word s has `entries[starts[s] : starts[s + 1]]`
    entries: np.ndarray
    null: np.ndarray  # [ids, directions]: p(word | NULL), or 0 if the word was not seen


class Counts(NamedTuple):
    pairs: np.ndarray  # [slots, directions], or [slots, 1] where the directions agree
    null: np.ndarray  # [ids, directions]
    jumps: np.ndarray  # as the HMM's table of jumps


@njit(inline="always")
def add(counts: np.ndarray, index: int, count: float) -> None:
    """Add at a flat index of a contiguous array, beside other threads."""
    atomic_add(counts, np.int64(index), np.int64(count / UNIT + 0.5))


@njit(inline="always")
def hash_slot(start: int, stop: int, target: int) -> int:
    """Return the slot of a row at which the search for `target` starts."""
    return start + ((target * 0x9E3779B1 & 0xFFFFFFFF) * (stop - start) >> 32)


@njit(inline="always")
def find(entries: np.ndarray, start: int, stop: int, target: int, first: int) -> int:
    """Return the slot of a row that holds `target`, or else the free one where it belongs."""
    slot = int(first)
    while entries[slot].target != target and entries[slot].target != 0:
        slot = slot + 1 if slot + 1 < stop else start
    return slot


@njit(inline="always")
def _put(table: Table, word: int, target: int, forward: float, reverse: float) -> None:
    start, stop = table.starts[word], table.starts[word + 1]
    slot = find(table.entries, start, stop, target, hash_slot(start, stop, target))
    table.entries[slot].target = target
    table.entries[slot].probs[0], table.entries[slot].probs[1] = forward, reverse


def empty(sizes: np.ndarray, null: np.ndarray) -> Table:
    """Make room for so many targets of each source word."""
    starts = np.concatenate([[0], np.cumsum(sizes + sizes // 2 + 1)])
    if starts[-1] >= 2**32:
        raise UserError("this text has too many different pairs of words. Train on a part of it.")
    return Table(starts, np.zeros(starts[-1], ENTRY), null)


@compiled
def lines_by_word(source: Lines, ids: int) -> Lines:
    """Invert a side: for each word, the numbers of its lines."""
    offsets = np.zeros(ids + 2, np.int64)
    for word in source.words.ravel():
        offsets[word + 2] += 1
    offsets, lines = offsets.cumsum(), np.empty((source.words.size, 1), np.int32)
    for line in range(len(source.offsets) - 1):
        for word in source.words[source.offsets[line] : source.offsets[line + 1]].ravel():
            lines[offsets[word + 1]] = line
            offsets[word + 1] += 1
    return Lines(lines, offsets[:-1])


@compiled
def collect_cooccurrences(
    table: Table, sizes: np.ndarray, uses: Lines, views: np.ndarray, target: Lines,
    first: int, step: int,
) -> None:  # fmt: skip
    """Count the targets that occur with some source words, and enter them if there is room."""
    last_source = np.zeros(len(sizes), np.int32)
    for word in range(first, len(sizes), step):
        size, last = 0, -1
        lines = uses.words[uses.offsets[word] : uses.offsets[word + 1], 0]
        for place, line in enumerate(lines):
            if place + 2 * _AHEAD < len(lines):
                prefetch(target.offsets, lines[place + 2 * _AHEAD])
                soon = target.offsets[lines[place + _AHEAD]] * target.words.shape[1]
                for offset in (0, 16, 32):
                    prefetch(target.words, soon + offset)
            if line == last:
                continue
            last = line
            for other in target.words[target.offsets[line] : target.offsets[line + 1], views[word]]:
                if last_source[other] != word:
                    last_source[other], size = word, size + 1
                    if len(table.entries):
                        _put(table, word, other, 1.0, 1.0)  # any constant is the uniform start
        sizes[word] = size


@compiled
def enter(table: Table, sizes: np.ndarray, targets: np.ndarray, probs: np.ndarray) -> None:
    """Fill an empty table from a list of its entries, which is in the order of the source words."""
    index = 0
    for word in range(len(sizes)):
        for _ in range(sizes[word]):
            _put(table, word, targets[index], probs[index, 0], probs[index, 1])
            index += 1


@compiled
def totals(table: Table, counts: Counts, sparsity: float) -> np.ndarray:
    """Return [ids, directions]: what the counts of each conditioning word are divided by."""
    sums = np.zeros((len(table.null), 2))
    for word in range(len(sums)):
        for slot in range(table.starts[word], table.starts[word + 1]):
            target = table.entries[slot].target
            if target != 0:
                sums[word, 0] += counts.pairs[slot, 0] * UNIT + sparsity
                sums[target, 1] += counts.pairs[slot, -1] * UNIT + sparsity
    return sums


@compiled
def maximise(
    table: Table, counts: Counts, sums: np.ndarray, sparsity: float, floor: float, power: float,
    first: int, step: int,
) -> None:  # fmt: skip
    """Turn the counts of some source words into probabilities, and zero them."""
    least = floor**power
    for word in range(first, len(sums), step):
        for slot in range(table.starts[word], table.starts[word + 1]):
            target = table.entries[slot].target
            if target != 0:
                for direction in range(2):
                    count = counts.pairs[slot, -direction] * UNIT + sparsity
                    total = sums[target if direction else word, direction]
                    prob = mass(count, sparsity) / total if count else 0.0
                    table.entries[slot].probs[direction] = prob**power if prob > floor else least
                counts.pairs[slot, 0] = counts.pairs[slot, -1] = 0


@compiled
def masses(counts: np.ndarray, sparsity: float) -> np.ndarray:
    return np.array([mass(count, sparsity) for count in counts.ravel()]).reshape(counts.shape)


@compiled
def mass(count: float, sparsity: float) -> float:
    """A count as it is, or under a Dirichlet prior exp(digamma(count)), as in variational Bayes."""
    if sparsity == 0 or count == 0:
        return count
    steps = 0.0
    while count < 6:
        steps -= 1 / count
        count += 1
    square = 1 / count**2
    return count * math.exp(
        steps - 0.5 / count - square * (1 / 12 - square * (1 / 120 - square / 252))
    )
