"""A trained statistical aligner, and how it is applied to text."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import NamedTuple

from eal_nmt.alignment.links.symmetrize import symmetrize
from eal_nmt.alignment.statistical import em
from eal_nmt.alignment.statistical.table import Lines, Table
from eal_nmt.alignment.statistical.vocabulary import Encoder, Vocabulary
from eal_nmt.data.links import LINES_TO_CHECK, Links, split_words
from eal_nmt.system.errors import UserError
from eal_nmt.system.threads import cores, in_threads

MOST_WORDS = 4096
_CHARACTERS_AT_ONCE = 2**19

Pairs = Iterable[tuple[str, str]]


@dataclass(frozen=True)
class Method:
    iterations: int = 5  # of Model 1 or 2
    tension: float = 0.0  # how strongly their links are drawn to the diagonal
    null: float | None = None  # their prior for NULL; None makes it a word like any other
    sparsity: float = 0.0  # the Dirichlet prior on translations; 0 is plain EM
    # Iterations of the HMM that follow. With any, the two directions are trained to agree.
    hmm_iterations: int = 0
    hmm_null: float = 0.2
    stems: tuple[int, ...] = ()  # a chance is a geometric mean, with those of such first letters
    smoothing: float = 0.0  # added to each word's count, so that a rare one is sure of nothing
    floor: float = 1e-30  # the least chance
    alike: float = 1.0  # the factor on the chance of two words that are spelt alike

    @property
    def share(self) -> float:
        """The table holds each chance to this power, so that a product gives the mean."""
        return 1 / (1 + len(self.stems))

    def step(self, markov: bool) -> em.Step:
        null = self.hmm_null if markov else -1.0 if self.null is None else self.null
        factors = self.floor**self.share, self.alike**self.share
        return em.Step(markov, float(self.tension), float(null), *factors)


# The numbers of `hmm` were chosen on 37 gold pairs: see docs/results.md.
METHODS = {
    "hmm": Method(hmm_iterations=3, stems=(5, 3), smoothing=5.0, floor=1e-6, alike=10.0),
    "diagonal": Method(tension=4.0, null=0.08, sparsity=0.01),
    "ibm1": Method(),
}


class Linked(NamedTuple):
    links: Links
    score: float  # the share of the pair's words that both directions link


@dataclass(frozen=True, eq=False)
class Trained:
    method: Method
    vocabulary: Vocabulary
    table: Table
    jumps: em.Jumps

    def require_fit(self, pairs: Pairs) -> None:
        """Refuse new text that has too long a line, or whose sides are clearly swapped."""
        first = []
        for number, pair in enumerate(pairs, 1):
            _require_short(pair, number)
            if number <= LINES_TO_CHECK:
                first.append(pair)
        sides = (Encoder(self.vocabulary)(pair[side] for pair in first) for side in (0, 1))
        # For each side, how many of its words were seen only in a target, and only in a source.
        seen = [self.table.null[side.words[:, 0].clip(0)] > 0 for side in sides]
        (wrong, right), (also_right, also_wrong) = ((s & ~s[:, ::-1]).sum(0) for s in seen)
        if wrong + also_wrong > 3 * (right + also_right) + 3:
            raise UserError(
                "the aligner was trained in the other direction. Swap the source and the target."
            )

    def apply(
        self, pairs: Pairs, how: str | None = None, threads: int | None = None
    ) -> Iterator[Linked]:
        """Link pairs of any number, by the heuristic `how`, or as suits the method."""
        return self.apply_encoded(encode(pairs, self.vocabulary), how, threads)

    def apply_encoded(
        self, parts: Iterable[Sequence[Lines]], how: str | None, threads: int | None
    ) -> Iterator[Linked]:
        step = self.method.step(self.method.hmm_iterations > 0)
        how = how or (None if step.markov else "grow-diag")

        def decode(sides: Sequence[Lines]) -> tuple[Sequence[Lines], em.Found]:
            return sides, em.decode(self.table, self.jumps, step, how is not None, *sides)

        for (source, target), found in in_threads(decode, parts, threads or cores()):
            lines = _agreed(found) if how is None else _joined(found, source, target, how)
            yield from map(Linked, lines, found.scores.tolist())


def encode(pairs: Pairs, vocabulary: Vocabulary) -> Iterator[list[Lines]]:
    """Yield the source and the target of some pairs at a time."""
    chunk, size, encoder = [], 0, Encoder(vocabulary)
    for number, pair in enumerate(pairs, 1):
        if (length := len(pair[0]) + len(pair[1])) > 2 * MOST_WORDS:
            _require_short(pair, number)
        chunk.append(pair)
        if (size := size + length + 2) >= _CHARACTERS_AT_ONCE:
            yield [encoder(side) for side in zip(*chunk, strict=True)]
            chunk, size = [], 0
    if chunk:
        yield [encoder(side) for side in zip(*chunk, strict=True)]


def _require_short(pair: tuple[str, str], number: int) -> None:
    for side, line in zip(("source", "target"), pair, strict=True):
        if len(line) > 2 * MOST_WORDS and (length := len(split_words(line))) > MOST_WORDS:
            raise UserError(
                f"the {side}'s line {number}: {length:,} words, and the limit is {MOST_WORDS:,}. "
                "Put one sentence on each line."
            )


def _agreed(found: em.Found) -> Iterator[Links]:
    links = zip(*found.links[: found.ends[-1]].T.tolist(), strict=True)
    return (set(islice(links, stop - start)) for start, stop in pairwise(found.ends.tolist()))


def _joined(found: em.Found, source: Lines, target: Lines, how: str) -> Iterator[Links]:
    forward, reverse = found.forward.tolist(), found.reverse.tolist()
    spans = (pairwise(side.offsets.tolist()) for side in (source, target))
    for sources, targets in zip(*spans, strict=True):
        there = {(i, j) for j, i in enumerate(forward[slice(*targets)]) if i >= 0}
        back = {(i, j) for i, j in enumerate(reverse[slice(*sources)]) if j >= 0}
        yield symmetrize(there, back, how)
