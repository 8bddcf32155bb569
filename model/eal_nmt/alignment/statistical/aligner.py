"""A trained statistical aligner, and how it is applied to text."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, pairwise

import numpy as np

from eal_nmt.alignment.interface import Advance, Alignment, Pairs, WordPair, in_blocks
from eal_nmt.alignment.links.symmetrize import symmetrize
from eal_nmt.alignment.statistical import em
from eal_nmt.alignment.statistical.table import Table
from eal_nmt.alignment.statistical.vocabulary import Block, Vocabulary
from eal_nmt.data.links import LINES_TO_CHECK
from eal_nmt.system.errors import UserError
from eal_nmt.system.threads import cores, in_threads

MOST_WORDS = 4096
_CELLS_AT_ONCE = 2**17  # pairs of words: a block's text then stays in the processor's cache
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
    shows = "link probability"

    def require_fit(self, pairs: Pairs) -> None:
        checked = chain.from_iterable(checked_blocks(pairs()))
        [sides] = self.vocabulary.encode([list(islice(filter(all, checked), LINES_TO_CHECK))])
        # Column 0 says whether a word was seen in a target, and column 1 in a source.
        source, target = (self.table.null[side.words[:, 0].clip(0)] > 0 for side in sides)
        opposite, here = np.concatenate([source, target[:, ::-1]]).T
        if (opposite & ~here).sum() > 3 * (here & ~opposite).sum() + 3:
            raise UserError(
                "the aligner was trained in the other direction. Swap the source and the target."
            )
        for _ in checked:
            pass  # so that a late line is refused before any output

    def align_words(
        self, pairs: Iterable[WordPair], heuristic: str | None = None, advance: Advance = None
    ) -> Iterator[Alignment]:
        blocks = self.vocabulary.encode(checked_blocks(pairs))
        for alignment in self.align_encoded(blocks, heuristic):
            yield alignment
            if advance:
                advance(1)

    def align_encoded(self, blocks: Iterable[Block], heuristic: str | None) -> Iterator[Alignment]:
        step = self.method.step(hmm=self.method.hmm_iterations > 0)
        if not step.hmm:
            heuristic = heuristic or "grow-diag"

        def decode(block: Block) -> Iterator[Alignment]:
            decoded = em.decode(self.table, self.jumps, step, heuristic is not None, *block)
            return _alignments(block, heuristic, *decoded)

        return chain.from_iterable(in_threads(decode, blocks, self.threads or cores()))


def checked_blocks(pairs: Iterable[WordPair]) -> Iterator[list[WordPair]]:
    return in_blocks(_short(pairs), _CELLS_AT_ONCE)


def _short(pairs: Iterable[WordPair]) -> Iterator[WordPair]:
    for number, pair in enumerate(pairs, 1):
        if (length := max(len(pair[0]), len(pair[1]))) > MOST_WORDS:
            raise UserError(
                f"line {number}: {length:,} words on a side, and the limit is {MOST_WORDS:,}. "
                "Put one sentence on each line."
            )
        yield pair


def _alignments(
    block: Block, heuristic: str | None, means: np.ndarray, sources: np.ndarray, targets: np.ndarray
) -> Iterator[Alignment]:
    """Cut what `em.decode` returns into pairs."""
    end, likely = 0, means > _THRESHOLD
    spans = (pairwise(side.offsets.tolist()) for side in block)
    for (top, bottom), (left, right) in zip(*spans, strict=True):
        height, width = bottom - top, right - left
        start, end = end, end + height * width
        if heuristic is None:
            links = {divmod(cell, width) for cell in likely[start:end].nonzero()[0].tolist()}
        else:
            forward = {(i, j) for j, i in enumerate(sources[left:right].tolist()) if i >= 0}
            reverse = {(i, j) for i, j in enumerate(targets[top:bottom].tolist()) if j >= 0}
            links = symmetrize(forward, reverse, heuristic)
        yield Alignment(links, means[start:end].reshape(height, width))
