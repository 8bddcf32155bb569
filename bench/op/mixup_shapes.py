"""The batches on which the benchmark times the mixup."""

import statistics
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from bench.op.lengths import length_pairs
from bench.op.mixup_baselines import RATIO


@dataclass(frozen=True)
class Shape:
    tokens: int  # on each side, padding included
    stretch: float  # of IWSLT's sentence lengths
    heads: int
    width: int


HEADLINE = "wmt"
BANDWIDTH = "wmt-32k"
JUDGED = {"cpu": (HEADLINE,), "cuda": (HEADLINE, BANDWIDTH)}
SHAPES = {
    HEADLINE: Shape(4096, 1.38, 8, 512),
    "iwslt": Shape(4096, 1.0, 4, 512),
    "wmt-big": Shape(4096, 1.38, 16, 1024),
    BANDWIDTH: Shape(32_768, 1.38, 8, 512),
    "wmt-10x-batch": Shape(40_960, 1.38, 8, 512),
    "iwslt-10x-batch": Shape(40_960, 1.0, 4, 512),
    "wmt-10x-length": Shape(4096, 13.8, 8, 512),
    "iwslt-10x-length": Shape(4096, 10.0, 4, 512),
}


class Batch(NamedTuple):
    query: Tensor
    key: Tensor
    source: Tensor
    target: Tensor
    source_mask: Tensor
    target_mask: Tensor
    grad: Tensor

    def least_traffic(self) -> int:
        """Count the bytes that a forward and backward pass cannot avoid reading and writing."""
        query_row, source_row = self.query[0, 0].nbytes, self.source[0, 0].nbytes
        targets, sampled = int(self.target_mask.sum()), RATIO * int(self.source_mask.sum())
        each_direction = (
            self.source.nbytes + targets * (query_row + source_row) + sampled * query_row
        )
        writes = 2 * self.source.nbytes + self.query.nbytes + self.key.nbytes + self.target.nbytes
        return round(2 * each_direction + writes)


def make_batch(shape: Shape, device: torch.device) -> Batch:
    """Make the batch that a trainer which sorts by length would have at the mean length."""
    pairs = [(m + 1, n + 1) for m, n in length_pairs(40_000, stretch=shape.stretch)]  # with EOS
    length = round(statistics.fmean(map(max, pairs)))
    pairs = [pair for pair in pairs if 0.85 * length < max(pair) <= length]
    lengths = torch.tensor(pairs[: shape.tokens // length], device=device)
    positions = torch.arange(length, device=device)
    generator = torch.Generator(device).manual_seed(0)

    def randn(dtype: torch.dtype, *size: int) -> Tensor:
        size = (len(lengths), length, *size)
        return torch.randn(size, dtype=dtype, device=device, generator=generator)

    # fp16 is the half precision that every GPU has.
    dtype = torch.float16 if device.type == "cuda" else torch.float32
    heads = shape.heads, shape.width // shape.heads
    return Batch(
        query=randn(dtype, *heads).requires_grad_(),
        key=randn(dtype, *heads).requires_grad_(),
        source=randn(torch.float32, shape.width).requires_grad_(),
        target=randn(torch.float32, shape.width).requires_grad_(),
        source_mask=positions < lengths[:, :1] - 1,
        target_mask=positions < lengths[:, 1:],
        grad=randn(torch.float32, shape.width),
    )
