"""Batches by token count, in an order that follows from the seed alone."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from eal_nmt.data.cache import Encoded
from eal_nmt.data.corpus import Corpus, sampling_shares
from eal_nmt.data.subwords import END, PAD, START

# Batches are padded to these lengths, 8 to each doubling. That wastes about 3%, and keeps the
# shapes few for the caches of oneDNN and for CUDA graphs.
_GRID = np.array(sorted({step << shift for step in range(1, 17) for shift in range(11)}))


class Batch(NamedTuple):
    source: Tensor  # [B, M]: the language tag if any, subwords, END, then PAD
    target: Tensor  # [B, N + 1]: START, subwords, END, then PAD
    links: Tensor | None = None  # [B, N, M] bool: which source subwords a label is linked to

    @property
    def labels(self) -> Tensor:
        return self.target[:, 1:]

    def tensors(self) -> list[Tensor]:
        return [tensor for tensor in self if tensor is not None]

    def to(self, device: torch.device) -> "Batch":
        if device.type == "cuda":
            # A copy from pageable memory would make the host wait for the GPU.
            return Batch(*(t.pin_memory().to(device, non_blocking=True) for t in self.tensors()))
        return Batch(*(tensor.to(device) for tensor in self.tensors()))


class Batches:
    """Cuts corpora into batches. A batch is planned as an array of pair numbers, then collated."""

    def __init__(self, corpora: Sequence[Corpus], batch_tokens: int, temperature: float = 1.0):
        self.corpora, self.batch_tokens = corpora, batch_tokens
        self.shares = sampling_shares([len(corpus) for corpus in corpora], temperature)
        self._starts = np.cumsum([0, *map(len, corpora)])
        sources, targets = zip(*(corpus.lengths() for corpus in corpora), strict=True)
        marks = [len(corpus.prefix) + 1 for corpus in corpora]
        self.source_lengths = np.concatenate([s + n for s, n in zip(sources, marks, strict=True)])
        self.target_lengths = np.concatenate(targets) + 1

    def epoch(self, seed: int, number: int) -> list[np.ndarray]:
        """Plan an epoch: as many pairs as the corpora hold, drawn from each by its share."""
        rng = np.random.default_rng([seed, number])
        drawn = []
        for start, corpus, share in zip(self._starts, self.corpora, self.shares, strict=False):
            own = np.arange(start, start + len(corpus), dtype=np.uint32)
            rng.shuffle(own)
            drawn.append(np.resize(own, max(1, round(share * self._starts[-1]))))
        pairs = np.concatenate(drawn)
        rng.shuffle(pairs)
        batches = self._cut(pairs)
        return [batches[index] for index in rng.permutation(len(batches))]

    def each_pair_once(self) -> Iterator[Batch]:
        return map(self.collate, self._cut(np.arange(self._starts[-1])))

    def _cut(self, pairs: np.ndarray) -> list[np.ndarray]:
        steps = np.searchsorted(_GRID, np.arange(_GRID[-1] + 1)).astype(np.int16)
        source, target = steps[self.source_lengths[pairs]], steps[self.target_lengths[pairs]]
        # Longest first, and then by which side is the shorter. 16-bit keys sort in linear time.
        keys = -(np.maximum(source, target) * 256 + (target - source))
        pairs = pairs[np.argsort(keys, kind="stable")]
        batches, start = [], 0
        while start < len(pairs):
            first = pairs[start]
            length = _padded(max(self.source_lengths[first], self.target_lengths[first]))
            # A pair that is larger than the budget gets a batch of its own.
            rows = max(1, self.batch_tokens // length)
            batches.append(pairs[start : start + rows])
            start += rows
        return batches

    def target_tokens(self, pairs: np.ndarray) -> int:
        return int(self.target_lengths[pairs].sum())

    def collate(self, pairs: np.ndarray) -> Batch:
        source = np.full((len(pairs), _padded(self.source_lengths[pairs].max())), PAD, np.int64)
        target = np.full((len(pairs), _padded(self.target_lengths[pairs].max()) + 1), PAD, np.int64)
        guided = self.corpora[0].links is not None
        links = np.zeros((len(pairs), (target.shape[1] - 1) * guided, source.shape[1]), bool)
        owners = np.searchsorted(self._starts, pairs, side="right") - 1
        for owner in np.unique(owners):
            corpus, rows = self.corpora[owner], np.flatnonzero(owners == owner)
            lines = corpus.lines[pairs[rows] - self._starts[owner]]
            _fill(source, rows, corpus.prefix, corpus.source, lines)
            _fill(target, rows, [START], corpus.target, lines)
            if corpus.links is not None:
                for row, line in zip(rows, lines, strict=True):
                    linked = corpus.links.line(line)
                    links[row, linked[1::2], len(corpus.prefix) + linked[::2]] = True
        return Batch(*map(torch.from_numpy, [source, target, links][: 2 + guided]))


def by_length(lengths: Sequence[int], batch_tokens: int) -> Iterator[list[int]]:
    """Group the indices of `lengths`, longest first, so that a padded group fits the budget."""
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    start = 0
    while start < len(order):
        rows = max(1, batch_tokens // lengths[order[start]])
        yield order[start : start + rows]
        start += rows


def _padded(length: int) -> int:
    return int(_GRID[np.searchsorted(_GRID, length)])


def _fill(
    out: np.ndarray, rows: np.ndarray, prefix: list[int], text: Encoded, lines: np.ndarray
) -> None:
    starts = text.offsets[lines]
    lengths = text.offsets[lines + 1] - starts
    row, column = np.nonzero(np.arange(lengths.max()) < lengths[:, None])
    out[rows, : len(prefix)] = prefix
    out[rows[row], len(prefix) + column] = text.tokens[starts[row] + column]
    out[rows, len(prefix) + lengths] = END


class Stream:
    """Planned batches without end, epoch after epoch. `epoch` and `offset` are its whole state."""

    def __init__(self, batches: Batches, seed: int, epoch: int = 0, offset: int = 0) -> None:
        self._batches, self._seed = batches, seed
        self.epoch, self.offset = epoch, offset
        self.plan = batches.epoch(seed, epoch)

    def __next__(self) -> np.ndarray:
        if self.offset == len(self.plan):
            self.epoch, self.offset = self.epoch + 1, 0
            self.plan = self._batches.epoch(self._seed, self.epoch)
        self.offset += 1
        return self.plan[self.offset - 1]
