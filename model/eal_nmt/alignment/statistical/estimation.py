"""The one EM loop of Model 1, the diagonal model and the HMM."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from threading import get_ident

import numpy as np

from eal_nmt.alignment.statistical import em
from eal_nmt.alignment.statistical import table as tables
from eal_nmt.alignment.statistical.aligner import Linked, Method, Pairs, Trained, encode
from eal_nmt.alignment.statistical.posteriors import BACK, JUMPS
from eal_nmt.alignment.statistical.table import UNIT, Counts, Lines, Table
from eal_nmt.alignment.statistical.vocabulary import Encoder, Vocabulary, joined, parted
from eal_nmt.data.links import split_words
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import Progress
from eal_nmt.system.threads import cores, in_threads

MOST_WORD_PAIRS = 2**22  # of different words, in one sentence pair. The table holds each
_LINES_AT_ONCE = 1000
_ENOUGH_PAIRS = 1_000_000  # over all iterations of Model 1
_OWN_JUMPS = 100  # so many of each side's commonest words have jumps of their own
_SHARED_JUMPS = 100.0  # the count with which those lean towards all words' jumps
_EVEN_JUMPS = 0.1  # the share of each jump's weight that is uniform


def train(pairs: Pairs, method: Method, threads: int | None = None) -> Trained:
    """Train both directions. The result does not depend on the number of threads."""
    return train_and_apply(pairs, method, None, threads)[0]


def train_and_apply(
    pairs: Pairs, method: Method, how: str | None, threads: int | None = None
) -> tuple[Trained, Iterator[Linked]]:
    """Also link the pairs, as `Trained.apply` would, but without reading them again."""
    vocabulary = Vocabulary(method.stems)
    parts = [*encode(_worth_training(pairs), vocabulary)] or [[Encoder(vocabulary)([])] * 2]
    sides = [joined(side) for side in zip(*parts, strict=True)]
    del parts
    trained = _train(sides, vocabulary, method, threads or cores())
    again = zip(*(parted(side, _LINES_AT_ONCE) for side in sides), strict=True)
    return trained, trained.apply_encoded(again, how, threads)


def _train(sides: list[Lines], vocabulary: Vocabulary, method: Method, threads: int) -> Trained:
    lines = np.flatnonzero(np.diff(sides[0].offsets))
    source, target = (_only(side, lines) for side in sides)
    spans = [(n, min(n + _LINES_AT_ONCE, len(lines))) for n in range(0, len(lines), _LINES_AT_ONCE)]
    first = _first_iterations(method, len(lines))
    iterations = first + method.hmm_iterations

    with Progress("training the aligner", len(lines) * iterations) as progress:
        table = _first_table(source, target, vocabulary.views(), threads)
        jumps = _first_jumps(source, target, len(table.null))
        shape = len(table.entries), 1 if method.hmm_iterations else 2
        pair_counts = np.zeros(shape, np.int64)

        # Each thread has its own, since all would fight over those of the commonest words.
        nulls = defaultdict[int, np.ndarray](partial(np.zeros, table.null.shape, np.int64))

        def expect(step: em.Step, span: tuple[int, int]) -> np.ndarray:
            counts = Counts(pair_counts, nulls[get_ident()], np.zeros_like(jumps.weights))
            em.expect(table, jumps, step, counts, source, target, *span)
            return counts.jumps

        for iteration in range(iterations):
            step = method.step(markov=iteration >= first)
            taken = np.zeros_like(jumps.weights)
            found = in_threads(partial(expect, step), spans, threads)
            for (start, stop), own in zip(spans, found, strict=True):
                taken += own
                progress.advance(stop - start)
            null = sum(nulls.values(), np.zeros(table.null.shape, np.int64))
            nulls.clear()
            _maximise(table, Counts(pair_counts, null, taken), method, threads)
            if step.markov and spans:
                jumps.weights[:] = _jump_weights(taken)
    return Trained(method, Vocabulary(method.stems, [*vocabulary.numbers]), table, jumps)


def _first_iterations(method: Method, pairs: int) -> int:
    """Model 1 only gives the HMM its start, which on a large text takes fewer iterations."""
    if not method.hmm_iterations:
        return method.iterations
    return min(method.iterations, max(2, _ENOUGH_PAIRS // max(pairs, 1)))


def _worth_training(pairs: Pairs) -> Iterator[tuple[str, str]]:
    """Blank each pair that has an empty side, which keeps the lines' numbers."""
    for number, pair in enumerate(pairs, 1):
        if len(pair[0]) * len(pair[1]) > MOST_WORD_PAIRS:
            sources, targets = (len({*split_words(line)}) for line in pair)
            if sources * targets > MOST_WORD_PAIRS:
                raise UserError(
                    f"line {number} has {sources:,} and {targets:,} different words, which make "
                    f"over {MOST_WORD_PAIRS:,} pairs. Put one sentence on each line."
                )
        yield pair if pair[0].strip(" ") and pair[1].strip(" ") else ("", "")


def _only(side: Lines, lines: np.ndarray) -> Lines:
    return Lines(side.words, np.append(side.offsets[lines], side.offsets[-1]))


def _by_words(work: Callable[[int, int], None], threads: int) -> None:
    """Call `work(first, step)` in threads, so that each word from 1 is in one range."""
    step = 4 * threads
    list(in_threads(lambda first: work(first, step), range(1, step + 1), threads))


def _first_table(source: Lines, target: Lines, views: np.ndarray, threads: int) -> Table:
    uses, sizes = tables.lines_by_word(source, len(views)), np.zeros(len(views), np.int64)
    null = np.zeros((len(views), 2), np.float32)
    null[target.words, 0] = null[source.words, 1] = 1.0
    no_room = Table(np.zeros(1, np.int64), np.zeros(0, tables.ENTRY), null)
    _by_words(partial(tables.meet, no_room, sizes, uses, views, target), threads)
    table = tables.empty(sizes, null)
    _by_words(partial(tables.meet, table, sizes, uses, views, target), threads)
    return table


def _first_jumps(source: Lines, target: Lines, ids: int) -> em.Jumps:
    kinds = np.ones((ids, 2), np.int16)
    for direction, side in enumerate((source, target)):
        uses = np.bincount(side.words[:, 0], minlength=ids)
        common = np.argsort(-uses, kind="stable")[: min(_OWN_JUMPS, np.count_nonzero(uses))]
        kinds[common, direction] = 2 + np.arange(len(common))
    towards_the_next = np.exp(-0.5 * abs(np.arange(JUMPS) - (BACK + 1)))
    return em.Jumps(kinds, np.tile(towards_the_next, (2, 2 + _OWN_JUMPS, 1)))


def _jump_weights(taken: np.ndarray) -> np.ndarray:
    shared = taken[:, 1:].sum(1, keepdims=True)
    weights = taken + _SHARED_JUMPS * shared / shared.sum(2, keepdims=True)
    return (1 - _EVEN_JUMPS) * weights / weights.sum(2, keepdims=True) + _EVEN_JUMPS / JUMPS


def _maximise(table: Table, counts: Counts, method: Method, threads: int) -> None:
    sparsity, floor = method.sparsity, method.floor
    sums = tables.masses(tables.totals(table, counts, sparsity) + method.smoothing, sparsity)
    _by_words(partial(tables.maximise, table, counts, sums, sparsity, floor, method.share), threads)
    seen = table.null > 0
    null = (counts.null * UNIT + sparsity) * seen
    chances = tables.masses(null, sparsity) / tables.masses(
        null.sum(0, keepdims=True) * method.share, sparsity
    ).clip(UNIT)
    table.null[:] = chances.clip(floor) ** method.share * seen
