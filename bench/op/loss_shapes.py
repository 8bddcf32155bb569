"""The batches on which the benchmark times the losses."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

_PADDING = 0.1  # about what batches that are sorted by length have


@dataclass(frozen=True)
class Shape:
    tokens: int  # padding included
    entries: int
    width: int


SHAPES = {
    "4k": Shape(2048, 4096, 128),
    "32k": Shape(4096, 32_000, 512),
    "256k": Shape(4096, 256_206, 1024),
}
# Those that each device runs unless others are named.
JUDGED = {"cpu": ("4k", "32k"), "cuda": ("32k", "256k")}
CALLS = ("two_pass_loss", "linear_cross_entropy")
OPTIONS = {
    "two_pass_loss": ("token_weights", "softcap"),
    "linear_cross_entropy": ("token_weights", "softcap", 'reduction="none"'),
}


class Batch(NamedTuple):
    states: list[Tensor]  # [R, E] for each pass
    weight: Tensor
    labels: Tensor


def make_batch(shape: Shape, call: str, device: torch.device) -> Batch:
    """Make fp32 tensors, as a model under autocast has. The passes differ as dropout makes them."""
    generator = torch.Generator(device).manual_seed(0)

    def randn(rows: int) -> Tensor:
        return torch.randn(rows, shape.width, device=device, generator=generator)

    states = [randn(shape.tokens)]
    if call == "two_pass_loss":
        states.append(states[0] + 0.3 * randn(shape.tokens))
    weight = randn(shape.entries).mul_(shape.width**-0.5)
    labels = torch.randint(shape.entries, (shape.tokens,), device=device, generator=generator)
    labels[:: round(1 / _PADDING)] = -100
    return Batch([side.requires_grad_() for side in states], weight.requires_grad_(), labels)


def product_dtype(device: torch.device) -> torch.dtype:
    """Return fp16, which every GPU has, and on a CPU bf16 if it has the instructions."""
    if device.type == "cuda":
        return torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
