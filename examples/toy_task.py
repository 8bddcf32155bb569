"""A made-up language pair that takes seconds to learn, and a training loop with no EAL in it."""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor, nn

PAD, BOS, EOS, FIRST_WORD = 0, 1, 2, 3
WORDS, LONGEST = 12, 6
VOCABULARY = FIRST_WORD + 2 * WORDS
UPDATES = 200


class Translator(nn.Module):
    """A model that takes embeddings for its source, since those are what EAL mixes."""

    embed: nn.Embedding
    output: nn.Linear

    def forward(self, source_emb: Tensor, padding: Tensor, decoder_input: Tensor) -> Tensor:
        """[B, M, E], [B, M] and [B, N] give the states [B, N, ...] that `output` takes."""
        raise NotImplementedError


Model = TypeVar("Model", bound=Translator)


def draw_pairs(count: int) -> tuple[Tensor, Tensor]:
    """Each source word has one translation, and neighbours swap: a b c d becomes B A D C."""
    words = torch.rand(count, WORDS).argsort(dim=1)[:, : LONGEST + 2] + FIRST_WORD
    swapped = words.unflatten(1, (-1, 2)).flip(2).flatten(1) + WORDS
    past_end = torch.arange(LONGEST + 2) - 2 * torch.randint(1, LONGEST // 2 + 1, (count, 1))
    source, labels = (
        ids.masked_fill(past_end == 0, EOS).masked_fill(past_end > 0, PAD)[:, :-1]
        for ids in (words, swapped)
    )
    return source, nn.functional.pad(labels, (1, 0), value=BOS)


def summed_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return nn.functional.cross_entropy(logits.mT, labels, ignore_index=PAD, reduction="sum")


def train(
    make_model: Callable[[], Model], loss_of: Callable[[Model, Tensor, Tensor, int], Tensor]
) -> float:
    """Train, then print and return the share of new sentences that are translated exactly."""
    torch.manual_seed(0)
    model = make_model()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02, betas=(0.9, 0.98), fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, UPDATES)
    for update in range(UPDATES):
        optimizer.zero_grad()
        source, target = draw_pairs(32)
        (loss_of(model, source, target, update) / (target[:, 1:] != PAD).sum()).backward()
        optimizer.step()
        schedule.step()
    share = exact_share(model.eval(), *draw_pairs(500))
    print(f"{share:.1%} of 500 new sentences are translated exactly")
    return share


@torch.no_grad()
def exact_share(model: Translator, source: Tensor, target: Tensor) -> float:
    written = target[:, :1]
    while written.shape != target.shape:
        logits = model.output(model(model.embed(source), source == PAD, written))
        written = torch.cat([written, logits[:, -1:].argmax(dim=2)], dim=1)
    return ((written == target) | (target == PAD)).all(dim=1).float().mean().item()
