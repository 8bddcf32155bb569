"""EAL in a convolutional encoder-decoder with gated linear units. The marked lines add it.

python -m examples.convolutional
"""

import torch
from torch import Tensor, nn

from eal_kernels import align_mixup, capture_attention, two_pass_loss  # EAL
from examples import toy_task
from examples.toy_task import LONGEST, PAD, VOCABULARY, summed_loss

WIDTH = 32


class Block(nn.Module):
    def __init__(self, causal: bool) -> None:
        super().__init__()
        self.margins = (2, 0) if causal else (1, 1)
        self.convolution = nn.Conv1d(WIDTH, 2 * WIDTH, kernel_size=3)

    def forward(self, states: Tensor) -> Tensor:
        gated = nn.functional.glu(self.convolution(nn.functional.pad(states.mT, self.margins)), 1)
        return states + gated.mT


class Model(toy_task.Translator):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Parameter(torch.randn(LONGEST + 1, WIDTH))
        self.encoder, self.decoder = Block(causal=False), Block(causal=True)
        self.query, self.key = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.output = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, source_emb: Tensor, padding: Tensor, decoder_input: Tensor) -> Tensor:
        source = source_emb + self.positions[: source_emb.shape[1]]
        memory = self.encoder(source.masked_fill(padding[..., None], 0))
        states = self.decoder(self.embed(decoder_input) + self.positions[: decoder_input.shape[1]])
        scores = self.query(states) @ self.key(memory).mT * WIDTH**-0.5
        weights = scores.masked_fill(padding[:, None], -torch.inf).softmax(dim=2)
        return states + weights @ (memory + source)


def loss_of(model: Model, source: Tensor, target: Tensor, update: int) -> Tensor:
    embedded, padding, labels = model.embed(source), source == PAD, target[:, 1:]
    with capture_attention(model.query, model.key, heads=1) as seen:  # EAL
        states = model(embedded, padding, target[:, :-1])
    if update >= toy_task.UPDATES // 12:  # EAL
        mixed = align_mixup(  # EAL
            seen.query, seen.key, embedded, model.embed(labels),  # EAL
            source_mask=source >= toy_task.FIRST_WORD, target_mask=labels != PAD,  # EAL
        )  # fmt: skip  # EAL
        second, head = model(mixed, padding, target[:, :-1]), model.output  # EAL
        return two_pass_loss(  # EAL
            states, second, head.weight, labels, bias=head.bias, ignore_index=PAD  # EAL
        ).total  # fmt: skip  # EAL
    return summed_loss(model.output(states), labels)


if __name__ == "__main__":
    toy_task.train(Model, loss_of)
