"""Mixing by the alignments of several decoder layers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from eal_kernels.mixup import align_mixup


class Mixed(NamedTuple):
    embeddings: Tensor  # [B, M, E]
    sampled: Tensor  # [B, M], true at the positions that were drawn


def mix_over_layers(
    layers: Sequence[tuple[Tensor, Tensor]],
    source_emb: Tensor,
    target_emb: Tensor,
    *,
    source_mask: Tensor,
    ratio: float,
    **options: Any,
) -> Mixed:
    """Average `align_mixup` over each layer's (query, key). One draw serves all the layers.

    `source_mask` is bool, and the other `options` are those of `align_mixup`.
    """
    sampled = source_mask & (torch.rand(source_mask.shape, device=source_mask.device) < ratio)
    results = [
        align_mixup(query, key, source_emb, target_emb, source_mask=sampled, ratio=1.0, **options)
        for query, key in layers
    ]
    return Mixed(results[0] if len(results) == 1 else torch.stack(results).mean(dim=0), sampled)
