"""EAL in `nn.Transformer`. The marked lines add it.

python -m examples.transformer
"""

import torch
from torch import Tensor, nn

from eal_kernels import align_mixup, capture_attention, two_pass_loss  # EAL
from examples import toy_task
from examples.toy_task import LONGEST, PAD, VOCABULARY, summed_loss

WIDTH = 32


class Model(toy_task.Translator):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Parameter(torch.randn(LONGEST + 1, WIDTH))
        # One layer a side is enough for this task. In a deeper model, capture the decoder layer
        # that is two thirds of the way up.
        self.core = nn.Transformer(WIDTH, 2, 1, 1, 2 * WIDTH, dropout=0.0, batch_first=True)
        self.core.encoder.use_nested_tensor = False  # They are a prototype, and warn.
        self.output = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, source_emb: Tensor, padding: Tensor, decoder_input: Tensor) -> Tensor:
        source, target = (
            emb + self.positions[: emb.shape[1]] for emb in (source_emb, self.embed(decoder_input))
        )
        return self.core(
            source,
            target,
            tgt_mask=nn.Transformer.generate_square_subsequent_mask(target.shape[1]),
            src_key_padding_mask=padding,
            memory_key_padding_mask=padding,
        )


def loss_of(model: Model, source: Tensor, target: Tensor, update: int) -> Tensor:
    embedded, padding, labels = model.embed(source), source == PAD, target[:, 1:]
    with capture_attention(model.core.decoder.layers[0].multihead_attn) as seen:  # EAL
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
