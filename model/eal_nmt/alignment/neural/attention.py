"""A trained model's weights between source and target, from its subwords to the user's words."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, islice

import numpy as np
import torch
from torch import Tensor

from eal_kernels import alignment_weights
from eal_nmt.alignment.interface import Alignment, Pairs
from eal_nmt.alignment.neural.base import NeuralAligner, Sentence, SentencePair, swap_sides
from eal_nmt.alignment.neural.extraction import SoftAlignment, Views, extract_links
from eal_nmt.alignment.neural.readings import Reading
from eal_nmt.alignment.neural.spelling import Spelling
from eal_nmt.batch import PAD, REVERSE, Batch, Example, collate
from eal_nmt.data.subwords import MOST_SUBWORDS
from eal_nmt.decoding.batching import forward_batches
from eal_nmt.runs.folder import TrainedModel
from eal_nmt.runs.rescoring import PAIRS_TO_CHECK, goes_the_other_way
from eal_nmt.system.errors import UserError

_SHARPNESS = 10  # the combined reading's factor on a cosine

_Words = Sequence[Sequence[int]]  # the subwords of each word


def read_weights(
    layers: Sequence[tuple[Tensor, Tensor]],
    source_mask: Tensor,
    target_mask: Tensor,
    reading: Reading,
    scale: float | None = None,
) -> Tensor:
    """Return [B, M, N] from each layer's queries and keys. N counts from the first label."""
    name, layer = reading.name, reading.layer
    layers = layers if isinstance(layer, str) else [layers[layer - 1]]
    total = torch.zeros((), device=source_mask.device)
    for query, key in layers:
        if name in ("transposed", "combined"):
            weights = alignment_weights(query, key, target_mask=target_mask, scale=scale)
            total = total + weights / len(layers)
            continue
        heads = 1 if name == "joint" else query.shape[2]
        for head in range(heads):
            logits = key[:, :, head] @ query[:, :, head].mT * (scale or key.shape[3] ** -0.5)
            weights = logits.masked_fill_(~source_mask[:, :, None], -torch.inf).softmax(1)
            total = total + weights / (heads * len(layers))
    # Shift-Att takes a token's weights from the step that reads it, not the one that writes it.
    return total[:, :, 1:] if name == "shift" else total


def by_word(weights: np.ndarray, source: Sentence, target: Sentence, reading: str) -> np.ndarray:
    """Pool `weights` [M, N]. EOS, tags and padding belong to no word, and are left out."""
    pooled = _word_sums(_word_sums(weights, source).T, target).T
    if reading in ("transposed", "combined"):
        return pooled / np.array(source.lengths())[:, None]
    return pooled / np.array(target.lengths())


def _word_sums(rows: np.ndarray, sentence: Sentence) -> np.ndarray:
    lengths, places = sentence.lengths(), list(chain(*sentence.spans))
    return np.add.reduceat(rows[places], np.cumsum(lengths) - lengths)


class RunAligner(NeuralAligner):
    most_subwords = MOST_SUBWORDS

    def __init__(
        self, trained: TrainedModel, language: str | None, reading: Reading, name: str = "the run"
    ) -> None:
        self.model, self.subwords = trained.model.eval(), trained.subwords
        self.name, self.device, self.reading = name, trained.device, reading
        self.tag, self.longest_trained = self.subwords.tag(language), trained.lengths.longest_source
        self._trained, self._language = trained, language
        self._evidence = reading._replace(name="combined") if reading.name == "hmm" else reading

    @cached_property
    def spelling(self) -> Spelling:
        return Spelling(self.subwords)

    def align_encoded(self, pairs: Sequence[tuple[_Words, _Words]]) -> list[Alignment]:
        """Link words that are cut as the model read and wrote them, each pair by itself.

        The HMM learns from the whole text, so here its evidence is read as `combined`.
        """
        views = self.read_all([(Sentence.of_words(x), Sentence.of_words(y)) for x, y in pairs])
        return list(map(extract_links, views))

    def encode(self, lines: Sequence[Sequence[str]], is_target: bool) -> list[Sentence]:
        return list(map(self.spelling.encode, lines))

    def batches(self, sizes: list[int]) -> Iterator[list[int]]:
        return forward_batches(self.model, sizes)

    def require_fit(self, pairs: Pairs) -> None:
        super().require_fit(pairs)
        first = list(islice(filter(all, pairs()), PAIRS_TO_CHECK))
        sources, targets = (
            [" ".join(map("".join, self.spelling.written(pair[side]))) for pair in first]
            for side in (0, 1)
        )
        if goes_the_other_way(self._trained, sources, targets, self._language):
            raise UserError(
                f"{self.name} translates this text in the other direction. Swap the source and "
                "the target, or the runs."
            )

    def read(self, batch: list[SentencePair]) -> list[Views]:
        name, directions = self._evidence.name, [self._attention(batch, self.tag)]
        if self.reading.both_ways:
            directions.append(self._attention(swap_sides(batch), [REVERSE]))
        if name == "combined":
            for number, factor in enumerate(self._similarities(batch)):
                for weights, turned in zip(directions, (factor, factor.T), strict=False):
                    weights[number] *= turned
        return [[SoftAlignment(w, name) for w in pair] for pair in zip(*directions, strict=True)]

    def _attention(self, pairs: list[SentencePair], tag: list[int]) -> list[np.ndarray]:
        model, reading, batch = self.model, self._evidence, self._collate(pairs, tag)
        source, target = model.embed(batch.source), model.embed(batch.target[:, :-1])
        masks = batch.source != PAD, batch.labels != PAD
        if reading.full_context:
            memory = model.encode(source, masks[0])
            layers = [model.attend_in_full(memory, target, *masks, int(reading.layer))]
            reading = reading._replace(layer=1)
        else:
            layers = model(source, target, masks[0]).cross_attention
        weights = read_weights(layers, *masks, reading)[:, len(tag) :].cpu().numpy()
        return [by_word(w, *pair, reading.name) for w, pair in zip(weights, pairs, strict=True)]

    def _similarities(self, pairs: list[SentencePair]) -> list[np.ndarray]:
        """Compare the encoder's states of the two sides, each encoded as a source.

        An encoder that EAL has fed target words gives a word and its translation like states.
        """
        sources = self._word_states(pairs, self.tag)
        tag = [REVERSE] if self.reading.both_ways else self.tag
        targets = self._word_states(swap_sides(pairs), tag)
        # Words with the same subwords must tie, however a matrix product rounds their rows.
        return [
            np.exp(_SHARPNESS * source @ target.T)[np.ix_(_first_twins(x), _first_twins(y))]
            for source, target, (x, y) in zip(sources, targets, pairs, strict=True)
        ]

    def _word_states(self, pairs: list[SentencePair], tag: list[int]) -> list[np.ndarray]:
        """Return a unit vector for each source word."""
        ids = self._collate(pairs, tag).source
        states = self.model.encode(self.model.embed(ids), ids != PAD)[:, len(tag) :].cpu().numpy()
        words = (_word_sums(line, pair[0]) for line, pair in zip(states, pairs, strict=True))
        return [rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in words]

    def _collate(self, pairs: list[SentencePair], tag: list[int]) -> Batch:
        examples = [Example(tag, source.ids, target.ids) for source, target in pairs]
        return collate(examples).to(self.device)


def _first_twins(sentence: Sentence) -> list[int]:
    """Return for each word the first one that has the same subwords."""
    first: dict[range, int] = {}
    return [first.setdefault(span, number) for number, span in enumerate(sentence.spans)]
