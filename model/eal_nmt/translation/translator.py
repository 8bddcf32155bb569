"""Lines in, lines out: sentences, subwords, batching and the search."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self
from unicodedata import normalize

import numpy as np
import torch

from eal_nmt.batch import Example, collate
from eal_nmt.data.batches import by_length
from eal_nmt.data.links import Links
from eal_nmt.data.subwords import UNSAFE, WORD_START
from eal_nmt.decoding.batching import halving, search_batches
from eal_nmt.decoding.sampling import Sampling, sample
from eal_nmt.decoding.scorer import Ensemble, ModelScorer, Scorer
from eal_nmt.decoding.search import Hypothesis, beam_search
from eal_nmt.runs.trained import TrainedModel
from eal_nmt.system.devices import no_cudnn_attention, to_device
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import name_lines, say
from eal_nmt.transformer import Transformer
from eal_nmt.translation import verbatim
from eal_nmt.translation.sentences import join_sentences, split_sentences

_DOUBTS = {
    "long": "a sentence is longer than any in training, so it is translated in parts",
    "cut": "the translation reached its length limit and ends there",
    "lost": "a number, an address or a placeholder is not in the translation as it was written",
    "term": "a term of the glossary could not be placed",
    "strange": "the model hardly knows these capitals or characters",
}


@dataclass(frozen=True)
class SearchSettings:
    beam: int = 4
    length_penalty: float = 0.6
    batch_tokens: int | None = (
        None  # source tokens that are searched at once; None suits the device
    )
    whole_lines: bool = False  # do not cut a line into its sentences
    sampling: Sampling | None = None  # draw `beam` translations, and do not search


class Translation(NamedTuple):
    texts: list[str]  # the best first
    scores: list[float]
    doubts: set[str]  # keys of `_DOUBTS`
    links: Sequence[Links] = ()  # of each text, if they were asked for

    @property
    def text(self) -> str:
        return self.texts[0]


class Candidate(NamedTuple):
    text: str
    score: float
    length: int  # in subwords, with the end mark; 0 for a copy of the source


@dataclass
class Sentence:
    source: str
    seed: tuple[int, ...] = ()  # of its samples, beside the run's
    candidates: list[Candidate] = field(default_factory=list)  # the best first
    doubts: set[str] = field(default_factory=set)

    def at(self, rank: int) -> Candidate:
        """A sentence that is copied has only one candidate, which stands for all."""
        return self.candidates[min(rank, len(self.candidates) - 1)]


def join(line: Sequence[Sentence]) -> Translation:
    """A line's k-th translation is made of the k-th translations of its sentences."""
    count = min((len(own.candidates) for own in line if own.candidates[0].length), default=1)
    ranks = [[sentence.at(rank) for sentence in line] for rank in range(count)]
    return Translation(
        [join_sentences(own.text for own in rank) for rank in ranks],
        [sum((own.score for own in rank), 0.0) for rank in ranks],
        {doubt for sentence in line for doubt in sentence.doubts},
    )


def name_doubtful_lines(translations: Sequence[Translation], first: int = 1) -> None:
    for doubt, words in _DOUBTS.items():
        if numbers := [n for n, found in enumerate(translations, first) if doubt in found.doubts]:
            say(f"{words}: {name_lines(numbers, most=None)}")


class Translator:
    def __init__(self, trained: TrainedModel) -> None:
        model, subwords = trained.model, trained.subwords
        self.trained, self.model, self.subwords = trained, model, subwords
        self.lengths = trained.lengths
        self._searching: Sequence[Transformer] = [model]
        self.device = model.embedding.weight.device
        self._banned = torch.tensor(subwords.unsafe_ids(), device=self.device)
        self._pieces = set(subwords.pieces)

    def searching_with(self, models: Sequence[Transformer]) -> Self:
        """Return a translator whose search runs these: an ensemble, or a copy in half precision."""
        other = copy.copy(self)
        other._searching = models
        return other

    def translate(
        self,
        lines: Sequence[str],
        language: str | None,
        settings: SearchSettings,
        advance: Callable[[int], None],
    ) -> list[Translation]:
        """Translate each line. `advance` is told how many more lines are done, batch by batch."""
        split = self.split(lines, settings.whole_lines)
        self.search(
            [own for line in split for own in line], language, settings, advance, len(lines)
        )
        return list(map(join, split))

    def split(self, lines: Sequence[str], whole: bool) -> list[list[Sentence]]:
        texts = ([line] if whole else split_sentences(line, self._pieces) for line in lines)
        return [[Sentence(normalize("NFC", text)) for text in line] for line in texts]

    def search(
        self,
        sentences: Sequence[Sentence],
        language: str | None,
        settings: SearchSettings,
        advance: Callable[[int], object],
        steps: int,
    ) -> None:
        """Give each sentence its candidates, and `advance` by so many `steps` in all."""
        self.model.eval()
        encoded = self.subwords.encode([sentence.source for sentence in sentences])
        # Several parts if it is too long, and none if it has no word to translate.
        cut = [
            self._cut(ids) if verbatim.has_words(sentence.source) else []
            for sentence, ids in zip(sentences, encoded, strict=True)
        ]
        parts = [part for own in cut for part in own]
        seeds = [
            (*s.seed, n) for s, own in zip(sentences, cut, strict=True) for n in range(len(own))
        ]
        found: dict[int, list[Hypothesis]] = {}
        reported = 0

        def search(batch: list[int]) -> list[list[Hypothesis]]:
            taken = [parts[index] for index in batch], [seeds[index] for index in batch]
            with no_cudnn_attention():
                return self._search(*taken, language, settings)

        for batch in self._batches(parts, settings):
            results = search(batch) if settings.batch_tokens else halving(search, batch)
            found.update(zip(batch, results, strict=True))
            done = steps * len(found) // len(parts)
            advance(done - reported)
            reported = done
        in_order = (found[index] for index in range(len(parts)))
        for sentence, own_parts in zip(sentences, cut, strict=True):
            self._finish(sentence, own_parts, [next(in_order) for _ in own_parts])

    def _batches(self, parts: list[list[int]], settings: SearchSettings) -> Iterator[list[int]]:
        lengths = [len(part) + 1 for part in parts]
        if settings.batch_tokens:
            return by_length(lengths, settings.batch_tokens)
        limits, sampling = list(map(self._limit, parts)), settings.sampling is not None
        return search_batches(self._searching, lengths, limits, settings.beam, sampling)

    def _search(
        self,
        parts: list[list[int]],
        seeds: list[tuple[int, ...]],
        language: str | None,
        settings: SearchSettings,
    ) -> list[list[Hypothesis]]:
        source = collate([Example(self.subwords.tag(language), part) for part in parts]).source
        source, limits = to_device(source, self.device), torch.tensor(list(map(self._limit, parts)))

        def scorer() -> Scorer:
            each = [ModelScorer(model, source) for model in self._searching]
            return Ensemble(each) if each[1:] else each[0]

        penalty, how = settings.length_penalty, settings.sampling
        if how is None:
            results = beam_search(scorer(), limits, self._banned, settings.beam, penalty)
        else:
            results = [[] for _ in parts]
            for number in range(settings.beam):
                sources = (np.random.default_rng([how.seed, *seed, number]) for seed in seeds)
                draws = torch.tensor(
                    np.stack([rng.random(int(limits.max()) + 1) for rng in sources])
                )
                drawn = sample(scorer(), limits, self._banned, draws, how, penalty)
                for own, hypothesis in zip(results, drawn, strict=True):
                    own += [hypothesis] * math.isfinite(hypothesis.score)
        if not all(results):
            if self._searching[0].embedding.weight.dtype == torch.float16:
                raise UserError("the model's scores overflow in fp16. Use --precision fp32.")
            raise UserError("the model's scores are not finite: its training has diverged.")
        return results

    def _limit(self, part: list[int]) -> int:
        return round(2 * max(1.0, self.lengths.target_ratio) * len(part)) + 10

    def _cut(self, ids: list[int]) -> list[list[int]]:
        """Cut a sentence that is longer than any seen in training, between words if it has any."""

        def suits(index: int) -> tuple[bool, bool]:
            starts_word = self.subwords.pieces[ids[index]].startswith(WORD_START)
            return starts_word, not self.subwords.continues_character(ids[index])

        parts, start = [], 0
        while (left := len(ids) - start) > self.lengths.longest_source:
            # Even parts, so that the last is no stub.
            size = math.ceil(left / math.ceil(left / self.lengths.longest_source))
            end = max(range(start + size, start, -1), key=suits)
            parts.append(ids[start:end])
            start = end
        return [*parts, ids[start:]]

    def _finish(
        self, sentence: Sentence, parts: list[list[int]], results: list[list[Hypothesis]]
    ) -> None:
        sentence.candidates = [
            Candidate(
                join_sentences(self.subwords.decode(own.ids) for own in rank),
                sum(own.score for own in rank),
                sum(len(own.ids) + 1 for own in rank),
            )
            for rank in zip(*results, strict=False)
        ] or [Candidate(UNSAFE.sub(" ", sentence.source).strip(), 0.0, 0)]
        holds = {
            "long": len(parts) > 1,
            "cut": any(
                len(h[0].ids) == self._limit(p) for h, p in zip(results, parts, strict=True)
            ),
            "lost": not verbatim.is_kept(sentence.source, sentence.candidates[0].text),
            "strange": self._is_strange(sentence.source, [index for p in parts for index in p]),
        }
        sentence.doubts = {doubt for doubt in holds if holds[doubt]}

    def _is_strange(self, text: str, ids: list[int]) -> bool:
        """Whether it is spelt out, where a sentence like those in training would have subwords."""
        if ids and sum(map(str.isupper, text)) > sum(map(str.islower, text)):
            return len(ids) > 1.5 * len(self.subwords.encode([text.lower()])[0]) + 1
        return self.subwords.share_in_bytes(ids) > 0.5
