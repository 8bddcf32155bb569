"""The one EM loop of Model 1, the diagonal model and the HMM."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate, chain, pairwise
from threading import get_ident

import numpy as np

from eal_nmt.alignment.interface import WordPair
from eal_nmt.alignment.statistical import em
from eal_nmt.alignment.statistical import table as tables
from eal_nmt.alignment.statistical.aligner import Method, StatisticalAligner, checked_blocks
from eal_nmt.alignment.statistical.posteriors import JUMPS, TOWARDS_THE_NEXT
from eal_nmt.alignment.statistical.table import UNIT, Counts, Lines, Table
from eal_nmt.alignment.statistical.vocabulary import Block, Vocabulary
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import Progress
from eal_nmt.system.threads import cores, in_threads

MOST_WORD_PAIRS = 2**22  # of different words, in one sentence pair. The table holds each
_LINES_AT_ONCE = 1000
_ENOUGH_PAIRS = 1_000_000  # over all iterations of Model 1
_COMMON_WORDS = 100  # so many of each side's commonest words have separate jump weights
_SHARED_JUMPS = 100.0  # the count with which those lean towards all words' jumps
_EVEN_JUMPS = 0.1  # the share of each jump's weight that is uniform


def train(
    pairs: Iterable[WordPair], method: Method, threads: int | None = None
) -> tuple[StatisticalAligner, list[Block]]:
    """Train both directions. The result does not depend on the number of threads.

    With the aligner come the pairs as it encodes them, so that it can link them without a second
    reading.
    """
    vocabulary, text, spans = _read(pairs, method.stems)
    source, target = (Lines(words, np.unique(offsets)) for words, offsets in text)  # no empty lines
    lines, threads = len(source.offsets) - 1, threads or cores()
    starts = range(0, lines, _LINES_AT_ONCE)
    first = _first_iterations(method, lines)
    iterations = first + method.hmm_iterations

    with Progress("training the aligner", lines * iterations) as progress:
        table = _first_table(source, target, vocabulary.views())
        jumps = _first_jumps(source, target, len(table.null))
        shape = len(table.entries), 1 if method.hmm_iterations else 2
        pair_counts = np.zeros(shape, np.int64)

        # Each thread counts NULL apart, or all would contend for the commonest words' counts.
        nulls = defaultdict[int, np.ndarray](partial(np.zeros, table.null.shape, np.int64))

        def expect(step: em.Step, start: int) -> np.ndarray:
            counts = Counts(pair_counts, nulls[get_ident()], np.zeros_like(jumps.weights))
            sides = (side.part(start, start + _LINES_AT_ONCE) for side in (source, target))
            em.expect(table, jumps, step, counts, *sides)
            return counts.jumps

        for iteration in range(iterations):
            step = method.step(hmm=iteration >= first)
            jump_counts = np.zeros_like(jumps.weights)
            parts = in_threads(partial(expect, step), starts, threads)
            for start, part in zip(starts, parts, strict=True):
                jump_counts += part
                progress.advance(min(_LINES_AT_ONCE, lines - start))
            null = sum(nulls.values(), np.zeros(table.null.shape, np.int64))
            nulls.clear()
            _maximise(table, Counts(pair_counts, null, jump_counts), method, threads)
            if step.hmm and lines:
                jumps.weights[:] = _jump_weights(jump_counts)
    blocks = [(text[0].part(*span), text[1].part(*span)) for span in spans]
    return StatisticalAligner(method, vocabulary, table, jumps, threads), blocks


def _read(
    pairs: Iterable[WordPair], stems: Sequence[int]
) -> tuple[Vocabulary, list[Lines], Iterable[tuple[int, int]]]:
    """Return a closed vocabulary, the two sides, and the lines at which blocks start and stop."""
    by_first_use = Vocabulary(stems)
    blocks = (
        [pair if all(pair) else ((), ()) for pair in block]  # One side alone teaches nothing.
        for block in checked_blocks(_few_word_pairs(pairs))
    )
    encoded = list(by_first_use.encode(chain([[]], blocks)))  # An empty text gives arrays too.
    # In the order of first use, a saved vocabulary would spell out the text's first sentences.
    vocabulary = Vocabulary(stems, sorted(by_first_use.numbers))
    renumbered = np.array([vocabulary.numbers[key] for key in by_first_use.numbers], np.int32)
    sides = []
    for parts in zip(*encoded, strict=True):
        words = np.concatenate([renumbered[part.words] for part in parts])
        lengths = np.concatenate([np.diff(part.offsets) for part in parts])
        sides.append(Lines(words, np.append(0, lengths.cumsum())))
    ends = list(accumulate(len(source.offsets) - 1 for source, _ in encoded))
    return vocabulary, sides, pairwise(ends)


def _first_iterations(method: Method, pairs: int) -> int:
    """Model 1 only gives the HMM its start, which on a large text takes fewer iterations."""
    if not method.hmm_iterations:
        return method.iterations
    return min(method.iterations, max(2, _ENOUGH_PAIRS // max(pairs, 1)))


def _few_word_pairs(pairs: Iterable[WordPair]) -> Iterator[WordPair]:
    for number, (source, target) in enumerate(pairs, 1):
        if len(source) * len(target) > MOST_WORD_PAIRS:
            sources, targets = len(set(source)), len(set(target))
            if sources * targets > MOST_WORD_PAIRS:
                raise UserError(
                    f"line {number} has {sources:,} and {targets:,} different words, which make "
                    f"over {MOST_WORD_PAIRS:,} pairs. Put one sentence on each line."
                )
        yield source, target


def _first_table(source: Lines, target: Lines, views: np.ndarray) -> Table:
    null = np.zeros((len(views), 2), np.float32)
    null[target.words, 0] = null[source.words, 1] = 1.0
    sizes, targets = tables.collect_cooccurrences(source, target, views)
    uniform = np.broadcast_to(np.float32(1), (len(targets), 2))  # Any constant will do.
    return tables.build(sizes, targets, uniform, null)


def _first_jumps(source: Lines, target: Lines, ids: int) -> em.Jumps:
    kinds = np.ones((ids, 2), np.int16)
    for direction, side in enumerate((source, target)):
        uses = np.bincount(side.words[:, 0], minlength=ids)
        common = np.argsort(-uses, kind="stable")[: min(_COMMON_WORDS, np.count_nonzero(uses))]
        kinds[common, direction] = 2 + np.arange(len(common))
    return em.Jumps(kinds, np.tile(TOWARDS_THE_NEXT, (2, 2 + _COMMON_WORDS, 1)))


def _jump_weights(jump_counts: np.ndarray) -> np.ndarray:
    shared = jump_counts[:, 1:].sum(1, keepdims=True)
    weights = jump_counts + _SHARED_JUMPS * shared / shared.sum(2, keepdims=True)
    return (1 - _EVEN_JUMPS) * weights / weights.sum(2, keepdims=True) + _EVEN_JUMPS / JUMPS


def _maximise(table: Table, counts: Counts, method: Method, threads: int) -> None:
    sparsity, floor = method.sparsity, method.floor
    sums = tables.masses(tables.totals(table, counts, sparsity) + method.smoothing, sparsity)
    step = 4 * threads  # The calls take the source words in turns, which evens out their work.
    maximise = partial(tables.maximise, table, counts, sums, sparsity, floor, method.share, step)
    list(in_threads(maximise, range(step), threads))
    seen = table.null > 0
    null = (counts.null * UNIT + sparsity) * seen
    null_sums = tables.masses(null.sum(0, keepdims=True) * method.share, sparsity)
    probs = tables.masses(null, sparsity) / null_sums.clip(UNIT)
    table.null[:] = probs.clip(floor) ** method.share * seen
