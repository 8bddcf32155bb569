"""Batches by token count, in an order that follows from the seed alone."""

from collections.abc import Iterator, Sequence

import numpy as np

from eal_nmt.batch import Batch, collate
from eal_nmt.data.encoding import EncodedCorpus, sampling_shares

# Batches are padded to these lengths, 8 to each doubling. That wastes about 3%, and keeps the
# shapes few for the caches of oneDNN and for CUDA graphs.
_GRID = np.array(sorted({step << shift for step in range(1, 17) for shift in range(11)}))


class Batches:
    """Cuts corpora into batches. A batch is planned as an array of pair numbers, then collated."""

    def __init__(
        self, corpora: Sequence[EncodedCorpus], batch_tokens: int, temperature: float = 1.0
    ):
        self.corpora, self.batch_tokens, self._temperature = corpora, batch_tokens, temperature
        weights = [corpus.weight for corpus in corpora]
        self.shares = sampling_shares(list(map(len, corpora)), weights, temperature)
        self._starts = np.cumsum([0, *map(len, corpora)])
        sources, targets = zip(*(corpus.lengths() for corpus in corpora), strict=True)
        tagged = [side + len(corpus.tag) for side, corpus in zip(sources, corpora, strict=True)]
        self.source_lengths = np.concatenate(tagged) + 1  # with EOS
        self.target_lengths = np.concatenate(targets) + 1

    def both_ways(self) -> "Batches":
        corpora = [*self.corpora, *(corpus.reverse() for corpus in self.corpora)]
        return Batches(corpora, self.batch_tokens, self._temperature)

    def epoch(self, seed: int, number: int) -> list[np.ndarray]:
        """Plan an epoch: as many pairs as the corpora hold, drawn from each by its share."""
        rng = np.random.default_rng([seed, number])
        drawn = []
        for start, corpus, share in zip(self._starts, self.corpora, self.shares, strict=False):
            corpus_pairs = np.arange(start, start + len(corpus), dtype=np.uint32)
            rng.shuffle(corpus_pairs)
            drawn.append(np.resize(corpus_pairs, max(1, round(share * self._starts[-1]))))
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
            # A pair that is larger than the budget is a batch by itself.
            rows = max(1, self.batch_tokens // length)
            batches.append(pairs[start : start + rows])
            start += rows
        return batches

    def target_tokens(self, pairs: np.ndarray) -> int:
        return int(self.target_lengths[pairs].sum())

    def positions(self, pairs: np.ndarray) -> int:
        """Measure a batch as its memory does: with the padding."""
        lengths = self.source_lengths, self.target_lengths
        return len(pairs) * sum(int(side[pairs].max()) for side in lengths)

    def collate(self, pairs: np.ndarray) -> Batch:
        owners = np.searchsorted(self._starts, pairs, side="right") - 1
        places = zip(owners.tolist(), (pairs - self._starts[owners]).tolist(), strict=True)
        return collate([self.corpora[owner].example(place) for owner, place in places], _padded)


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


class Stream:
    """Planned batches without end, epoch after epoch. `epoch` and `offset` are its whole state."""

    def __init__(self, batches: Batches, seed: int, epoch: int = 0, offset: int = 0) -> None:
        self.batches, self._seed = batches, seed
        self.epoch, self.offset = epoch, offset
        self.plan = batches.epoch(seed, epoch)

    def __next__(self) -> np.ndarray:
        if self.offset >= len(self.plan):
            self.epoch, self.offset = self.epoch + 1, 0
            self.plan = self.batches.epoch(self._seed, self.epoch)
        self.offset += 1
        return self.plan[self.offset - 1]
