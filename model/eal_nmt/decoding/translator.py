"""Lines in, lines out: subwords, long lines, batching and the search."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch.nn.utils.rnn import pad_sequence

from eal_nmt.data.batches import by_length
from eal_nmt.data.subwords import END, PAD, WORD_START, Subwords
from eal_nmt.system.devices import to_device
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import name_lines, say
from eal_nmt.decoding.search import Hypothesis, beam_search
from eal_nmt.transformer import Transformer

_SENTENCE_END = re.compile(r"[.!?…。！？।؟][\"'”’»«“)」』]*$")


@dataclass(frozen=True)
class SearchSettings:
    beam: int = 4
    length_penalty: float = 0.6
    batch_tokens: int = 2048  # source tokens that are searched at once


class Lengths(NamedTuple):
    """What the training data says about the lengths that a model can handle."""

    longest_source: int  # in subwords
    target_ratio: float  # target subwords for each source subword


class Translation(NamedTuple):
    texts: list[str]  # the best first
    scores: list[float]
    parts: int  # 0 for a blank line, over 1 for a line that was too long for the model
    cut: bool  # whether the best text ran into the length limit

    @property
    def text(self) -> str:
        return self.texts[0]


def name_doubtful_lines(outcomes: Sequence[tuple[int, bool]]) -> None:
    """Tell the user, from each translation's `parts` and `cut`, which lines to look at."""
    if split := [number for number, (parts, _) in enumerate(outcomes, 1) if parts > 1]:
        say(f"longer than any training sentence, so translated in parts: {name_lines(split)}")
    if cut := [number for number, (_, is_cut) in enumerate(outcomes, 1) if is_cut]:
        say(f"the translation reached its length limit and ends there: {name_lines(cut)}")


class Translator:
    def __init__(self, model: Transformer, subwords: Subwords, lengths: Lengths) -> None:
        self.model, self.subwords, self.lengths = model, subwords, lengths
        self.device = model.embedding.weight.device
        self._banned = torch.tensor(subwords.unsafe_ids(), device=self.device)

    def translate(
        self,
        lines: Sequence[str],
        language: str | None,
        settings: SearchSettings,
        advance: Callable[[int], None],
    ) -> list[Translation]:
        """Translate each line. `advance` is told how many more lines are done, batch by batch."""
        self.model.eval()
        split = [self._split(ids) for ids in self.subwords.encode(lines)]
        parts = [part for line in split for part in line]
        found: dict[int, list[Hypothesis]] = {}
        reported = 0
        for batch in by_length([len(part) + 1 for part in parts], settings.batch_tokens):
            results = self._search([parts[index] for index in batch], language, settings)
            found.update(zip(batch, results, strict=True))
            done = len(lines) * len(found) // len(parts)
            advance(done - reported)
            reported = done
        in_order = (found[index] for index in range(len(parts)))
        return [self._join(line, [next(in_order) for _ in line]) for line in split]

    def _search(
        self, parts: list[list[int]], language: str | None, settings: SearchSettings
    ) -> list[list[Hypothesis]]:
        prefix = self.subwords.prefix(language)
        rows = [torch.tensor([*prefix, *part, END]) for part in parts]
        source = to_device(pad_sequence(rows, batch_first=True, padding_value=PAD), self.device)
        limits = torch.tensor([self._limit(part) for part in parts])
        results = beam_search(
            self.model, source, limits, self._banned, settings.beam, settings.length_penalty
        )
        if not all(results):
            raise UserError("the model's scores are not finite: its training has diverged.")
        return results

    def _limit(self, part: list[int]) -> int:
        return round(2 * max(1.0, self.lengths.target_ratio) * len(part)) + 10

    def _split(self, ids: list[int]) -> list[list[int]]:
        """Cut a line that is longer than any seen in training: at sentence ends, else at words."""
        longest, pieces = self.lengths.longest_source, self.subwords.pieces
        if len(ids) <= longest:
            return [ids] if ids else []

        def starts_word(index: int) -> bool:
            return pieces[ids[index]].startswith(WORD_START)

        def starts_sentence(index: int) -> bool:
            before = pieces[ids[index - 1]]
            # Chinese and Japanese put no space after their full stops.
            spaced = starts_word(index) or before.endswith(("。", "！", "？"))
            return spaced and _SENTENCE_END.search(before) is not None

        def starts_character(index: int) -> bool:
            return not self.subwords.continues_character(ids[index])

        parts, start = [], 0
        for end in [*filter(starts_sentence, range(1, len(ids))), len(ids)]:
            while end - start > longest:
                # Even parts, so that the last is no stub.
                pieces_left = -(-(end - start) // longest)
                places = range(start + -(-(end - start) // pieces_left), start, -1)
                cut = max(places, key=lambda index: (starts_word(index), starts_character(index)))
                parts.append(ids[start:cut])
                start = cut
            parts.append(ids[start:end])
            start = end
        return parts

    def _join(self, parts: list[list[int]], results: list[list[Hypothesis]]) -> Translation:
        """A line's k-th translation is made of the k-th translations of its parts."""
        ranks = list(zip(*results, strict=False)) or [()]
        texts = [" ".join(self.subwords.decode(h.ids) for h in rank).strip() for rank in ranks]
        scores = [sum((h.score for h in rank), 0.0) for rank in ranks]
        cut = any(len(h.ids) == self._limit(part) for h, part in zip(ranks[0], parts, strict=True))
        return Translation(texts, scores, len(parts), cut)
