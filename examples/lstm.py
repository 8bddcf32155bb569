"""EAL in an LSTM encoder-decoder that attends at each step. The marked lines add it.

python -m examples.lstm
"""

import torch
from torch import Tensor, nn

from eal_kernels import align_mixup, capture_attention, two_pass_loss  # EAL
from examples import toy_task
from examples.toy_task import PAD, VOCABULARY, summed_loss

WIDTH = 32


class Model(toy_task.Translator):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.encoder = nn.LSTM(WIDTH, WIDTH // 2, batch_first=True, bidirectional=True)
        self.decoder = nn.LSTMCell(2 * WIDTH, WIDTH)
        self.query, self.key = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.output = nn.Linear(2 * WIDTH, VOCABULARY)

    def forward(self, source_emb: Tensor, padding: Tensor, decoder_input: Tensor) -> Tensor:
        encoded = self.encoder(source_emb)[0]
        keys, memory = self.key(encoded), encoded + source_emb
        context, state, steps = torch.zeros_like(memory[:, 0]), None, []
        for word in self.embed(decoder_input).unbind(dim=1):
            state = self.decoder(torch.cat([word, context], dim=1), state)
            scores = (keys * self.query(state[0])[:, None]).sum(dim=2)
            weights = scores.masked_fill(padding, -torch.inf).softmax(dim=1)
            context = (weights[..., None] * memory).sum(dim=1)
            steps.append(torch.cat([state[0], context], dim=1))
        return torch.stack(steps, dim=1)


def loss_of(model: Model, source: Tensor, target: Tensor, update: int) -> Tensor:
    embedded, padding, labels = model.embed(source), source == PAD, target[:, 1:]
    with capture_attention(model.query, model.key, heads=1, stepwise=True) as seen:  # EAL
        states = model(embedded, padding, target[:, :-1])
    if update >= toy_task.UPDATES // 12:  # EAL
        mixed = align_mixup(  # EAL
            seen.query, seen.key, embedded, model.embed(labels), scale=1.0,  # EAL
            source_mask=source >= toy_task.FIRST_WORD, target_mask=labels != PAD,  # EAL
        )  # fmt: skip  # EAL
        second, head = model(mixed, padding, target[:, :-1]), model.output  # EAL
        return two_pass_loss(  # EAL
            states, second, head.weight, labels, bias=head.bias, ignore_index=PAD  # EAL
        ).total  # fmt: skip  # EAL
    return summed_loss(model.output(states), labels)


if __name__ == "__main__":
    toy_task.train(Model, loss_of)
