"""From sentences to their candidate translations: subwords, batches, the search and reranking."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple
from unicodedata import normalize

import numpy as np
import regex
import torch

from eal_nmt.batch import Example, collate
from eal_nmt.data.batches import by_length
from eal_nmt.data.subwords import WORD_START
from eal_nmt.decoding.batching import halving, search_batches
from eal_nmt.decoding.scorer import Ensemble, ModelScorer, Sampler, Sampling, Scorer
from eal_nmt.decoding.search import Hypothesis, beam_search
from eal_nmt.runs.folder import TrainedModel
from eal_nmt.runs.rescoring import PAIRS_TO_CHECK, goes_the_other_way, rescore
from eal_nmt.system.devices import no_cudnn_attention, to_device
from eal_nmt.system.errors import UserError
from eal_nmt.transformer import Transformer
from eal_nmt.translation.options import Options
from eal_nmt.translation.sentences import join_sentences

_MOST_REMEMBERED = 2**20  # sentences, so that one which comes again gets another sample
_INNER_STOP = regex.compile(r"\.\s+\p{Lu}")
_SHORT = 0.8  # of a translation's usual length. Two sentences that are read as one fall below it.


class Candidate(NamedTuple):
    text: str
    score: float
    length: int  # in subwords, with EOS; 0 for a copy of the source


@dataclass
class Sentence:
    source: str  # as the model reads it
    candidates: list[Candidate] = field(default_factory=list)  # the best first
    warnings: set[str] = field(default_factory=set)


class _Part(NamedTuple):
    """A sentence, or a piece of one that is too long."""

    ids: list[int]
    limit: int  # on the length of its translation
    seed: tuple[int, ...]


class Search:
    def __init__(
        self, trained: TrainedModel, options: Options, models: Sequence[Transformer]
    ) -> None:
        self._subwords, self._lengths = trained.subwords, trained.lengths
        self._options, self._models = options, models
        self._banned = torch.tensor(self._subwords.unsafe_ids(), device=trained.device)
        self._repeats = Counter[bytes]()

    def __call__(self, sentences: Sequence[Sentence], report: Callable[[float], object]) -> None:
        """Give each sentence its candidates. After each batch, `report` gets the share done."""
        encoded = self._subwords.encode([sentence.source for sentence in sentences])
        split = [self._parts(*pair) for pair in zip(sentences, encoded, strict=True)]
        parts = [part for sentence_parts in split for part in sentence_parts]
        hypotheses: dict[int, list[Hypothesis]] = {}

        def search(batch: list[int]) -> list[list[Hypothesis]]:
            return self._search([parts[index] for index in batch])

        for batch in self._batches(parts):
            with no_cudnn_attention():
                results = search(batch) if self._options.batch_tokens else halving(search, batch)
            hypotheses.update(zip(batch, results, strict=True))
            report(len(hypotheses) / len(parts))
        in_order = (hypotheses[index] for index in range(len(parts)))
        for sentence, sentence_parts in zip(sentences, split, strict=True):
            self._finish(sentence, sentence_parts, [next(in_order) for _ in sentence_parts])

    def _parts(self, sentence: Sentence, ids: list[int]) -> list[_Part]:
        seed = self._seed(sentence.source) if self._options.sample else ()
        return [_Part(part, self._limit(part), (*seed, n)) for n, part in enumerate(self._cut(ids))]

    def _seed(self, source: str) -> tuple[int, ...]:
        """A sample follows from its text and how often that came before, not from its place."""
        if len(self._repeats) > _MOST_REMEMBERED:
            self._repeats.clear()
        key = hashlib.sha256(normalize("NFC", source).encode()).digest()[:8]
        self._repeats[key] += 1
        return self._options.seed, int.from_bytes(key), self._repeats[key] - 1

    def _limit(self, ids: list[int]) -> int:
        return round(2 * max(1.0, self._lengths.target_ratio) * len(ids)) + 10

    def _cut(self, ids: list[int]) -> Iterator[list[int]]:
        """Cut a sentence that is longer than any seen in training, between words if it has any."""

        def suits(index: int) -> tuple[bool, bool]:
            starts_word = self._subwords.pieces[ids[index]].startswith(WORD_START)
            return starts_word, not self._subwords.continues_character(ids[index])

        start, longest = 0, self._lengths.longest_source
        while (left := len(ids) - start) > longest:
            size = math.ceil(left / math.ceil(left / longest))  # even parts, so the last is no stub
            end = max(range(start + size, start, -1), key=suits)
            yield ids[start:end]
            start = end
        yield ids[start:]

    def _batches(self, parts: list[_Part]) -> Iterator[list[int]]:
        options, lengths = self._options, [len(part.ids) + 1 for part in parts]
        if options.batch_tokens:
            return by_length(lengths, options.batch_tokens)
        limits = [part.limit for part in parts]
        return search_batches(self._models, lengths, limits, options.beam, options.sample)

    def _search(self, parts: list[_Part]) -> list[list[Hypothesis]]:
        options, banned, tag = self._options, self._banned, self._subwords.tag(self._options.to)
        source = to_device(collate([Example(tag, p.ids) for p in parts]).source, banned.device)
        limits = torch.tensor([part.limit for part in parts])
        sampling = Sampling(options.temperature, options.top_k or 0, options.top_p)
        beam, searches = (1, options.candidates) if options.sample else (options.beam, 1)

        def search(number: int) -> list[list[Hypothesis]]:
            scorers = [ModelScorer(model, source) for model in self._models]
            scorer: Scorer = Ensemble(scorers) if len(scorers) > 1 else scorers[0]
            if options.sample:
                generators = (np.random.default_rng([*part.seed, number]) for part in parts)
                draws = np.stack([rng.random(int(limits.max()) + 1) for rng in generators])
                scorer = Sampler(scorer, limits, banned, torch.tensor(draws), sampling)
            return beam_search(scorer, limits, banned, beam, options.length_penalty)

        results = [list(chain(*row)) for row in zip(*map(search, range(searches)), strict=True)]
        if not all(results):
            if options.precision == "fp16":
                raise UserError("the model's scores overflow in fp16. Use --precision fp32.")
            raise UserError("the model's scores are not finite: its training has diverged.")
        return results

    def _finish(
        self, sentence: Sentence, parts: list[_Part], results: list[list[Hypothesis]]
    ) -> None:
        sentence.candidates = [
            Candidate(
                join_sentences(self._subwords.decode(hypothesis.ids) for hypothesis in rank),
                sum(hypothesis.score for hypothesis in rank),
                sum(len(hypothesis.ids) + 1 for hypothesis in rank),
            )
            for rank in zip(*results, strict=False)
        ]
        sentence.warnings = {"long"} if len(parts) > 1 else set()
        if any(len(beam[0].ids) == part.limit for beam, part in zip(results, parts, strict=True)):
            sentence.warnings.add("cut")
        ids = [index for part in parts for index in part.ids]
        least = _SHORT * self._lengths.target_ratio * len(ids)
        if sum(len(beam[0].ids) for beam in results) < least and _INNER_STOP.search(
            sentence.source
        ):
            sentence.warnings.add("short")
        if self._is_strange(sentence.source, ids):
            sentence.warnings.add("strange")

    def _is_strange(self, text: str, ids: list[int]) -> bool:
        """Whether it is spelt out, where a sentence like those in training would have subwords."""
        if sum(map(str.isupper, text)) > sum(map(str.islower, text)):
            return len(ids) > 1.5 * len(self._subwords.encode([text.lower()])[0]) + 1
        return self._subwords.share_in_bytes(ids) > 0.5


class NoisyChannel:
    """Ranks translations by log p(target|source) + weight * log p(source|target)."""

    def __init__(self, reverse: TrainedModel, language: str | None, options: Options) -> None:
        self._reverse, self._language, self._options = reverse, language, options
        self._first_texts: list[str] = []  # these show whether the model has the right direction
        self._first_sources: list[str] = []

    def rerank(self, sentences: Sequence[Sentence]) -> None:
        # A sentence that was cut into parts is longer than the models can score.
        ranked = [s for s in sentences if len(s.candidates) > 1 and "long" not in s.warnings]
        texts = [candidate.text for sentence in ranked for candidate in sentence.candidates]
        sources = [sentence.source for sentence in ranked for _ in sentence.candidates]
        if len(self._first_texts) < PAIRS_TO_CHECK:
            self._first_texts += texts[:PAIRS_TO_CHECK]
            self._first_sources += sources[:PAIRS_TO_CHECK]
            first_pairs = self._first_texts, self._first_sources
            if goes_the_other_way(self._reverse, *first_pairs, self._language):
                raise UserError("--reverse-model must translate from the target into the source.")
        totals = (row.total for row in rescore(self._reverse, texts, sources, self._language))
        weight, penalty = self._options.reverse_weight, self._options.length_penalty
        for sentence in ranked:
            rescored = [
                old._replace(score=old.score + weight * next(totals) / old.length**penalty)
                for old in sentence.candidates
            ]
            sentence.candidates = sorted(rescored, key=lambda candidate: -candidate.score)
