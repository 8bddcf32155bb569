"""Links from a trained model's cross-attention, mapped from its subwords to the user's words."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from eal_kernels import alignment_weights, linear_cross_entropy
from eal_nmt.alignment.readings import Reading
from eal_nmt.batch import PAD, Batch, Example, collate
from eal_nmt.data.batches import by_length
from eal_nmt.data.links import Links, split_words
from eal_nmt.decoding.translator import Translator
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import name_lines, say

MOST_SUBWORDS = 8192
_BATCH_TOKENS = 2048
_PAIRS_AT_ONCE = 5000
_PAIRS_TO_CHECK = 50

_Words = Sequence[Sequence[int]]  # the subwords of each word


class Aligned(NamedTuple):
    weights: np.ndarray  # [source words, target words]
    links: Links


def by_word(
    weights: np.ndarray, source: Sequence[int], target: Sequence[int], transposed: bool
) -> Aligned:
    """Link words, given `weights` [M, N] and the number of subwords in each word.

    Each target word picks a source word or, if `transposed`, the other way round. What lies past
    the last word, the end mark and padding, is never picked.
    """
    for axis, lengths in enumerate((source, target)):
        ends = np.cumsum(lengths)
        weights = np.add.reduceat(weights.take(np.arange(ends[-1]), axis), ends - lengths, axis)
    if transposed:
        weights /= np.array(source)[:, None]
        return Aligned(weights, set(enumerate(weights.argmax(1).tolist())))
    weights /= np.array(target)
    return Aligned(weights, {(i, j) for j, i in enumerate(weights.argmax(0).tolist())})


class Aligner:
    def __init__(self, translator: Translator, language: str | None, reading: Reading) -> None:
        self.model, self.subwords = translator.model.eval(), translator.subwords
        self.device, self.reading = translator.device, reading
        self.tag, self.longest = self.subwords.tag(language), translator.lengths.longest_source

    def align(self, sources: Sequence[str], targets: Sequence[str]) -> Iterator[Aligned]:
        """Yield each pair's result in order. A line that is too long is refused before any."""
        for side, lines in (("source", sources), ("target", targets)):
            for number, line in enumerate(lines, 1):
                # A character is at most 4 bytes, and NFC at most triples a text.
                if 12 * len(line) > MOST_SUBWORDS and _size(self._encode(line)) > MOST_SUBWORDS:
                    raise UserError(
                        f"line {number} of the {side} has over {MOST_SUBWORDS:,} subwords. "
                        "Put one sentence on each line."
                    )
        long = []
        for start in range(0, len(sources), _PAIRS_AT_ONCE):
            chunk = slice(start, start + _PAIRS_AT_ONCE)
            pairs = self._encode_pairs(sources[chunk], targets[chunk])
            long += [n for n, pair in enumerate(pairs, start + 1) if _size(pair[0]) > self.longest]
            yield from self.align_encoded(pairs)
        if long:
            say(f"longer than any training sentence, so the links are poor: {name_lines(long)}")

    @torch.inference_mode()
    def fits_better_swapped(self, sources: Sequence[str], targets: Sequence[str]) -> bool:
        """Whether the model clearly translates the other way, judged on the first pairs."""
        pairs = self._encode_pairs(sources[:_PAIRS_TO_CHECK], targets[:_PAIRS_TO_CHECK])
        pairs = [pair for pair in pairs if all(0 < _size(side) <= 100 for side in pair)]
        if len(pairs) < 5:
            return False
        losses = []
        for batch in map(self._collate, (pairs, [(target, source) for source, target in pairs])):
            embedded = map(self.model.embed, (batch.source, batch.target[:, :-1]))
            states = self.model(*embedded, batch.source != PAD).states
            weight = self.model.embedding.weight
            loss = linear_cross_entropy(states, weight, batch.labels, ignore_index=PAD)
            losses.append(float(loss / (batch.labels != PAD).sum()))
        return losses[1] < 0.7 * losses[0]

    def _encode(self, line: str) -> _Words:
        return self.subwords.encode_words(split_words(line))

    def _encode_pairs(
        self, sources: Sequence[str], targets: Sequence[str]
    ) -> list[tuple[_Words, _Words]]:
        return list(zip(map(self._encode, sources), map(self._encode, targets), strict=True))

    def align_encoded(self, pairs: Sequence[tuple[_Words, _Words]]) -> list[Aligned]:
        results = [Aligned(np.zeros((len(x), len(y)), np.float32), set()) for x, y in pairs]
        whole = [index for index, pair in enumerate(pairs) if all(pair)]
        for group in by_length([max(map(_size, pairs[i])) + 1 for i in whole], _BATCH_TOKENS):
            indices = [whole[place] for place in group]
            weights = self._weights(self._collate([pairs[index] for index in indices]))
            if not weights.isfinite().all():
                raise UserError("the model's attention is not finite: its training has diverged.")
            for index, own in zip(indices, weights.cpu().numpy(), strict=True):
                source, target = ([len(word) for word in side] for side in pairs[index])
                results[index] = by_word(
                    own[len(self.tag) :], source, target, self.reading.how == "transposed"
                )
        return results

    def _collate(self, pairs: list[tuple[_Words, _Words]]) -> Batch:
        examples = [
            Example(self.tag, [*chain(*source)], [*chain(*target)]) for source, target in pairs
        ]
        return collate(examples).to(self.device)

    @torch.inference_mode()
    def _weights(self, batch: Batch) -> Tensor:
        """Return [B, M, N], where N counts from the target's first subword."""
        model, (how, layer, full_context) = self.model, self.reading
        source, target = model.embed(batch.source), model.embed(batch.target[:, :-1])
        masks = batch.source != PAD, batch.labels != PAD
        if full_context:
            memory = model.encode(source, masks[0])
            layers = [model.attend_in_full(memory, target, *masks, int(layer))]
        else:
            layers = model(source, target, masks[0]).cross_attention
            layers = layers if isinstance(layer, str) else [layers[layer - 1]]
        total = source.new_zeros(())
        for query, key in layers:
            if how == "transposed":
                total = total + alignment_weights(query, key, target_mask=masks[1]) / len(layers)
                continue
            heads = 1 if how == "joint" else query.shape[2]
            for head in range(heads):
                logits = key[:, :, head] @ query[:, :, head].mT * key.shape[3] ** -0.5
                weights = logits.masked_fill_(~masks[0][:, :, None], -torch.inf).softmax(1)
                total = total + weights / (heads * len(layers))
        # Shift-Att takes a token's weights from the step that reads it, not the one that writes it.
        return total[:, :, 1:] if how == "shift" else total


def _size(words: _Words) -> int:
    return sum(map(len, words))
