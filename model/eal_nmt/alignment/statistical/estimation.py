"""The one EM loop of Model 1, the diagonal model and the HMM."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from threading import get_ident

import numpy as np

from eal_nmt.alignment.interface import WordPair
from eal_nmt.alignment.statistical import em
from eal_nmt.alignment.statistical import table as tables
from eal_nmt.alignment.statistical.aligner import METHODS, Method, StatisticalAligner, encode
from eal_nmt.alignment.statistical.posteriors import JUMPS, TOWARDS_THE_NEXT
from eal_nmt.alignment.statistical.table import UNIT, Counts, Lines, Table
from eal_nmt.alignment.statistical.vocabulary import Vocabulary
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
    pairs: Iterable[WordPair], method: Method = METHODS["hmm"], threads: int | None = None
) -> StatisticalAligner:
    """Train both directions. The result does not depend on the number of threads."""
    source, target, vocabulary = _read(pairs, method.stems)
    lines, threads = len(source.offsets) - 1, threads or cores()
    spans = [(n, min(n + _LINES_AT_ONCE, lines)) for n in range(0, lines, _LINES_AT_ONCE)]
    first = _first_iterations(method, lines)
    iterations = first + method.hmm_iterations

    with Progress("training the aligner", lines * iterations) as progress:
        table = _first_table(source, target, vocabulary.views(), threads)
        jumps = _first_jumps(source, target, len(table.null))
        shape = len(table.entries), 1 if method.hmm_iterations else 2
        pair_counts = np.zeros(shape, np.int64)

        # Each thread counts NULL apart, or all would contend for the commonest words' counts.
        nulls = defaultdict[int, np.ndarray](partial(np.zeros, table.null.shape, np.int64))

        def expect(step: em.Step, span: tuple[int, int]) -> np.ndarray:
            counts = Counts(pair_counts, nulls[get_ident()], np.zeros_like(jumps.weights))
            em.expect(table, jumps, step, counts, source, target, *span)
            return counts.jumps

        for iteration in range(iterations):
            step = method.step(hmm=iteration >= first)
            jump_counts = np.zeros_like(jumps.weights)
            parts = in_threads(partial(expect, step), spans, threads)
            for (start, stop), part in zip(spans, parts, strict=True):
                jump_counts += part
                progress.advance(stop - start)
            null = sum(nulls.values(), np.zeros(table.null.shape, np.int64))
            nulls.clear()
            _maximise(table, Counts(pair_counts, null, jump_counts), method, threads)
            if step.hmm and spans:
                jumps.weights[:] = _jump_weights(jump_counts)
    return StatisticalAligner(method, vocabulary, table, jumps, threads)


def _read(pairs: Iterable[WordPair], stems: tuple[int, ...]) -> tuple[Lines, Lines, Vocabulary]:
    """Return the two sides without the pairs that have an empty one, and a closed vocabulary."""
    by_first_use = Vocabulary(stems)
    parts = list(encode(_worth_training(pairs), by_first_use))
    # In the order of first use, a saved vocabulary would spell out the text's first sentences.
    vocabulary = Vocabulary(stems, sorted(by_first_use.numbers))
    renumbered = np.array([vocabulary.numbers[key] for key in by_first_use.numbers], np.int32)
    sides = []
    for side in zip(*parts, strict=True):
        lengths = np.concatenate([np.diff(part.offsets) for part in side])
        words = np.concatenate([renumbered[part.words] for part in side])
        sides.append(Lines(words, np.append(0, lengths[lengths > 0].cumsum())))
    return sides[0], sides[1], vocabulary


def _first_iterations(method: Method, pairs: int) -> int:
    """Model 1 only gives the HMM its start, which on a large text takes fewer iterations."""
    if not method.hmm_iterations:
        return method.iterations
    return min(method.iterations, max(2, _ENOUGH_PAIRS // max(pairs, 1)))


def _worth_training(pairs: Iterable[WordPair]) -> Iterator[WordPair]:
    """Blank each pair that has an empty side, which keeps the lines' numbers."""
    for number, (source, target) in enumerate(pairs, 1):
        if len(source) * len(target) > MOST_WORD_PAIRS:
            sources, targets = len(set(source)), len(set(target))
            if sources * targets > MOST_WORD_PAIRS:
                raise UserError(
                    f"line {number} has {sources:,} and {targets:,} different words, which make "
                    f"over {MOST_WORD_PAIRS:,} pairs. Put one sentence on each line."
                )
        yield (source, target) if source and target else ((), ())
    yield (), ()  # so that an empty text gives arrays too


def _by_words(work: Callable[[int, int], None], threads: int) -> None:
    """Call `work(first, step)` in threads, so that each word from 1 is in one range."""
    step = 4 * threads
    list(in_threads(lambda first: work(first, step), range(1, step + 1), threads))


def _first_table(source: Lines, target: Lines, views: np.ndarray, threads: int) -> Table:
    uses, sizes = tables.lines_by_word(source, len(views)), np.zeros(len(views), np.int64)
    null = np.zeros((len(views), 2), np.float32)
    null[target.words, 0] = null[source.words, 1] = 1.0
    no_room = Table(np.zeros(1, np.int64), np.zeros(0, tables.ENTRY), null)
    _by_words(partial(tables.collect_cooccurrences, no_room, sizes, uses, views, target), threads)
    table = tables.empty(sizes, null)
    _by_words(partial(tables.collect_cooccurrences, table, sizes, uses, views, target), threads)
    return table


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
    _by_words(partial(tables.maximise, table, counts, sums, sparsity, floor, method.share), threads)
    seen = table.null > 0
    null = (counts.null * UNIT + sparsity) * seen
    probs = tables.masses(null, sparsity) / tables.masses(
        null.sum(0, keepdims=True) * method.share, sparsity
    ).clip(UNIT)
    table.null[:] = probs.clip(floor) ** method.share * seen
