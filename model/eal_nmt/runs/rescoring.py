"""The log-probability of given translations."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from eal_nmt.batch import PAD, Example, collate
from eal_nmt.decoding.batching import forward_batches
from eal_nmt.runs.folder import TrainedModel
from eal_nmt.system.devices import explain_oom
from eal_nmt.system.primitives import linear

PAIRS_TO_CHECK = 50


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

    pairs = zip(sources[:PAIRS_TO_CHECK], targets, strict=False)
    short = [pair for pair in pairs if all(0 < len(side) <= 400 for side in pair)]
    if len(short) < 4:
        return False
    sources, targets = zip(*short, strict=True)
    return mean_score(targets, sources) > 0.7 * mean_score(sources, targets)
