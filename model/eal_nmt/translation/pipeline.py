"""The steps between a line and its translation: search, reranking, restoring and links."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING
from unicodedata import normalize

from eal_nmt.alignment.neural.attention import RunAligner
from eal_nmt.alignment.neural.readings import choose_reading
from eal_nmt.api import require
from eal_nmt.data.formats.corpus import AnyPath
from eal_nmt.data.links import Links, split_words
from eal_nmt.data.terms import read_terms
from eal_nmt.decoding.sampling import Sampling
from eal_nmt.settings import NOT_NEGATIVE, POSITIVE, number, one_of, whole
from eal_nmt.system.devices import DTYPES, explain_oom
from eal_nmt.system.errors import UserError
from eal_nmt.translation.rescoring import Channel
from eal_nmt.translation.restoring import Restorer
from eal_nmt.translation.translator import (
    SearchSettings,
    Sentence,
    Translation,
    join,
    name_doubtful_lines,
)
from eal_nmt.translation.verbatim import Glossary

if TYPE_CHECKING:
    from eal_nmt.api.model import Model

REVERSE_WEIGHT = 0.25  # see docs/results.md
_MOST_REMEMBERED = 2**20  # lines, so that one which comes again gets another sample


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keywords of `translate` and `Model.translate`, named as `eal translate` names them."""

    to: str | None = None
    beam: int = SearchSettings.beam
    length_penalty: float = SearchSettings.length_penalty
    batch_tokens: int | None = SearchSettings.batch_tokens
    precision: str = "fp32"
    whole_lines: bool = False
    restore: bool = True
    glossary: AnyPath | Mapping[str, str] | None = None
    sample: bool = False
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    seed: int | None = None
    reverse_model: AnyPath | None = None
    reverse_weight: float | None = None
    source_language: str | None = None

    def search(self, n_best: int) -> SearchSettings:
        require(whole(1), n_best=n_best, beam=self.beam)
        if self.batch_tokens is not None:
            require(whole(1), batch_tokens=self.batch_tokens)
        require(one_of(*DTYPES), precision=self.precision)
        require(NOT_NEGATIVE, length_penalty=self.length_penalty)
        given = {key: v for key in Sampling._fields if (v := getattr(self, key)) is not None}
        sampling = Sampling(**given)
        require(POSITIVE, temperature=sampling.temperature)
        require(whole(0, 2**63 - 1), top_k=sampling.top_k, seed=sampling.seed)
        require(number("above 0 and up to 1", lambda v: 0 < v <= 1), top_p=sampling.top_p)
        require(NOT_NEGATIVE, reverse_weight=self.reverse_weight or 0)
        if given and not self.sample:
            raise UserError("--temperature, --top-k, --top-p and --seed go with --sample.")
        if self.reverse_model is None and (self.source_language or self.reverse_weight is not None):
            raise UserError("--from and --reverse-weight go with --reverse-model.")
        if self.reverse_model is not None and max(self.beam, n_best) == 1:
            raise UserError("--reverse-model chooses among the beam, so give --beam 2 or more.")
        if n_best > self.beam and not self.sample:
            raise UserError(f"--n-best {n_best} needs --beam {n_best} or more.")
        # Samples are drawn only to be written, or for the reverse model to choose from.
        drawn = max(n_best, self.beam if self.reverse_model else 1)
        return SearchSettings(
            drawn if self.sample else self.beam, self.length_penalty, self.batch_tokens,
            self.whole_lines, sampling if self.sample else None,
        )  # fmt: skip


class Pipeline:
    """Translates one text, in as many parts as it comes in."""

    def __init__(self, models: Sequence["Model"], options: Options, n_best: int = 1) -> None:
        first, self._search, self._n_best = models[0], options.search(n_best), n_best
        for other in models:
            if other.record.subwords_digest != first.record.subwords_digest:
                raise UserError(
                    f"{other.path} has other subwords than {first.path}, so they cannot translate "
                    f"together. Train with --subwords {first.path / 'subwords.model'}."
                )
            if _directions(other, -1) & _directions(first) and not _directions(other) & _directions(
                first
            ):
                raise UserError(
                    f"{other.path} translates in the other direction than {first.path}. To rerank "
                    "by it, give it as --reverse-model."
                )
            self._language = other.record.language(options.to)
        own, weights = first.translator, [model._cast(options.precision) for model in models]
        self._translator = own.searching_with(weights)
        self._aligner = RunAligner(
            own.trained, self._language, choose_reading(first.record, first._update)
        )
        glossary = None if options.glossary is None else Glossary(read_terms(options.glossary))
        self._restorer = Restorer(own, self._aligner, self._language, glossary, options.restore)
        self._channel = None
        if options.reverse_model is not None:
            reverse = type(first)(options.reverse_model, str(own.device))
            language = reverse.record.language(options.source_language, "--from")
            weight = REVERSE_WEIGHT if options.reverse_weight is None else options.reverse_weight
            self._channel = Channel(reverse.translator, language, weight)
        self._lines, self._repeats = 0, Counter[bytes]()

    def translate(
        self, lines: Sequence[str], advance: Callable[[int], None], with_links: bool = False
    ) -> list[Translation]:
        split = self._translator.split(lines, self._search.whole_lines)
        sentences = [sentence for line in split for sentence in line]
        if self._search.sampling:
            self._seed(sentences)
        with explain_oom("Lower --batch-tokens or --beam."):
            self._find(sentences, advance, len(lines))
            self._restorer.restore(sentences, self._n_best, self._find)
            found = list(map(join, split))
            if with_links:
                found = self._linked(lines, split, found)
        name_doubtful_lines(found, self._lines + 1)
        self._lines += len(lines)
        return found

    def _find(
        self, sentences: list[Sentence], advance: Callable[[int], object] = int, lines: int = 0
    ) -> None:
        self._translator.search(sentences, self._language, self._search, advance, lines)
        if self._channel:
            self._channel.rerank(sentences, self._search.length_penalty)

    def _seed(self, sentences: list[Sentence]) -> None:
        """A sample follows from its text and how often that came before, not from its place."""
        for sentence in sentences:
            if len(self._repeats) > _MOST_REMEMBERED:
                self._repeats.clear()
            key = hashlib.sha256(sentence.source.encode()).digest()[:8]
            sentence.seed = int.from_bytes(key), self._repeats[key]
            self._repeats[key] += 1

    def _linked(
        self, lines: Sequence[str], split: list[list[Sentence]], found: list[Translation]
    ) -> list[Translation]:
        """Link each sentence on its own, and count the words from the start of its line."""
        texts = [[t.replace("\t", " ") for t in own.texts[: self._n_best]] for own in found]
        pairs = [
            [
                [(s.source, s.at(rank).text.replace("\t", " ")) for s in line]
                for rank in range(len(own))
            ]
            for line, own in zip(split, texts, strict=True)
        ]
        linked = self._aligner.sentence_links(
            [pair for own in pairs for rank in own for pair in rank]
        )
        results = []
        for line, own, joined, ranks in zip(lines, found, texts, pairs, strict=True):
            links: list[Links] = []
            for text, sentences in zip(joined, ranks, strict=True):
                sources, targets = ([pair[side] for pair in sentences] for side in (0, 1))
                starts = zip(_first_words(line, sources), _first_words(text, targets), strict=True)
                links.append({(m + i, n + j) for m, n in starts for i, j in next(linked)})
            results.append(own._replace(texts=joined, links=links))
        return results


def _directions(model: "Model", step: int = 1) -> set[tuple[str, ...]]:
    """Return the digests of the sources and targets that a run was trained on."""
    sides = ("source", "target")[::step]
    return {tuple(own[side]["sha256"] for side in sides) for own in model.record.data["train"]}


def _first_words(line: str, sentences: list[str]) -> Iterator[int]:
    """Yield the number of the word of a line in which each of its sentences starts."""
    line, start = normalize("NFC", line), 0
    for sentence in (normalize("NFC", own).strip(" ") for own in sentences):
        start = line.index(sentence, start)
        yield len(split_words(f"{line[:start]}.")) - 1
        start += len(sentence)
