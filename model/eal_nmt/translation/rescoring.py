"""The log-probability of given translations, and the noisy channel that ranks by it."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from eal_nmt.batch import PAD, Example, collate
from eal_nmt.decoding.batching import forward_batches
from eal_nmt.runs.trained import TrainedModel
from eal_nmt.system.devices import explain_oom
from eal_nmt.system.errors import UserError
from eal_nmt.system.primitives import linear
from eal_nmt.translation.options import Options
from eal_nmt.translation.search import Sentence

_PAIRS_TO_CHECK = 50


class Rescored(NamedTuple):
    """In nats, with EOS as the last token."""

    mean: float
    total: float
    tokens: list[str]
    log_probabilities: list[float]


@torch.inference_mode()
@explain_oom("Split the longest lines.")
def rescore(
    trained: TrainedModel, sources: Sequence[str], targets: Sequence[str], language: str | None
) -> list[Rescored]:
    model, subwords, rescored = trained.model.eval(), trained.subwords, {}
    sides = zip(subwords.encode(sources), subwords.encode(targets), strict=True)
    examples = [Example(subwords.tag(language), *pair) for pair in sides]
    sizes = [max(len(example.source), len(example.target)) + 1 for example in examples]
    for group in forward_batches(model, sizes, with_logits=True):
        batch = collate([examples[index] for index in group]).to(trained.device)
        embedded = map(model.embed, (batch.source, batch.target[:, :-1]))
        states = model(*embedded, batch.source != PAD).states
        logits = linear(states.flatten(0, 1), model.embedding.weight)
        log_probs = logits.log_softmax(1).gather(1, batch.labels.reshape(-1, 1))
        rows = zip(batch.labels.tolist(), log_probs.view_as(batch.labels).tolist(), strict=True)
        for index, (labels, scores) in zip(group, rows, strict=True):
            count = len(examples[index].target) + 1
            total, tokens = sum(scores[:count]), [subwords.pieces[n] for n in labels[:count]]
            rescored[index] = Rescored(total / count, total, tokens, scores[:count])
    return [rescored[index] for index in range(len(examples))]


def goes_the_other_way(
    trained: TrainedModel, sources: Sequence[str], targets: Sequence[str], language: str | None
) -> bool:
    """Whether the model clearly translates the targets into the sources, on the first pairs."""

    def mean_score(given: Sequence[str], scored: Sequence[str]) -> float:
        rows = rescore(trained, given, scored, language)
        return sum(row.total for row in rows) / sum(len(row.tokens) for row in rows)

    pairs = zip(sources[:_PAIRS_TO_CHECK], targets, strict=False)
    short = [pair for pair in pairs if all(0 < len(side) <= 400 for side in pair)]
    if len(short) < 4:
        return False
    sources, targets = zip(*short, strict=True)
    return mean_score(targets, sources) > 0.7 * mean_score(sources, targets)


class NoisyChannel:
    """Ranks translations by log p(target|source) + weight * log p(source|target)."""

    def __init__(self, reverse: TrainedModel, language: str | None, options: Options) -> None:
        self._reverse, self._language, self._options = reverse, language, options
        self._first_texts: list[str] = []  # these show whether the model has the right direction
        self._first_sources: list[str] = []

    def rerank(self, sentences: Sequence[Sentence]) -> None:
        # A sentence that was cut into parts is longer than the models can score.
        ranked = [s for s in sentences if len(s.candidates) > 1 and "long" not in s.warnings]
        texts = [candidate.text for sentence in ranked for candidate in sentence.candidates]
        sources = [sentence.source for sentence in ranked for _ in sentence.candidates]
        if len(self._first_texts) < _PAIRS_TO_CHECK:
            self._first_texts += texts[:_PAIRS_TO_CHECK]
            self._first_sources += sources[:_PAIRS_TO_CHECK]
            first_pairs = self._first_texts, self._first_sources
            if goes_the_other_way(self._reverse, *first_pairs, self._language):
                raise UserError("--reverse-model must translate from the target into the source.")
        totals = (row.total for row in rescore(self._reverse, texts, sources, self._language))
        weight, penalty = self._options.reverse_weight, self._options.length_penalty
        for sentence in ranked:
            rescored = [
                old._replace(score=old.score + weight * next(totals) / old.length**penalty)
                for old in sentence.candidates
            ]
            sentence.candidates = sorted(rescored, key=lambda candidate: -candidate.score)
