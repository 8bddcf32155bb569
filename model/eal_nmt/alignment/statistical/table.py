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
from eal_nmt.system.errors import UserError

ENTRY = np.dtype([("target", "i4"), ("probs", "f4", 2)])  # a free slot has target 0
# Counts are whole numbers of this unit. Their sums then do not depend on the threads' order.
UNIT = 2.0**-30


class Lines(NamedTuple):
    """One side of some pairs."""

    words: np.ndarray  # [words, views]: a word's id, and maybe its stem's
    offsets: np.ndarray  # line i is `words[offsets[i] : offsets[i + 1]]`

    def part(self, start: int, stop: int) -> "Lines":
        offsets = self.offsets[start : stop + 1]
        return Lines(self.words[offsets[0] : offsets[-1]], offsets - offsets[0])


class Table(NamedTuple):
    starts: np.ndarray  # source word s has `entries[starts[s] : starts[s + 1]]`
    entries: np.ndarray
    null: np.ndarray  # [ids, directions]: p(word | NULL), or 0 if the word was not seen


class Counts(NamedTuple):
    pairs: np.ndarray  # [slots, directions], or [slots, 1] where the directions agree
    null: np.ndarray  # [ids, directions], of one thread
    jumps: np.ndarray  # as the HMM's table of jumps


@njit(inline="always")
def words_of(side: Lines, line: int) -> np.ndarray:
    return side.words[side.offsets[line] : side.offsets[line + 1]]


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


def build(sizes: np.ndarray, targets: np.ndarray, probs: np.ndarray, null: np.ndarray) -> Table:
    """The entries come in the order of their source words, and `sizes` says how many each has."""
    starts = np.concatenate([[0], np.cumsum(sizes + sizes // 2 + 1)])
    if starts[-1] >= 2**32:
        raise UserError("this text has too many different pairs of words. Train on a part of it.")
    table = Table(starts, np.zeros(starts[-1], ENTRY), null)
    _enter(table, sizes, targets, probs)
    return table


@compiled
def _enter(table: Table, sizes: np.ndarray, targets: np.ndarray, probs: np.ndarray) -> None:
    index = 0
    for word in range(len(sizes)):
        start, stop = table.starts[word], table.starts[word + 1]
        for target in targets[index : index + sizes[word]]:
            slot = find(table.entries, start, stop, target, hash_slot(start, stop, target))
            entry = table.entries[slot]
            entry.target, entry.probs[0], entry.probs[1] = target, probs[index, 0], probs[index, 1]
            index += 1


@compiled
def collect_cooccurrences(
    source: Lines, target: Lines, views: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return how many different targets each source word occurs with, and all of those in turn."""
    # Invert the source, so that word w stands in `lines[offsets[w] : offsets[w + 1]]`.
    offsets = np.zeros(len(views) + 2, np.int64)
    for word in source.words.ravel():
        offsets[word + 2] += 1
    offsets, lines = offsets.cumsum(), np.empty(source.words.size, np.int32)
    for line in range(len(source.offsets) - 1):
        for word in words_of(source, line).ravel():
            lines[offsets[word + 1]] = line
            offsets[word + 1] += 1

    sizes, last_source, targets = np.zeros(len(views), np.int64), np.zeros(len(views), np.int32), []
    for word in range(1, len(views)):
        for line in lines[offsets[word] : offsets[word + 1]]:
            for other in words_of(target, line)[:, views[word]]:
                if last_source[other] != word:
                    last_source[other] = word
                    sizes[word] += 1
                    targets.append(other)
    return sizes, np.array(targets)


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
    step: int, first: int,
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
