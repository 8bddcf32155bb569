"""The mixup's batches, and the best ways that we know to write it in plain PyTorch.

Mean pooling is one dot product over all heads, so no baseline has a per-head tensor. They assume
what `align_mixup` does not: that each sentence has a target, and that padding is finite.
"""

import statistics
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from bench.op.lengths import length_pairs
from eal_kernels import align_mixup
from eal_kernels.method import GAMMA, RATIO


class Shape(NamedTuple):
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


def ours(batch: Batch, backend: str) -> Tensor:
    return align_mixup(
        *batch[:4], source_mask=batch.source_mask, target_mask=batch.target_mask, backend=backend
    )


def bmm_lerp(batch: Batch) -> Tensor:
    aligned = _weights(batch).bmm(batch.target.to(batch.query.dtype))
    return batch.source.lerp(aligned.to(batch.source.dtype), _shares(batch))


def bmm_folded(batch: Batch) -> Tensor:
    """Scale the small weights by gamma, which saves passes over the wide embeddings."""
    shares, dtype = _shares(batch), batch.query.dtype
    weights = _weights(batch) * shares.to(dtype)
    if dtype == batch.source.dtype:
        return (batch.source * (1 - shares)).baddbmm_(weights, batch.target)
    return torch.addcmul(weights.bmm(batch.target.to(dtype)), batch.source, 1 - shares)


def sdpa(batch: Batch) -> Tensor:
    """Attention with one wide head, in which the keys ask and the queries answer."""
    aligned = scaled_dot_product_attention(
        batch.key.flatten(2).unsqueeze(1),
        batch.query.flatten(2).unsqueeze(1),
        batch.target.to(batch.query.dtype).unsqueeze(1),
        attn_mask=batch.target_mask[:, None, None],
        scale=_scale(batch.query),
    ).squeeze(1)
    return batch.source.lerp(aligned.to(batch.source.dtype), _shares(batch))


Mixup = Callable[[Batch], Tensor]
BASELINES: dict[str, Mixup] = {"bmm+lerp": bmm_lerp, "bmm-folded": bmm_folded, "sdpa": sdpa}


def _scale(query: Tensor) -> float:
    return query.shape[3] ** -0.5 / query.shape[2]


def _weights(batch: Batch) -> Tensor:
    logits = batch.key.flatten(2).bmm(batch.query.flatten(2).mT) * _scale(batch.query)
    return logits.where(batch.target_mask[:, None], -torch.inf).softmax(dim=2)


def _shares(batch: Batch) -> Tensor:
    """Return [B, M, 1]: gamma at the sampled rows, and 0 at the others."""
    draws = torch.rand(batch.source_mask.shape, device=batch.source_mask.device)
    return (((draws < RATIO) & batch.source_mask) * GAMMA).to(batch.source.dtype).unsqueeze(2)
