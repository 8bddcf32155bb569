"""The log-probability of given translations, and the noisy channel that ranks by it."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from eal_nmt.batch import PAD, Example, collate
from eal_nmt.decoding.batching import forward_batches
from eal_nmt.system.errors import UserError
from eal_nmt.system.primitives import linear
from eal_nmt.translation.translator import Sentence, Translator

_PAIRS_TO_CHECK = 50


class Rescored(NamedTuple):
    """In nats, with the end mark as the last token."""

    mean: float
    total: float
    tokens: list[str]
    log_probabilities: list[float]


@torch.inference_mode()
def rescore(
    translator: Translator, sources: Sequence[str], targets: Sequence[str], language: str | None
) -> list[Rescored]:
    model, subwords, found = translator.model.eval(), translator.subwords, {}
    sides = zip(subwords.encode(sources), subwords.encode(targets), strict=True)
    examples = [Example(subwords.tag(language), *pair) for pair in sides]
    sizes = [max(len(example.source), len(example.target)) + 1 for example in examples]
    for group in forward_batches(model, sizes, with_logits=True):
        batch = collate([examples[index] for index in group]).to(translator.device)
        embedded = map(model.embed, (batch.source, batch.target[:, :-1]))
        states = model(*embedded, batch.source != PAD).states
        logits = linear(states.flatten(0, 1), model.embedding.weight)
        each: Tensor = logits.log_softmax(1).gather(1, batch.labels.reshape(-1, 1))
        rows = zip(batch.labels.tolist(), each.view_as(batch.labels).tolist(), strict=True)
        for index, (labels, scores) in zip(group, rows, strict=True):
            count = len(examples[index].target) + 1
            total, tokens = sum(scores[:count]), [subwords.pieces[n] for n in labels[:count]]
            found[index] = Rescored(total / count, total, tokens, scores[:count])
    return [found[index] for index in range(len(examples))]


def goes_the_other_way(
    translator: Translator, sources: Sequence[str], targets: Sequence[str], language: str | None
) -> bool:
    """Whether the model clearly translates the targets into the sources, on the first pairs."""
    pairs = zip(sources[:_PAIRS_TO_CHECK], targets, strict=False)
    short = [pair for pair in pairs if all(0 < len(side) <= 400 for side in pair)]
    if len(short) < 4:
        return False
    one, other = zip(*short, strict=True)
    there, back = (
        sum(row.total for row in rows) / sum(len(row.tokens) for row in rows)
        for rows in (
            rescore(translator, one, other, language),
            rescore(translator, other, one, language),
        )
    )
    return back > 0.7 * there


class Channel:
    """Ranks translations by log p(target|source) + `weight` * log p(source|target)."""

    def __init__(self, reverse: Translator, language: str | None, weight: float) -> None:
        self._reverse, self._language, self._weight = reverse, language, weight
        self._first: tuple[list[str], list[str]] = [], []  # which show a wrong direction

    def rerank(self, sentences: Sequence[Sentence], length_penalty: float) -> None:
        # A sentence that was cut into parts is longer than the models can score.
        ranked = [own for own in sentences if own.candidates[1:] and "long" not in own.doubts]
        texts = [candidate.text for own in ranked for candidate in own.candidates]
        sources = [own.source for own in ranked for _ in own.candidates]
        if len(self._first[0]) < _PAIRS_TO_CHECK:
            self._first = (
                self._first[0] + texts[:_PAIRS_TO_CHECK],
                self._first[1] + sources[:_PAIRS_TO_CHECK],
            )
            if goes_the_other_way(self._reverse, *self._first, self._language):
                raise UserError("--reverse-model must translate from the target into the source.")
        scored = iter(rescore(self._reverse, texts, sources, self._language))
        for own in ranked:
            for place, (_, score, length) in enumerate(own.candidates):
                score += self._weight * next(scored).total / length**length_penalty
                own.candidates[place] = own.candidates[place]._replace(score=score)
            own.candidates.sort(key=lambda candidate: -candidate.score)
