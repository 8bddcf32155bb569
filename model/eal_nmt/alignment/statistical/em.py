"""The compiled passes over some pairs: one adds expected counts, and one finds links."""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from eal_nmt.alignment.statistical.instructions import prefetch
from eal_nmt.alignment.statistical.posteriors import JUMPS, independent, markov
from eal_nmt.alignment.statistical.table import Counts, Lines, Table, add, find, home

_LEAST_COUNT = 1e-5  # where the directions agree. Most posteriors are less, and adding takes time
_THRESHOLD = 0.4  # for the geometric mean of a link's two posteriors
MOST_LINKS = int(_THRESHOLD**-2)  # that a word can have above it


class Step(NamedTuple):
    """The model of one pass."""

    markov: bool  # the HMM, or else Model 1 or 2
    tension: float
    null_prior: float
    floor: float  # the chance of two known words that the table does not have, in one view
    alike: float  # the factor on a chance for each view in which the two words are spelt alike


class Jumps(NamedTuple):
    kinds: np.ndarray  # [ids, directions]: the row of `weights` for a jump away from a word
    weights: np.ndarray  # [directions, kinds, JUMPS]. Kind 0 is a line's start, and 1 a rare word


class Found(NamedTuple):
    """What the model makes of some pairs."""

    forward: np.ndarray  # for each target word, its source word's place, or -1
    reverse: np.ndarray
    links: np.ndarray  # [links, 2], those on which the directions agree
    ends: np.ndarray  # line i has `links[ends[i] : ends[i + 1]]`
    scores: np.ndarray


@njit(cache=True, nogil=True, error_model="numpy")
def expect(
    table: Table, jumps: Jumps, step: Step, counts: Counts, source: Lines, target: Lines,
    start: int, stop: int,
) -> None:  # fmt: skip
    pairs, agreed = counts.pairs, counts.pairs.shape[1] == 1
    for line in range(start, stop):
        sources = source.words[source.offsets[line] : source.offsets[line + 1]]
        targets = target.words[target.offsets[line] : target.offsets[line + 1]]
        slots, there, back = _look_up(table, step, sources, targets, pairs)
        for direction in range(2):
            given, made = (targets, sources) if direction else (sources, targets)
            null, moves = _infer(
                table, jumps, step, direction, given, made, back if direction else there
            )
            for j in range(len(made)):
                for view in range(made.shape[1]):
                    add(counts.null, 2 * made[j, view] + direction, null[j])
            for place in range(len(moves)):
                kind = _kind(jumps, direction, given, place)
                for jump in range(JUMPS):
                    counts.jumps[direction, kind, jump] += moves[place, jump]
        for i in range(len(sources)):
            for j in range(len(targets)):
                if not agreed:
                    add(pairs, 2 * slots[i, j, 0], there[j, i])
                    add(pairs, 2 * slots[i, j, 0] + 1, back[i, j])
                    continue
                # Liang et al. count the product. Under Model 1 that decides too early.
                count = there[j, i] * back[i, j]
                count = count if step.markov else math.sqrt(count)
                if count > _LEAST_COUNT:
                    for view in range(sources.shape[1]):
                        add(pairs, slots[i, j, view], count)


@njit(cache=True, nogil=True, error_model="numpy")
def decode(
    table: Table, jumps: Jumps, step: Step, with_picks: bool, source: Lines, target: Lines
) -> Found:
    lines, count = len(source.offsets) - 1, 0
    found = Found(
        np.full(len(target.words), -1, np.int16), np.full(len(source.words), -1, np.int16),
        np.empty((MOST_LINKS * len(source.words), 2), np.int16),
        np.zeros(lines + 1, np.int64), np.zeros(lines),
    )  # fmt: skip
    for line in range(lines):
        sources = source.words[source.offsets[line] : source.offsets[line + 1]]
        targets = target.words[target.offsets[line] : target.offsets[line + 1]]
        if len(sources) and len(targets):
            _, there, back = _look_up(table, step, sources, targets, np.empty((0, 1), np.int64))
            for direction in range(2):
                given, made = (targets, sources) if direction else (sources, targets)
                chances = back if direction else there
                null, _ = _infer(table, jumps, step, direction, given, made, chances)
                picks = found.reverse if direction else found.forward
                first = (source if direction else target).offsets[line]
                if with_picks:
                    _pick(chances, null, given, picks[first:])
            for i in range(len(sources)):
                for j in range(len(targets)):
                    both = there[j, i] * back[i, j]
                    found.scores[line] += both
                    if both > _THRESHOLD**2:
                        found.links[count, 0], found.links[count, 1] = i, j
                        count += 1
            # An untranslated copy would otherwise score best of all.
            copied = np.array_equal(sources, targets)
            found.scores[line] *= 0.0 if copied else 2 / (len(sources) + len(targets))
        found.ends[line + 1] = count
    return found


@njit(cache=True, error_model="numpy")
def _look_up(
    table: Table, step: Step, sources: np.ndarray, targets: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the slots [M, N, views], and the chances there [N, M] and back [M, N]."""
    starts, entries, null = table
    (height, views), width = sources.shape, len(targets)
    slots = np.zeros((height, width, views), np.uint32)
    # The table is far larger than the cache, so ask for all of a pair's slots before reading any.
    for i in range(height):
        for view in range(views):
            word = max(sources[i, view], 0)
            start, stop = starts[word], starts[word + 1]
            for j in range(width):
                slot = slots[i, j, view] = home(start, stop, targets[j, view])
                prefetch(entries, slot)
                if len(counts) and not step.markov:
                    prefetch(counts, slot * counts.shape[1])
    there, back = np.ones((width, height), np.float32), np.ones((height, width), np.float32)
    for view in range(views):
        for i in range(height):
            word = sources[i, view]
            start, stop = starts[max(word, 0)], starts[max(word, 0) + 1]
            for j in range(width):
                other = targets[j, view]
                slot = slots[i, j, view] = find(entries, start, stop, other, slots[i, j, view])
                if entries[slot].target:
                    forward, reverse = entries[slot].chance[0], entries[slot].chance[1]
                elif min(word, other) > 0 and null[word, 1] and null[other, 0]:
                    forward = reverse = np.float32(step.floor)
                elif word == other:  # a name or a number, most likely
                    forward = reverse = np.float32(1)
                else:  # Of a new word nothing is known, so it is as likely a partner as NULL.
                    forward, reverse = _null(null, step, other, 0), _null(null, step, word, 1)
                factor = np.float32(step.alike if word == other else 1.0)
                there[j, i] *= forward * factor
                back[i, j] *= reverse * factor
    return slots, there, back


@njit(cache=True, error_model="numpy")
def _infer(
    table: Table, jumps: Jumps, step: Step, direction: int, given: np.ndarray, made: np.ndarray,
    chances: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """Turn `chances` into posteriors, and return NULL's and the jumps' counts."""
    null = np.ones(len(made))
    for j in range(len(made)):
        for view in range(made.shape[1]):
            null[j] *= _null(table.null, step, made[j, view], direction)
    moves = np.empty((len(given) + 1 if step.markov else 0, JUMPS), np.float32)
    for place in range(len(moves)):
        kind = _kind(jumps, direction, given, place)
        for jump in range(JUMPS):
            moves[place, jump] = jumps.weights[direction, kind, jump]
    if step.markov:
        markov(chances, null, moves, step.null_prior)
    else:
        independent(chances, null, step.tension, step.null_prior)
    return null, moves


@njit(cache=True, inline="always")
def _null(null: np.ndarray, step: Step, word: int, direction: int) -> np.float32:
    return np.float32(max(null[max(word, 0), direction], step.floor))


@njit(cache=True, inline="always")
def _kind(jumps: Jumps, direction: int, given: np.ndarray, place: int) -> int:
    return jumps.kinds[max(given[place - 1, 0], 0), direction] if place else 0


@njit(cache=True, error_model="numpy")
def _pick(posteriors: np.ndarray, null: np.ndarray, given: np.ndarray, picks: np.ndarray) -> None:
    made, partners = posteriors.shape
    for j in range(made):
        pick, best, distance = 0, -1.0, 0.0
        for i in range(partners):
            if posteriors[j, i] >= best:
                # Model 1 cannot tell two uses of a word apart, so the nearer one is taken.
                away = abs((j + 0.5) / made - (i + 0.5) / partners)
                if posteriors[j, i] > best or away < distance:
                    pick, best, distance = i, posteriors[j, i], away
        # NULL must beat all uses of the best word together, or it would take a long line whole.
        all_uses = 0.0
        for i in range(partners):
            all_uses += posteriors[j, i] * (given[i, 0] == given[pick, 0])
        picks[j] = pick if all_uses >= null[j] else -1
