"""Choose the source tokens that may be mixed, and the target tokens that each may be mixed with."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from eal_kernels.hf import families, words
from eal_kernels.hf.template import Template, read_prompts
from eal_kernels.hf.turns import find_turns


class Side(NamedTuple):
    """One side of each of T turns, as the op takes it. In an encoder-decoder, a turn is a row."""

    mask: Tensor  # [T, length]
    positions: Tensor | None = None  # [T, length], in a language model's flattened batch
    filled: Tensor | None = None  # where the flattened mask is true

    def take(self, tensor: Tensor) -> Tensor:
        """Map the model's [B, length, ...] to the op's [T, length, ...]."""
        if self.positions is None:
            return tensor
        taken = tensor.flatten(0, 1).index_select(0, self.positions.flatten().to(tensor.device))
        return taken.unflatten(0, self.positions.shape)

    def put(self, tensor: Tensor, taken: Tensor) -> Tensor:
        """Return a copy of `tensor` in which what `take` took is replaced."""
        if self.positions is None or self.filled is None:
            return taken
        positions = self.positions.flatten()[self.filled].to(tensor.device)
        changed = taken.flatten(0, 1).index_select(0, self.filled.to(tensor.device))
        return tensor.flatten(0, 1).index_copy(0, positions, changed).view_as(tensor)


class Sides(NamedTuple):
    source: Side
    target: Side
    labels: Tensor  # [B, N], the token that each of the decoder's positions predicts
    source_tokens: int  # with those that may not be mixed


def choose_sides(
    pretrained: Any, batch: Mapping[str, Any], tokenizer: Any, prefix: int, template: Template
) -> Sides:
    turns, labels = find_turns(pretrained, batch), families.predicted(pretrained, batch)
    ids = batch["input_ids"]
    template.observe(read_prompts(ids, turns))
    if not template.prompts and (labels != families.IGNORED).any():
        raise ValueError(
            "these examples have no prompt, so EAL has no source to mix. Give the prompt's tokens "
            "the label -100. In TRL, use a dataset with `prompt` and `completion` columns, or "
            "assistant_only_loss=True."
        )
    told = words.given_mask(batch)
    excluded = {position for turn in turns for position in turn.prompt[:prefix]}
    if prefix and turns and all(len(turn.prompt) <= prefix for turn in turns):
        warnings.warn(f"prefix_length={prefix} leaves no token of a batch to mix.", stacklevel=1)
    untold = [turn for turn in turns if turn.prompt and told[turn.prompt[0]] == words.UNTOLD]
    if template.prompts > 1:
        excluded |= template.positions(ids, untold)
    elif untold and families.takes_instructions(pretrained) and not prefix:
        warnings.warn(
            "one example alone cannot show which of its tokens are a template, so nothing is "
            "mixed until another comes. To say which are its own text, give a source_mask.",
            stacklevel=1,
        )
        excluded |= template.positions(ids, untold)

    allowed = told != 0
    allowed[list(excluded)] = False
    source_mask = words.source_mask(pretrained, tokenizer, batch)
    source_mask = source_mask & allowed.view_as(ids).to(ids.device)
    target_mask = words.target_mask(pretrained, tokenizer, labels)
    if families.is_causal(pretrained):
        # Each turn gets a row of its own, so that a prompt is mixed with its own answer alone.
        is_eos = words.is_eos(pretrained, tokenizer, labels).flatten().tolist()
        source = _gathered([turn.prompt for turn in turns], source_mask)
        target = _gathered([_to_last_eos(turn.answer, is_eos) for turn in turns], target_mask)
    else:
        source, target = Side(source_mask), Side(target_mask)
    return Sides(source, target, labels, sum(len(turn.prompt) for turn in turns))


def _to_last_eos(answer: Sequence[int], is_eos: Sequence[bool]) -> Sequence[int]:
    """A chat template may put a line break after the answer's end."""
    ends = (index for index, position in enumerate(answer, 1) if is_eos[position])
    return answer[: max(ends, default=len(answer))]


def _gathered(rows: Sequence[Sequence[int]], mask: Tensor) -> Side:
    wanted = mask.flatten().tolist()
    chosen = [[position for position in row if wanted[position]] for row in rows]
    width = max(map(len, chosen), default=0)
    padded = [row + [-1] * (width - len(row)) for row in chosen]
    positions = torch.tensor(padded, dtype=torch.long).view(len(rows), width)
    parts = positions >= 0, positions.clamp(min=0), (positions.flatten() >= 0).nonzero()[:, 0]
    return Side(*(part.to(mask.device) for part in parts))
