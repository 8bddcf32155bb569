"""The one loop that takes pairs of words through a model in batches, and then to links."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, pairwise
from typing import NamedTuple, Self, TypeVar

import numpy as np
import torch

from eal_nmt.alignment.interface import (
    Advance,
    Alignment,
    Pairs,
    WordAligner,
    WordPair,
    in_blocks,
)
from eal_nmt.alignment.neural.extraction import SoftAlignment, Views, extract_links
from eal_nmt.alignment.neural.readings import READINGS, Reading
from eal_nmt.data.batches import by_length
from eal_nmt.decoding.batching import CPU_BATCH_TOKENS, halving
from eal_nmt.system.devices import explain_oom
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import name_lines, say

_CELLS_AT_ONCE = 2**21  # some thousands of pairs
_GPU_BATCH_TOKENS = 2**14

Side = TypeVar("Side")


class Sentence(NamedTuple):
    """Subwords, and the words that they belong to. A subword may belong to several, or to none."""

    ids: list[int]
    spans: list[range]  # the places in `ids` of each word's subwords

    @classmethod
    def of_words(
        cls, words: Sequence[Sequence[int]], before: Sequence[int] = (), after: Sequence[int] = ()
    ) -> Self:
        """Build from each word's subwords, and from the special tokens around the words."""
        ends = accumulate(map(len, words), initial=len(before))
        return cls([*before, *chain(*words), *after], [range(*span) for span in pairwise(ends)])

    def lengths(self) -> list[int]:
        return list(map(len, self.spans))


SentencePair = tuple[Sentence, Sentence]


class NeuralAligner(ABC):
    """A subclass says how its model encodes words, and what it makes of one batch."""

    name: str
    device: torch.device
    reading: Reading
    most_subwords: int
    longest_trained = math.inf  # the subwords of its longest training source, if that is known
    reverse: "NeuralAligner | None" = None  # a model for the other direction
    table: WordAligner | None = None  # a statistical aligner, whose evidence joins the model's

    @abstractmethod
    def encode(self, lines: Sequence[Sequence[str]], is_target: bool) -> list[Sentence]: ...

    @abstractmethod
    def read(self, batch: list[SentencePair]) -> list[Views]: ...

    def batches(self, sizes: list[int]) -> Iterator[list[int]]:
        on_gpu = self.device.type == "cuda"
        return by_length(sizes, _GPU_BATCH_TOKENS if on_gpu else CPU_BATCH_TOKENS)

    @property
    def shows(self) -> str:
        return READINGS[self.reading.name]

    def require_fit(self, pairs: Pairs) -> None:
        done, long = 0, []
        for block in in_blocks(pairs(), _CELLS_AT_ONCE):
            encoded = enumerate(self._encode_pairs(block, done), done + 1)
            long += [number for number, (x, _) in encoded if len(x.ids) > self.longest_trained]
            done += len(block)
        if self.reverse is not None:
            self.reverse.require_fit(lambda: ((target, source) for source, target in pairs()))
        if self.table is not None:
            self.table.require_fit(pairs)
        if long:
            lines = name_lines(long)
            say(f"longer than any training sentence of {self.name}, so the links are poor: {lines}")

    def align_words(
        self, pairs: Iterable[WordPair], heuristic: str | None = None, advance: Advance = None
    ) -> Iterator[Alignment]:
        done = 0
        for block in in_blocks(pairs, _CELLS_AT_ONCE):
            views = self.read_words(block, done, advance)
            if self.reverse is not None:
                others = self.reverse.read_words(swap_sides(block), done, None)
                views = [[one[0], other[0]] for one, other in zip(views, others, strict=True)]
            yield from self.link(views, block, heuristic)
            done += len(block)

    def link(
        self, evidence: list[Views], pairs: list[WordPair], heuristic: str | None
    ) -> list[Alignment]:
        if self.reading.name != "hmm":
            return [extract_links(views, heuristic) for views in evidence]
        from eal_nmt.alignment.neural import hmm  # Only here, since it needs numba.

        return hmm.link_text(evidence, pairs, self.table, heuristic)

    def read_words(self, pairs: list[WordPair], done: int, advance: Advance) -> list[Views]:
        """`done` counts the pairs before these, for messages."""
        return self.read_all(self._encode_pairs(pairs, done), advance)

    def read_all(self, pairs: list[SentencePair], advance: Advance = None) -> list[Views]:
        """Read pairs in batches of like lengths, and return the results in the pairs' order."""
        shapes = ((len(source.spans), len(target.spans)) for source, target in pairs)
        views = [[SoftAlignment(np.zeros(s, np.float32), self.reading.name)] for s in shapes]
        filled = [index for index, (x, y) in enumerate(pairs) if x.spans and y.spans]
        sizes = [max(len(side.ids) for side in pairs[index]) + 1 for index in filled]
        for group in self.batches(sizes):
            indices = [filled[place] for place in group]
            with torch.inference_mode(), explain_oom("Split the longest lines."):
                results = halving(lambda part: self.read([pairs[n] for n in part]), indices)
            for index, result in zip(indices, results, strict=True):
                if not all(np.isfinite(view.weights).all() for view in result):
                    raise UserError(f"{self.name} gives NaN or infinity: its training diverged.")
                views[index] = result
            if advance:
                advance(len(indices))
        if advance:
            advance(len(pairs) - len(filled))
        return views

    def _encode_pairs(self, pairs: list[WordPair], done: int) -> list[SentencePair]:
        sources, targets = zip(*pairs, strict=True)
        encoded = list(zip(self.encode(sources, False), self.encode(targets, True), strict=True))
        for number, pair in enumerate(encoded, done + 1):
            if max(len(side.ids) for side in pair) > self.most_subwords:
                raise UserError(
                    f"line {number} has over {self.most_subwords:,} of {self.name}'s subwords on a "
                    "side. Put one sentence on each line."
                )
        return encoded


def swap_sides(pairs: Sequence[tuple[Side, Side]]) -> list[tuple[Side, Side]]:
    return [(target, source) for source, target in pairs]
