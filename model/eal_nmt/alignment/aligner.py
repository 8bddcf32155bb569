"""The aligner that users hold: any kind, on strings or on lists of words."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, tee
from typing import Any
from unicodedata import normalize

from eal_nmt.alignment.interface import Advance, Alignment, WordAligner, WordPair
from eal_nmt.alignment.links.projection import AlignedPair, project_spans
from eal_nmt.alignment.options import JOINS
from eal_nmt.alignment.scores import pair_score
from eal_nmt.data.formats.output import open_output
from eal_nmt.data.formats.text import require_parallel
from eal_nmt.data.links import LINES_TO_CHECK, Links
from eal_nmt.data.markup import Span
from eal_nmt.data.words import is_unsegmented, split_words, tokenize, word_spans
from eal_nmt.settings import one_of, optional, require
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import AnyPath

Sentences = Iterable[str | Sequence[str]]
Record = dict[str, Any]  # a line of `--format jsonl`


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
        require(optional(one_of(*JOINS)), symmetrize=symmetrize)
        return self.core.align_words(self._checked_words(sources, targets), symmetrize)

    def score(self, sources: Sentences, targets: Sentences) -> list[float]:
        """Return for each pair how much of it is translated, from 0 to 1."""
        pairs = self._checked_words(sources, targets)
        return list(map(pair_score, pairs, self.core.align_words(pairs)))

    def spans(
        self, sources: Iterable[str], targets: Iterable[str], *, symmetrize: str | None = None
    ) -> list[Record]:
        """Link the words of raw text, and return what `eal align --format jsonl` writes."""
        require(optional(one_of(*JOINS)), symmetrize=symmetrize)
        pairs = _parallel(sources, targets, (str,))
        self.core.require_fit(raw_words(pairs))
        return [as_record(*result) for result in self.raw(pairs, None, symmetrize)]

    def project(self, source: str, target: str, spans: Iterable[Span]) -> list[Span | None]:
        """Return the target's characters for each (start, end) of the source, or None for none."""
        [(pair, _)] = self.raw(_parallel([source], [target], (str,)))
        return project_spans(pair, spans)

    def save(self, file: AnyPath) -> None:
        from eal_nmt.alignment.statistical import stored
        from eal_nmt.alignment.statistical.aligner import StatisticalAligner

        if not isinstance(self.core, StatisticalAligner):
            raise UserError("only a statistical aligner is saved. A model is stored already.")
        with open_output(file) as output:
            output.write(stored.as_file(self.core))

    def raw(
        self,
        pairs: Iterable[tuple[str, str]],
        advance: Advance = None,
        heuristic: str | None = None,
    ) -> Iterator[tuple[AlignedPair, Alignment]]:
        """Cut a stream of raw lines into words, and link those."""
        cut, again = tee((*pair, word_spans(pair[0]), word_spans(pair[1])) for pair in pairs)
        words = ((_words(x, x_spans), _words(y, y_spans)) for x, y, x_spans, y_spans in again)
        alignments = self.core.align_words(words, heuristic, advance)
        for pair, alignment in zip(cut, alignments, strict=True):
            yield AlignedPair(*pair, alignment.probs), alignment

    def _checked_words(self, sources: Sentences, targets: Sentences) -> list[WordPair]:
        lines = _parallel(sources, targets, (str, list, tuple))
        pairs = list(counted_words([line for line, _ in lines], [line for _, line in lines]))
        self.core.require_fit(pairs)
        return pairs


def counted_words(sources: Sentences, targets: Sentences) -> Iterator[WordPair]:
    """Yield the words that links count: those between spaces, on a side that has spaces."""

    def words(side: Sentences) -> Iterator[Sequence[str]]:
        sample = (line for line in islice(side, LINES_TO_CHECK) if isinstance(line, str))
        cut = tokenize if is_unsegmented(sample) else split_words
        # What `readlines` returns would otherwise keep its line end as part of the last word.
        return (cut(line.rstrip("\r\n")) if isinstance(line, str) else line for line in side)

    return zip(words(sources), words(targets), strict=True)


def raw_words(pairs: Iterable[tuple[str, str]]) -> Iterator[WordPair]:
    return ((_words(x, word_spans(x)), _words(y, word_spans(y))) for x, y in pairs)


def as_record(pair: AlignedPair, alignment: Alignment) -> Record:
    words = _words(pair.source, pair.source_words), _words(pair.target, pair.target_words)
    spans = [
        {
            "source": list(pair.source_words[i]),
            "target": list(pair.target_words[j]),
            "probability": round(float(pair.probs[i, j]), 3),
        }
        for i, j in sorted(alignment.links)
    ]
    score = round(pair_score(words, alignment), 4)
    return {"source": pair.source, "target": pair.target, "score": score, "links": spans}


def _words(line: str, spans: Iterable[Span]) -> list[str]:
    return [normalize("NFC", line[start:end]) for start, end in spans]


def _parallel(sources: Sentences, targets: Sentences, kinds: tuple[type, ...]) -> list[Any]:
    if isinstance(sources, str) or isinstance(targets, str):
        raise TypeError("give a list of sentences, not one string: [sentence].")
    sources, targets = list(sources), list(targets)
    require_parallel("the source", len(sources), "the target", len(targets))
    pairs = list(zip(sources, targets, strict=True))
    for number, pair in enumerate(pairs, 1):
        for line in pair:
            if not isinstance(line, kinds):
                raise UserError(f"sentence {number} is a {type(line).__name__}, not a string.")
            if not isinstance(line, str) and not all(isinstance(word, str) for word in line):
                raise UserError(f"sentence {number} has a word that is not a string.")
    return pairs
