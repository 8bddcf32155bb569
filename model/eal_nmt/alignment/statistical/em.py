"""The compiled passes over some pairs: one adds expected counts, and one finds links."""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from eal_nmt.alignment.statistical import table as tables
from eal_nmt.alignment.statistical.compiling import compiled
from eal_nmt.alignment.statistical.instructions import atomic_add, prefetch
from eal_nmt.alignment.statistical.posteriors import JUMPS, forward_backward, ibm_posteriors
from eal_nmt.alignment.statistical.table import UNIT, Counts, Lines, Table, words_of

_LEAST_COUNT = 1e-5  # where the directions agree. Most posteriors are less, and adding takes time


class Step(NamedTuple):
    """The model of one pass."""

    hmm: bool  # or else Model 1 or 2
    tension: float
    null_prior: float
    floor: float  # the probability of two known words that the table does not have, in one view
    alike: float  # the factor on a probability for each view in which two words are spelt alike


class Jumps(NamedTuple):
    kinds: np.ndarray  # [ids, directions]: the row of `weights` for a jump away from a word
    weights: np.ndarray  # [directions, kinds, JUMPS]. Kind 0 is a line's start, and 1 a rare word


@compiled
def expect(
    table: Table, jumps: Jumps, step: Step, counts: Counts, source: Lines, target: Lines
) -> None:
    pairs, agreed = counts.pairs, counts.pairs.shape[1] == 1
    for line in range(len(source.offsets) - 1):
        sources, targets = words_of(source, line), words_of(target, line)
        slots, forward, reverse = _look_up(table, step, sources, targets)
        for direction in range(2):
            conditioning, emitted = (targets, sources) if direction else (sources, targets)
            probs = reverse if direction else forward
            null, moves = _infer(table, jumps, step, direction, conditioning, emitted, probs)
            for j in range(len(emitted)):
                for view in range(emitted.shape[1]):
                    counts.null[emitted[j, view], direction] += _in_units(null[j])
            for place in range(len(moves)):
                kind = _kind(jumps, direction, conditioning, place)
                for jump in range(JUMPS):
                    counts.jumps[direction, kind, jump] += moves[place, jump]
        for i in range(len(sources)):
            for j in range(len(targets)):
                if not agreed:
                    atomic_add(pairs, 2 * slots[i, j, 0], _in_units(forward[j, i]))
                    atomic_add(pairs, 2 * slots[i, j, 0] + 1, _in_units(reverse[i, j]))
                    continue
                # Liang et al. count the product. Under Model 1 that decides too early.
                count = forward[j, i] * reverse[i, j]
                count = count if step.hmm else math.sqrt(count)
                if count > _LEAST_COUNT:
                    for view in range(sources.shape[1]):
                        atomic_add(pairs, slots[i, j, view], _in_units(count))


@compiled
def decode(
    table: Table, jumps: Jumps, step: Step, with_argmax: bool, source: Lines, target: Lines
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the geometric means of the two directions' posteriors, pair after pair.

    With them come the best source word of each target word, and the reverse, with -1 for NULL.
    """
    means = np.empty((np.diff(source.offsets) * np.diff(target.offsets)).sum(), np.float32)
    best_sources = np.full(len(target.words), -1, np.int16)
    best_targets = np.full(len(source.words), -1, np.int16)
    cell = 0
    for line in range(len(source.offsets) - 1):
        sources, targets = words_of(source, line), words_of(target, line)
        if len(sources) == 0 or len(targets) == 0:
            continue
        _, forward, reverse = _look_up(table, step, sources, targets)
        forward_null, _ = _infer(table, jumps, step, np.int64(0), sources, targets, forward)
        reverse_null, _ = _infer(table, jumps, step, np.int64(1), targets, sources, reverse)
        if with_argmax:
            _argmax(forward, forward_null, sources, best_sources[target.offsets[line] :])
            _argmax(reverse, reverse_null, targets, best_targets[source.offsets[line] :])
        for i in range(len(sources)):
            for j in range(len(targets)):
                means[cell] = min(math.sqrt(forward[j, i] * reverse[i, j]), 1.0)
                cell += 1
    return means, best_sources, best_targets


@compiled
def _look_up(
    table: Table, step: Step, sources: np.ndarray, targets: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the slots [M, N, views], and the emissions: forward [N, M] and reverse [M, N]."""
    starts, entries, null = table
    (height, views), width = sources.shape, len(targets)
    slots = np.empty((height, width, views), np.uint32)
    # The table is far larger than the cache, so ask for all of a pair's slots before reading any.
    for i in range(height):
        for view in range(views):
            word = max(sources[i, view], 0)
            start, stop = starts[word], starts[word + 1]
            for j in range(width):
                slots[i, j, view] = tables.hash_slot(start, stop, targets[j, view])
                prefetch(entries, slots[i, j, view])
    forward, reverse = np.empty((width, height), np.float32), np.empty((height, width), np.float32)
    for i in range(height):
        for j in range(width):
            forward_prob = reverse_prob = np.float32(1)
            for view in range(views):
                word, other = sources[i, view], targets[j, view]
                start, stop = starts[max(word, 0)], starts[max(word, 0) + 1]
                slot = tables.find(entries, start, stop, other, slots[i, j, view])
                slots[i, j, view] = slot
                if entries[slot].target:
                    p_target, p_source = entries[slot].probs[0], entries[slot].probs[1]
                elif min(word, other) > 0 and null[word, 1] and null[other, 0]:
                    p_target = p_source = np.float32(step.floor)
                elif word == other:  # a name or a number, most likely
                    p_target = p_source = np.float32(1)
                else:  # Of a new word nothing is known, so it is as likely a partner as NULL.
                    p_target, p_source = _null(null, step, other, 0), _null(null, step, word, 1)
                factor = np.float32(step.alike if word == other else 1.0)
                forward_prob *= p_target * factor
                reverse_prob *= p_source * factor
            forward[j, i], reverse[i, j] = forward_prob, reverse_prob
    return slots, forward, reverse


@compiled
def _infer(
    table: Table, jumps: Jumps, step: Step, direction: int, conditioning: np.ndarray,
    emitted: np.ndarray, probs: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """Turn `probs` into posteriors, and return NULL's and the jumps' counts."""
    null = np.ones(len(emitted))
    for j in range(len(emitted)):
        for view in range(emitted.shape[1]):
            null[j] *= _null(table.null, step, emitted[j, view], direction)
    moves = np.empty((len(conditioning) + 1 if step.hmm else 0, JUMPS), np.float32)
    for place in range(len(moves)):
        kind = _kind(jumps, direction, conditioning, place)
        for jump in range(JUMPS):
            moves[place, jump] = jumps.weights[direction, kind, jump]
    if step.hmm:
        forward_backward(probs, null, moves, step.null_prior)
    else:
        ibm_posteriors(probs, null, step.tension, step.null_prior)
    return null, moves


@njit(inline="always")
def _in_units(count: float) -> int:
    return int(count / UNIT + 0.5)


@njit(inline="always")
def _null(null: np.ndarray, step: Step, word: int, direction: int) -> np.float32:
    return np.float32(max(null[max(word, 0), direction], step.floor))


@njit(inline="always")
def _kind(jumps: Jumps, direction: int, conditioning: np.ndarray, place: int) -> int:
    return jumps.kinds[max(conditioning[place - 1, 0], 0), direction] if place else 0


@compiled
def _argmax(probs: np.ndarray, null: np.ndarray, conditioning: np.ndarray, out: np.ndarray) -> None:
    emitted, partners = probs.shape
    for j in range(emitted):
        partner, best, distance = 0, -1.0, 0.0
        for i in range(partners):
            if probs[j, i] >= best:
                # Model 1 cannot tell two uses of a word apart, so the nearer one is taken.
                away = abs((j + 0.5) / emitted - (i + 0.5) / partners)
                if probs[j, i] > best or away < distance:
                    partner, best, distance = i, probs[j, i], away
        # NULL must beat all uses of the best word together, or it would take a long line whole.
        all_uses = 0.0
        for i in range(partners):
            if conditioning[i, 0] == conditioning[partner, 0]:
                all_uses += probs[j, i]
        out[j] = partner if all_uses >= null[j] else -1
