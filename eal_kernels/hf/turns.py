"""Find the prompts in a batch, and the translation that answers each."""

from collections.abc import Mapping, Sequence
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from eal_kernels.hf import families, words


class Turn(NamedTuple):
    """Positions count through the whole batch, row after row."""

    example: int  # A packed row has several examples, and a conversation has several turns.
    prompt: Sequence[int]  # in `input_ids`
    answer: Sequence[int]  # in the decoder: the positions that predict the translation


def find_turns(pretrained: Any, batch: Mapping[str, Any]) -> list[Turn]:
    """In a language model, a turn is a run of tokens with no label, and the labels that follow."""
    if not isinstance(batch.get("input_ids"), Tensor) or batch["input_ids"].ndim != 2:
        raise ValueError("the batch must have input_ids, as a [B, length] tensor")
    real = words.real(pretrained, batch).cpu()
    predicts = (families.predicted(pretrained, batch) != families.IGNORED).cpu()
    if not families.is_causal(pretrained):
        rows = zip(_true_positions(real), _true_positions(predicts), strict=True)
        return [Turn(row, prompt, answer) for row, (prompt, answer) in enumerate(rows)]

    labelled = torch.nn.functional.pad(predicts[:, :-1], (1, 0))
    keys = list(zip(_example_numbers(batch).tolist(), labelled.flatten().tolist(), strict=True))
    # Where padding is EOS, a collator may also take the end of a prompt's message for padding.
    tokens = (real | labelled).flatten().nonzero()[:, 0].tolist()
    runs = [(*key, list(run)) for key, run in groupby(tokens, keys.__getitem__)]
    return [
        Turn(example, prompt, [position - 1 for position in answer])
        for (example, _, prompt), (next_example, is_answer, answer) in pairwise(runs)
        # A text's first token never has a label, so one token alone is no prompt.
        if is_answer and example == next_example and len(prompt) > 1
    ]


def _example_numbers(batch: Mapping[str, Any]) -> Tensor:
    """[B * length]. As in transformers, an example starts wherever the positions start again."""
    starts = torch.zeros(batch["input_ids"].shape, dtype=torch.bool)
    starts[:, :1] = True
    if (positions := batch.get("position_ids")) is not None:
        text_positions = positions[0] if positions.ndim == 3 else positions
        starts[:, 1:] = text_positions.cpu().diff(dim=-1) != 1
    return starts.flatten().cumsum(0)


def _true_positions(mask: Tensor) -> list[list[int]]:
    width = mask.shape[1]
    return [
        [number * width + column for column, is_true in enumerate(row) if is_true]
        for number, row in enumerate(mask.tolist())
    ]
