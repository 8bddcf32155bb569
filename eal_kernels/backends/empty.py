"""Stands in for any backend's mixup when B, M, N or E is 0, so no kernel meets an empty tensor."""

import torch
from torch import Tensor

from eal_kernels.backends.interface import Gradients, Options, Saved


def forward(
    query: Tensor,
    key: Tensor,
    source: Tensor,
    target: Tensor,
    draws: Tensor | None,
    source_mask: Tensor | None,
    target_mask: Tensor | None,
    options: Options,
    saved: Saved,
) -> Tensor:
    return source.clone(memory_format=torch.contiguous_format)


def backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    target: Tensor,
    target_mask: Tensor | None,
    options: Options,
    saved: Saved,
    needs: tuple[bool, ...],
) -> Gradients:
    return Gradients(
        query.new_zeros(query.shape) if needs[0] else None,
        key.new_zeros(key.shape) if needs[1] else None,
        grad.clone(memory_format=torch.contiguous_format) if needs[2] else None,
        target.new_zeros(target.shape) if needs[3] else None,
    )
