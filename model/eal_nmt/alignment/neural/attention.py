"""A trained model's weights between source and target, from its subwords to the user's words."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from eal_kernels import alignment_weights
from eal_nmt.alignment.neural.extraction import Aligned, SoftAlignment, extract_links
from eal_nmt.alignment.neural.readings import Reading
from eal_nmt.alignment.neural.spelling import Sentence, Spelling
from eal_nmt.batch import PAD, REVERSE, Batch, Example, collate
from eal_nmt.data.links import Links, split_words
from eal_nmt.data.subwords import MOST_SUBWORDS
from eal_nmt.decoding.batching import forward_batches
from eal_nmt.runs.trained import TrainedModel
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import name_lines, say

_PAIRS_AT_ONCE = 5000
_SHARPNESS = 10  # the combined reading's factor on a cosine

_Words = Sequence[Sequence[int]]  # the subwords of each word
_Pair = tuple[Sentence, Sentence]
Views = tuple[
    SoftAlignment, SoftAlignment | None
]  # from source to target, and back if the model goes there


def read_weights(
    layers: Sequence[tuple[Tensor, Tensor]],
    source_mask: Tensor,
    target_mask: Tensor,
    reading: Reading,
    scale: float | None = None,
) -> Tensor:
    """Return [B, M, N] from each layer's queries and keys. N counts from the first label."""
    how, layer = reading.how, reading.layer
    layers = layers if isinstance(layer, str) else [layers[layer - 1]]
    total = torch.zeros((), device=source_mask.device)
    for query, key in layers:
        if how in ("transposed", "combined"):
            own = alignment_weights(query, key, target_mask=target_mask, scale=scale)
            total = total + own / len(layers)
            continue
        heads = 1 if how == "joint" else query.shape[2]
        for head in range(heads):
            logits = key[:, :, head] @ query[:, :, head].mT * (scale or key.shape[3] ** -0.5)
            weights = logits.masked_fill_(~source_mask[:, :, None], -torch.inf).softmax(1)
            total = total + weights / (heads * len(layers))
    # Shift-Att takes a token's weights from the step that reads it, not the one that writes it.
    return total[:, :, 1:] if how == "shift" else total


def by_word(
    weights: np.ndarray, source: Sequence[int], target: Sequence[int], transposed: bool
) -> np.ndarray:
    """Pool `weights` [M, N], given the number of subwords in each word.

    What lies past the last word, the end mark and padding, is left out.
    """
    weights = _summed(_summed(weights, source).T, target).T
    return weights / np.array(source)[:, None] if transposed else weights / np.array(target)


def _summed(rows: np.ndarray, lengths: Sequence[int]) -> np.ndarray:
    ends = np.cumsum(lengths)
    return np.add.reduceat(rows[: ends[-1]], ends - lengths)


class RunAligner:
    def __init__(self, trained: TrainedModel, language: str | None, reading: Reading) -> None:
        self.model, self.subwords = trained.model.eval(), trained.subwords
        self.device, self.reading = trained.device, reading
        self.tag, self.longest = self.subwords.tag(language), trained.lengths.longest_source

    @cached_property
    def _spelling(self) -> Spelling:
        return Spelling(self.subwords)

    def align(self, sources: Sequence[str], targets: Sequence[str]) -> Iterator[Aligned]:
        return (extract_links(*views, None) for views in self.weigh(sources, targets))

    def weigh(self, sources: Sequence[str], targets: Sequence[str]) -> Iterator[Views]:
        """Yield each pair's result in order."""
        long = []
        for start in range(0, len(sources), _PAIRS_AT_ONCE):
            chunk = slice(start, start + _PAIRS_AT_ONCE)
            sides = (map(self._encode, lines[chunk]) for lines in (sources, targets))
            pairs = list(zip(*sides, strict=True))
            long += [n for n, (x, _) in enumerate(pairs, start + 1) if len(x.ids) > self.longest]
            yield from self._weigh(pairs)
        if long:
            say(f"longer than any training sentence, so the links are poor: {name_lines(long)}")

    def sentence_links(self, pairs: Sequence[tuple[str, str]]) -> Iterator[Links]:
        """Link sentences to their translations. A copy is linked word for word."""
        encode = self.subwords.encode_words  # these are written as the model read and wrote them
        encoded = [(encode(split_words(x)), encode(split_words(y))) for x, y in pairs]
        worth = [p if max(map(_size, p)) <= MOST_SUBWORDS else ([], []) for p in encoded]
        for (source, target), views in zip(encoded, self.weigh_encoded(worth), strict=True):
            yield (
                {(n, n) for n in range(len(source))}
                if source == target
                else extract_links(*views, None).links
            )

    def _encode(self, line: str) -> Sentence:
        return self._spelling.encode(split_words(line))

    def weigh_encoded(self, pairs: Sequence[tuple[_Words, _Words]]) -> list[Views]:
        return self._weigh([(Sentence.of_words(x), Sentence.of_words(y)) for x, y in pairs])

    def _weigh(self, pairs: Sequence[_Pair]) -> list[Views]:
        how, both_ways = self.reading.how, self.reading.both_ways
        there = [np.zeros((len(x.spans), len(y.spans)), np.float32) for x, y in pairs]
        back = [weights.T for weights in there]
        whole = [index for index, (x, y) in enumerate(pairs) if x.ids and y.ids]
        sizes = [max(len(side.ids) for side in pairs[index]) + 1 for index in whole]
        for group in forward_batches(self.model, sizes):
            indices = [whole[place] for place in group]
            own = [pairs[index] for index in indices]
            factors = self._likeness(own) if how == "combined" else [np.float32(1)] * len(own)
            for index, found, factor in zip(
                indices, self._read(own, self.tag), factors, strict=True
            ):
                there[index] = found * factor
            if both_ways:
                read = self._read(_swapped(own), [REVERSE])
                for index, found, factor in zip(indices, read, factors, strict=True):
                    back[index] = found * factor.T
        return [
            (SoftAlignment(one, how), SoftAlignment(other, how) if both_ways else None)
            for one, other in zip(there, back, strict=True)
        ]

    def _read(self, pairs: list[_Pair], tag: list[int]) -> Iterator[np.ndarray]:
        weights = self._weights(self._collate(pairs, tag))
        if not weights.isfinite().all():
            raise UserError("the model's attention is not finite: its training has diverged.")
        transposed = self.reading.how in ("transposed", "combined")
        for (source, target), own in zip(pairs, weights.cpu().numpy(), strict=True):
            gathered = own[len(tag) :][np.ix_(_places(source), _places(target))]
            yield by_word(gathered, _lengths(source), _lengths(target), transposed)

    @torch.inference_mode()
    def _likeness(self, pairs: list[_Pair]) -> list[np.ndarray]:
        """Compare the encoder's states of the two sides, each encoded as a source.

        An encoder that EAL has fed target words gives a word and its translation like states.
        """
        sides = []
        tags = self.tag, [REVERSE] if self.reading.both_ways else self.tag
        for own, tag in zip((pairs, _swapped(pairs)), tags, strict=True):
            ids = self._collate(own, tag).source
            states = self.model.encode(self.model.embed(ids), ids != PAD)[:, len(tag) :]
            lines = zip(states.cpu().numpy(), own, strict=True)
            words = [_summed(line[_places(side)], _lengths(side)) for line, (side, _) in lines]
            sides.append([rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in words])
        # Words with the same subwords must tie, however a matrix product rounds their rows.
        return [
            np.exp(_SHARPNESS * source @ target.T)[np.ix_(_first_twins(x), _first_twins(y))]
            for source, target, (x, y) in zip(*sides, pairs, strict=True)
        ]

    def _collate(self, pairs: list[_Pair], tag: list[int]) -> Batch:
        examples = [Example(tag, source.ids, target.ids) for source, target in pairs]
        return collate(examples).to(self.device)

    @torch.inference_mode()
    def _weights(self, batch: Batch) -> Tensor:
        """Return [B, M, N], where N counts from the target's first subword."""
        model, reading = self.model, self.reading
        source, target = model.embed(batch.source), model.embed(batch.target[:, :-1])
        masks = batch.source != PAD, batch.labels != PAD
        if not reading.full_context:
            return read_weights(model(source, target, masks[0]).cross_attention, *masks, reading)
        memory = model.encode(source, masks[0])
        guided = model.attend_in_full(memory, target, *masks, int(reading.layer))
        return read_weights([guided], *masks, reading._replace(layer=1))


def _swapped(pairs: list[_Pair]) -> list[_Pair]:
    return [(target, source) for source, target in pairs]


def _lengths(sentence: Sentence) -> list[int]:
    return list(map(len, sentence.spans))


def _places(sentence: Sentence) -> list[int]:
    """Return each word's subwords in turn, so one that several words share comes again."""
    return [*chain(*sentence.spans)]


def _first_twins(sentence: Sentence) -> list[int]:
    """Return for each word the first one that has the same subwords."""
    first: dict[range, int] = {}
    return [first.setdefault(span, number) for number, span in enumerate(sentence.spans)]


def _size(words: _Words) -> int:
    return sum(map(len, words))
