"""IBM Model 1, and Model 2 with the diagonal prior of Dyer, Chahuneau and Smith (2013)."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np

from eal_nmt.alignment import em
from eal_nmt.data.links import Links, split_words
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import Progress

MOST_WORDS = 4096
MOST_WORD_PAIRS = 2**22  # of different words, in one sentence pair. The table holds each
_LINES_AT_ONCE = 5000


@dataclass(frozen=True)
class Method:
    iterations: int = 5
    tension: float = 0.0  # how strongly links are drawn to the diagonal
    null: float | None = None  # NULL's prior probability; None makes it a word like any other
    sparsity: float = 0.0  # the Dirichlet prior on translations; 0 is plain EM


METHODS = {"ibm1": Method(), "diagonal": Method(tension=4.0, null=0.08, sparsity=0.01)}


def encode(lines: Iterable[str], name: str) -> em.Side:
    """Number the words of a text from 1, in the order in which they first appear."""
    ids: defaultdict[str, int] = defaultdict(count(1).__next__)
    words, offsets = array("i"), array("q", [0])
    for number, line in enumerate(lines, 1):
        words.extend(map(ids.__getitem__, split_words(line)))
        if (length := len(words) - offsets[-1]) > MOST_WORDS:
            raise UserError(
                f"{name}, line {number}: {length:,} words, and the limit is {MOST_WORDS:,}. "
                "Put one sentence on each line."
            )
        offsets.append(len(words))
    by_word, picks = len(ids) + 1, np.full(len(words), -1, np.int16)
    return em.Side(
        np.asarray(words), np.asarray(offsets), np.ones(by_word), np.zeros(by_word), picks
    )


def train(source: em.Side, target: em.Side, method: Method) -> np.ndarray:
    """Train both directions, leave each word's best partner in `picks`, and return the table."""
    _require_few_word_pairs(source, target)
    lines = len(source.offsets) - 1
    spans = [(n, min(n + _LINES_AT_ONCE, lines)) for n in range(0, lines, _LINES_AT_ONCE)]
    null = -1.0 if method.null is None else method.null
    with Progress("aligning", lines * (method.iterations + 2)) as progress:
        table, used = np.zeros(16, em.SLOT), 0
        for start, stop in spans:
            table, used = em.insert(table, used, source, target, start, stop)
            progress.advance(stop - start)
        table["probability"] = 1.0  # any constant is the uniform start
        # The last pass only picks the links.
        for iteration in range(method.iterations + 1):
            if iteration:
                em.maximise(table, 0, source, target, method.sparsity)
                em.maximise(table, 1, target, source, method.sparsity)
            for start, stop in spans:
                em.expect(table, source, target, start, stop, method.tension, null)
                progress.advance(stop - start)
    return table


def _require_few_word_pairs(source: em.Side, target: em.Side) -> None:
    for line in np.flatnonzero(np.diff(source.offsets) * np.diff(target.offsets) > MOST_WORD_PAIRS):
        sources, targets = (
            len(np.unique(side.words[side.offsets[line] : side.offsets[line + 1]]))
            for side in (source, target)
        )
        if sources * targets > MOST_WORD_PAIRS:
            raise UserError(
                f"line {line + 1} has {sources:,} and {targets:,} different words, which make over "
                f"{MOST_WORD_PAIRS:,} pairs. Put one sentence on each line."
            )


def picked_links(source: em.Side, target: em.Side) -> Iterator[tuple[Links, Links]]:
    """Yield each line's forward and reverse links, both as source-target."""
    for line in range(len(source.offsets) - 1):
        reverse, forward = (
            side.picks[side.offsets[line] : side.offsets[line + 1]].tolist()
            for side in (source, target)
        )
        yield (
            {(i, j) for j, i in enumerate(forward) if i >= 0},
            {(i, j) for i, j in enumerate(reverse) if j >= 0},
        )
