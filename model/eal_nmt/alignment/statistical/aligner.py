"""A trained statistical aligner, and how it is applied to text."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any

import numpy as np

from eal_nmt.alignment.interface import Advance, Alignment, WordPair, in_blocks, links_where
from eal_nmt.alignment.links.symmetrize import symmetrize
from eal_nmt.alignment.statistical import em
from eal_nmt.alignment.statistical.table import Lines, Table
from eal_nmt.alignment.statistical.vocabulary import Vocabulary, WordIds
from eal_nmt.data.links import LINES_TO_CHECK
from eal_nmt.system.errors import UserError
from eal_nmt.system.threads import cores, in_threads

MOST_WORDS = 4096
_CELLS_AT_ONCE = 2**19  # pairs of a source word and a target word
_THRESHOLD = 0.4  # for the geometric mean of a link's two posteriors


@dataclass(frozen=True)
class Method:
    iterations: int = 5  # of Model 1 or 2
    tension: float = 0.0  # how strongly their links are drawn to the diagonal
    null: float | None = None  # their prior for NULL; None makes it a word like any other
    sparsity: float = 0.0  # the Dirichlet prior on translations; 0 is plain EM
    # Iterations of the HMM that follow. With any, the two directions are trained to agree.
    hmm_iterations: int = 0
    hmm_null: float = 0.2
    stems: tuple[int, ...] = ()  # an emission is a geometric mean with those of such first letters
    smoothing: float = 0.0  # added to each word's count, so that a rare one is sure of nothing
    floor: float = 1e-30  # the least probability
    alike: float = 1.0  # the factor on the probability of two words that are spelt alike

    @property
    def share(self) -> float:
        """The table holds each probability to this power, so that a product gives the mean."""
        return 1 / (1 + len(self.stems))

    def step(self, hmm: bool) -> em.Step:
        ibm_null = -1.0 if self.null is None else self.null
        factors = self.floor**self.share, self.alike**self.share
        return em.Step(hmm, float(self.tension), self.hmm_null if hmm else ibm_null, *factors)


# The numbers of `hmm` were chosen on 37 gold pairs: see docs/results.md.
METHODS = {
    "hmm": Method(hmm_iterations=3, stems=(5, 3), smoothing=5.0, floor=1e-6, alike=10.0),
    "diagonal": Method(tension=4.0, null=0.08, sparsity=0.01),
    "ibm1": Method(),
}


@dataclass(frozen=True, eq=False)
class StatisticalAligner:
    method: Method
    vocabulary: Vocabulary
    table: Table
    jumps: em.Jumps
    threads: int | None = None

    def require_fit(self, pairs: Iterable[WordPair]) -> None:
        checked = _short(pairs)
        first = list(islice(checked, LINES_TO_CHECK))
        right = wrong = 0
        for side in (0, 1):
            words = WordIds(self.vocabulary)([pair[side] for pair in first]).words[:, 0]
            as_target, as_source = (self.table.null[words.clip(0)] > 0).T
            here, opposite = (as_target, as_source) if side else (as_source, as_target)
            right += (here & ~opposite).sum()
            wrong += (opposite & ~here).sum()
        if wrong > 3 * right + 3:
            raise UserError(
                "the aligner was trained in the other direction. Swap the source and the target."
            )
        for _ in checked:
            pass  # so that a late line is refused before any output

    def align_words(
        self, pairs: Iterable[WordPair], heuristic: str | None = None, advance: Advance = None
    ) -> Iterator[Alignment]:
        step = self.method.step(hmm=self.method.hmm_iterations > 0)
        if not step.hmm:
            heuristic = heuristic or "grow-diag"

        def decode(sides: tuple[Lines, Lines]) -> tuple[Any, ...]:
            return *sides, *em.decode(self.table, self.jumps, step, heuristic is not None, *sides)

        for part in in_threads(decode, encode(pairs, self.vocabulary), self.threads or cores()):
            yield from _alignments(heuristic, *part)
            if advance:
                advance(len(part[0].offsets) - 1)

    def shows(self) -> str:
        return "link probability"


def encode(pairs: Iterable[WordPair], vocabulary: Vocabulary) -> Iterator[tuple[Lines, Lines]]:
    """Yield the source and the target of some pairs at a time."""
    word_ids = WordIds(vocabulary)
    for block in in_blocks(_short(pairs), _CELLS_AT_ONCE):
        sources, targets = zip(*block, strict=True)
        yield word_ids(sources), word_ids(targets)


def _short(pairs: Iterable[WordPair]) -> Iterator[WordPair]:
    for number, pair in enumerate(pairs, 1):
        if (length := max(len(pair[0]), len(pair[1]))) > MOST_WORDS:
            raise UserError(
                f"line {number}: {length:,} words on a side, and the limit is {MOST_WORDS:,}. "
                "Put one sentence on each line."
            )
        yield pair


def _alignments(
    heuristic: str | None, source: Lines, target: Lines,
    means: np.ndarray, best_sources: np.ndarray, best_targets: np.ndarray,
) -> Iterator[Alignment]:  # fmt: skip
    end = 0
    spans = (pairwise(side.offsets.tolist()) for side in (source, target))
    for (top, bottom), (left, right) in zip(*spans, strict=True):
        start, end = end, end + (bottom - top) * (right - left)
        probs = means[start:end].reshape(bottom - top, right - left)
        if heuristic is None:
            links = links_where(probs > _THRESHOLD)
        else:
            forward = {(i, j) for j, i in enumerate(best_sources[left:right].tolist()) if i >= 0}
            reverse = {(i, j) for i, j in enumerate(best_targets[top:bottom].tolist()) if j >= 0}
            links = symmetrize(forward, reverse, heuristic)
        yield Alignment(links, probs)
