"""Lines in, lines out: sentences, subwords, batching and the search."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from eal_nmt.batch import Example, collate
from eal_nmt.data.batches import by_length
from eal_nmt.data.subwords import UNSAFE, WORD_START, Subwords
from eal_nmt.decoding import verbatim
from eal_nmt.decoding.scorer import ModelScorer
from eal_nmt.decoding.search import Hypothesis, beam_search
from eal_nmt.decoding.sentences import join_sentences, split_sentences
from eal_nmt.system.devices import to_device
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import name_lines, say
from eal_nmt.transformer import Transformer

_DOUBTS = {
    "long": "a sentence is longer than any in training, so it is translated in parts",
    "cut": "the translation reached its length limit and ends there",
    "lost": "a number, an address or a placeholder is not in the translation as it was written",
    "strange": "the model hardly knows these capitals or characters",
}


@dataclass(frozen=True)
class SearchSettings:
    beam: int = 4
    length_penalty: float = 0.6
    batch_tokens: int = 2048  # source tokens that are searched at once
    whole_lines: bool = False  # do not cut a line into its sentences


class Lengths(NamedTuple):
    """What the training data says about the lengths that a model can handle."""

    longest_source: int  # in subwords
    target_ratio: float  # target subwords for each source subword


class Translation(NamedTuple):
    texts: list[str]  # the best first
    scores: list[float]
    doubts: set[str]  # keys of `_DOUBTS`

    @property
    def text(self) -> str:
        return self.texts[0]


class _Sentence(NamedTuple):
    text: str
    parts: list[list[int]]  # several if it is too long, and none if it has no word to translate


def name_doubtful_lines(translations: Sequence[Translation], first: int = 1) -> None:
    for doubt, words in _DOUBTS.items():
        if numbers := [n for n, found in enumerate(translations, first) if doubt in found.doubts]:
            say(f"{words}: {name_lines(numbers, most=None)}")


class Translator:
    def __init__(self, model: Transformer, subwords: Subwords, lengths: Lengths) -> None:
        self.model, self.subwords, self.lengths = model, subwords, lengths
        self.device = model.embedding.weight.device
        self._banned = torch.tensor(subwords.unsafe_ids(), device=self.device)
        self._pieces = set(subwords.pieces)

    def translate(
        self,
        lines: Sequence[str],
        language: str | None,
        settings: SearchSettings,
        advance: Callable[[int], None],
    ) -> list[Translation]:
        """Translate each line. `advance` is told how many more lines are done, batch by batch."""
        self.model.eval()
        split = self._sentences(lines, settings.whole_lines)
        parts = [part for line in split for sentence in line for part in sentence.parts]
        found: dict[int, list[Hypothesis]] = {}
        reported = 0
        for batch in by_length([len(part) + 1 for part in parts], settings.batch_tokens):
            results = self._search([parts[index] for index in batch], language, settings)
            found.update(zip(batch, results, strict=True))
            done = len(lines) * len(found) // len(parts)
            advance(done - reported)
            reported = done
        in_order = (found[index] for index in range(len(parts)))
        return [
            self._join(line, [[next(in_order) for _ in sentence.parts] for sentence in line])
            for line in split
        ]

    def _sentences(self, lines: Sequence[str], whole: bool) -> list[list[_Sentence]]:
        texts = [[line] if whole else split_sentences(line, self._pieces) for line in lines]
        encoded = iter(self.subwords.encode([text for line in texts for text in line]))

        def sentence(text: str, ids: list[int]) -> _Sentence:
            return _Sentence(text, self._cut(ids) if verbatim.has_words(text) else [])

        return [[sentence(text, next(encoded)) for text in line] for line in texts]

    def _search(
        self, parts: list[list[int]], language: str | None, settings: SearchSettings
    ) -> list[list[Hypothesis]]:
        source = collate([Example(self.subwords.tag(language), part) for part in parts]).source
        scorer = ModelScorer(self.model, to_device(source, self.device))
        limits = torch.tensor([self._limit(part) for part in parts])
        results = beam_search(scorer, limits, self._banned, settings.beam, settings.length_penalty)
        if not all(results):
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

    def _join(self, line: list[_Sentence], results: list[list[list[Hypothesis]]]) -> Translation:
        """A line's k-th translation is made of the k-th translations of its parts."""
        searched = [hypotheses for sentence in results for hypotheses in sentence]
        texts, scores = [], []
        for rank in range(min(map(len, searched), default=1)):
            translated = [
                join_sentences(self.subwords.decode(hypotheses[rank].ids) for hypotheses in own)
                if own
                else UNSAFE.sub(" ", sentence.text).strip()
                for sentence, own in zip(line, results, strict=True)
            ]
            if rank == 0:
                lost = not all(map(verbatim.is_kept, (s.text for s in line), translated))
            texts.append(join_sentences(translated))
            scores.append(sum((hypotheses[rank].score for hypotheses in searched), 0.0))
        parts = [part for sentence in line for part in sentence.parts]
        holds = {
            "long": any(len(sentence.parts) > 1 for sentence in line),
            "cut": any(
                len(h[0].ids) == self._limit(p) for h, p in zip(searched, parts, strict=True)
            ),
            "lost": lost,
            "strange": any(map(self._is_strange, line)),
        }
        return Translation(texts, scores, {doubt for doubt in holds if holds[doubt]})

    def _is_strange(self, sentence: _Sentence) -> bool:
        """Whether it is spelt out, where a sentence like those in training would have subwords."""
        ids = [index for part in sentence.parts for index in part]
        if ids and sum(map(str.isupper, sentence.text)) > sum(map(str.islower, sentence.text)):
            return len(ids) > 1.5 * len(self.subwords.encode([sentence.text.lower()])[0]) + 1
        return self.subwords.share_in_bytes(ids) > 0.5
