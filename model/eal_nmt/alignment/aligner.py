"""The aligner that users hold: any kind, on strings or on lists of words."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from eal_nmt.alignment.interface import Alignment, RawWords, WordAligner, WordPair
from eal_nmt.alignment.links.projection import AlignedPair, project_spans
from eal_nmt.alignment.options import JOINS
from eal_nmt.alignment.scores import as_record, pair_score
from eal_nmt.data.formats.output import open_output
from eal_nmt.data.formats.text import require_parallel
from eal_nmt.data.links import LINES_TO_CHECK, Links
from eal_nmt.data.markup import Span
from eal_nmt.data.words import is_unsegmented, split_words, tokenize, word_spans
from eal_nmt.settings import one_of, optional, require
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import AnyPath

Sentences = Iterable[str | Sequence[str]]


class Aligner:
    """A statistical aligner or a model, from `train_aligner` or `load_aligner`."""

    def __init__(self, core: WordAligner) -> None:
        self.core = core

    def align(
        self, sources: Sentences, targets: Sentences, *, symmetrize: str | None = None
    ) -> list[Links]:
        """Return each pair's links as (source word, target word), counted from 0."""
        return [links for links, _ in self.aligned(sources, targets, symmetrize=symmetrize)]

    def aligned(
        self, sources: Sentences, targets: Sentences, *, symmetrize: str | None = None
    ) -> Iterator[Alignment]:
        """Yield each pair's `links`, and their `probs` [source words, target words]."""
        return self._align(list(counted_words(*_checked(sources, targets))), symmetrize)

    def score(self, sources: Sentences, targets: Sentences) -> list[float]:
        """Return for each pair how much of it is translated, from 0 to 1."""
        pairs = list(counted_words(*_checked(sources, targets)))
        return list(map(pair_score, pairs, self._align(pairs, None)))

    def spans(
        self, sources: Iterable[str], targets: Iterable[str], *, symmetrize: str | None = None
    ) -> list[dict[str, Any]]:
        """Link the words of raw text, and return what `eal align --format jsonl` writes."""
        pairs = list(raw_words(zip(*_checked(sources, targets, (str,)), strict=True)))
        return list(map(as_record, pairs, self._align(pairs, symmetrize)))

    def project(self, source: str, target: str, spans: Iterable[Span]) -> list[Span | None]:
        """Return the target's characters for each (start, end) of the source, or None for none."""
        _checked([source], [target], (str,))
        [pair] = raw_words([(source, target)])
        [(_, probs)] = self.core.align_words([pair])
        return project_spans(AlignedPair.of(*pair, probs), spans)

    def save(self, file: AnyPath) -> None:
        from eal_nmt.alignment.statistical import stored  # Only here, since it needs numba.

        if not isinstance(self.core, stored.StatisticalAligner):
            raise UserError("only a statistical aligner is saved. A model is stored already.")
        with open_output(file) as output:
            output.write(stored.as_file(self.core))

    def _align(self, pairs: Sequence[WordPair], heuristic: str | None) -> Iterator[Alignment]:
        require(optional(one_of(*JOINS)), symmetrize=heuristic)
        self.core.require_fit(lambda: pairs)
        return self.core.align_words(pairs, heuristic)


def counted_words(sources: Sentences, targets: Sentences) -> Iterator[WordPair]:
    """Yield the words that links count: those between spaces, on a side that has spaces."""

    def words(side: Sentences) -> Iterator[Sequence[str]]:
        sample = (line for line in islice(side, LINES_TO_CHECK) if isinstance(line, str))
        cut = tokenize if is_unsegmented(sample) else split_words
        # What `readlines` returns would otherwise keep its line end as part of the last word.
        return (cut(line.rstrip("\r\n")) if isinstance(line, str) else line for line in side)

    return zip(words(sources), words(targets), strict=True)


def raw_words(pairs: Iterable[tuple[str, str]]) -> Iterator[tuple[RawWords, RawWords]]:
    return ((RawWords(x, word_spans(x)), RawWords(y, word_spans(y))) for x, y in pairs)


def _checked(
    sources: Sentences, targets: Sentences, kinds: tuple[type, ...] = (str, list, tuple)
) -> tuple[list[Any], list[Any]]:
    if isinstance(sources, str) or isinstance(targets, str):
        raise TypeError("give a list of sentences, not one string: [sentence].")
    sources, targets = list(sources), list(targets)
    require_parallel("the source", len(sources), "the target", len(targets))
    for number, line in (*enumerate(sources, 1), *enumerate(targets, 1)):
        if not isinstance(line, kinds):
            raise UserError(f"sentence {number} is a {type(line).__name__}, not a string.")
        if not isinstance(line, str) and not all(isinstance(word, str) for word in line):
            raise UserError(f"sentence {number} has a word that is not a string.")
    return sources, targets
