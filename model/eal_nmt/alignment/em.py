"""The compiled loops of the IBM models.

Both directions share one hash table of word pairs, so a pair is looked up once for the two. In
direction 0 each target word picks a source word, and in direction 1 each source word a target word.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

# A key is `source << 32 | target`. Word ids start at 1, so 0 marks a free slot.
SLOT = np.dtype([("key", "i8"), ("probability", "f4", 2), ("count", "f8", 2)])
_SMALLEST_PROBABILITY = 1e-30


class Side(NamedTuple):
    """One side of a corpus, and what the model holds for each of its words."""

    words: np.ndarray  # line i is `words[offsets[i] : offsets[i + 1]]`
    offsets: np.ndarray
    null_probability: np.ndarray  # by word id: its probability of coming from NULL
    null_count: np.ndarray
    picks: np.ndarray  # by position in `words`: its best partner's place in the line, or -1


@njit(cache=True, inline="always")
def _find(table: np.ndarray, key: int) -> int:
    mask = len(table) - 1
    slot = np.int64((np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(24)) & mask
    while table[slot].key != key and table[slot].key != 0:
        slot = (slot + 1) & mask
    return int(slot)


@njit(cache=True)
def insert(
    table: np.ndarray, used: int, source: Side, target: Side, start: int, stop: int
) -> tuple[np.ndarray, int]:
    """Enter the word pairs of some lines. Return the table, which may have grown, and its load."""
    for line in range(start, stop):
        for source_word in source.words[source.offsets[line] : source.offsets[line + 1]]:
            for target_word in target.words[target.offsets[line] : target.offsets[line + 1]]:
                key = np.int64(source_word) << 32 | target_word
                slot = _find(table, key)
                if table[slot].key == 0:
                    table[slot].key = key
                    used += 1
                    if 3 * used > 2 * len(table):
                        table = _grown(table)
    return table, used


@njit(cache=True)
def _grown(table: np.ndarray) -> np.ndarray:
    larger = np.zeros(2 * len(table), SLOT)
    for entry in table:
        if entry.key != 0:
            larger[_find(larger, entry.key)].key = entry.key
    return larger


@njit(cache=True)
def expect(
    table: np.ndarray,
    source: Side,
    target: Side,
    start: int,
    stop: int,
    tension: float,
    null: float,
) -> None:
    """Add the expected counts of some lines, and note each word's best partner.

    `null` is the prior probability of NULL. If it is negative, NULL is a word like any other.
    """
    for line in range(start, stop):
        sources = source.words[source.offsets[line] : source.offsets[line + 1]]
        targets = target.words[target.offsets[line] : target.offsets[line + 1]]
        if len(sources) == 0 or len(targets) == 0:
            continue
        slots = np.empty((len(sources), len(targets)), np.int64)
        prior = np.empty(slots.shape)
        # exp(-tension * |a - b|) is the smaller of two ratios, which spares an exp for each pair.
        down = np.exp(tension * (np.arange(len(sources)) + 0.5) / len(sources))
        across = np.exp(tension * (np.arange(len(targets)) + 0.5) / len(targets))
        for i in range(len(sources)):
            for j in range(len(targets)):
                slots[i, j] = _find(table, np.int64(sources[i]) << 32 | targets[j])
                prior[i, j] = min(down[i], across[j]) / max(down[i], across[j])
        _expect_words(table, 0, slots.T, prior.T, target, target.offsets[line], null)
        _expect_words(table, 1, slots, prior, source, source.offsets[line], null)


@njit(cache=True)
def _expect_words(
    table: np.ndarray,
    direction: int,
    slots: np.ndarray,
    prior: np.ndarray,
    side: Side,
    first: int,
    null: float,
) -> None:
    words, partners = slots.shape
    weights = np.empty(partners)
    null_prior = null if null >= 0 else 1 / (partners + 1)
    for place in range(words):
        word = side.words[first + place]
        share = (1 - null_prior) / prior[place].sum()
        total = null_weight = null_prior * side.null_probability[word]
        pick, best, distance = 0, -1.0, 0.0
        for partner in range(partners):
            probability = table[slots[place, partner]].probability[direction]
            weight = weights[partner] = share * prior[place, partner] * probability
            total += weight
            if weight >= best:
                # Model 1 cannot tell two uses of a word apart, so the nearer one is taken.
                away = abs((place + 0.5) / words - (partner + 0.5) / partners)
                if weight > best or away < distance:
                    pick, best, distance = partner, weight, away
        # NULL must beat all uses of the best word together, or it would take a long line whole.
        all_uses = 0.0
        for partner in range(partners):
            table[slots[place, partner]].count[direction] += weights[partner] / total
            all_uses += weights[partner] * (slots[place, partner] == slots[place, pick])
        side.picks[first + place] = pick if all_uses >= null_weight else -1
        side.null_count[word] += null_weight / total


@njit(cache=True)
def maximise(table: np.ndarray, direction: int, given: Side, made: Side, sparsity: float) -> None:
    """Turn one direction's counts into probabilities, and zero them."""
    shift = 32 * (1 - direction)
    totals = np.zeros(len(given.null_count))
    for entry in table:
        totals[entry.key >> shift & 0xFFFFFFFF] += entry.count[direction] + sparsity
    totals = np.array([_mass(total, sparsity) for total in totals])
    # Numba drops a write through a loop's own variable as dead code, so this one indexes.
    for slot in range(len(table)):
        if table[slot].key != 0:
            total = totals[table[slot].key >> shift & 0xFFFFFFFF]
            probability = _mass(table[slot].count[direction] + sparsity, sparsity) / total
            table[slot].probability[direction] = max(probability, _SMALLEST_PROBABILITY)
            table[slot].count[direction] = 0.0
    # Words that stand only beside an empty line have no count, and so no say.
    seen = np.flatnonzero(made.null_count)
    total = _mass(made.null_count.sum() + sparsity * len(seen), sparsity)
    for word in seen:
        probability = _mass(made.null_count[word] + sparsity, sparsity) / total
        made.null_probability[word] = max(probability, _SMALLEST_PROBABILITY)
    made.null_count[:] = 0.0


@njit(cache=True)
def _mass(count: float, sparsity: float) -> float:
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
