"""The best ways that we know to write the op with mean pooling in plain PyTorch.

Mean pooling is one dot product over all heads, so none of these has a per-head tensor. They assume
what `align_mixup` does not: that each sentence has a target, and that padding is finite.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from eal_kernels.method import GAMMA, RATIO

# query, key, source, target, source_mask, target_mask
Mixup = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor], Tensor]


def bmm_lerp(
    query: Tensor,
    key: Tensor,
    source: Tensor,
    target: Tensor,
    source_mask: Tensor,
    target_mask: Tensor,
) -> Tensor:
    aligned = _weights(query, key, target_mask).bmm(target.to(query.dtype))
    return source.lerp(aligned.to(source.dtype), _shares(source_mask, source.dtype))


def bmm_folded(
    query: Tensor,
    key: Tensor,
    source: Tensor,
    target: Tensor,
    source_mask: Tensor,
    target_mask: Tensor,
) -> Tensor:
    """Scale the small weights by gamma, which saves passes over the wide embeddings."""
    shares = _shares(source_mask, source.dtype)
    weights = _weights(query, key, target_mask) * shares.to(query.dtype)
    if query.dtype == source.dtype:
        return (source * (1 - shares)).baddbmm_(weights, target)
    return torch.addcmul(weights.bmm(target.to(query.dtype)), source, 1 - shares)


def sdpa(
    query: Tensor,
    key: Tensor,
    source: Tensor,
    target: Tensor,
    source_mask: Tensor,
    target_mask: Tensor,
) -> Tensor:
    """Attention with one wide head, in which the keys ask and the queries answer."""
    aligned = scaled_dot_product_attention(
        key.flatten(2).unsqueeze(1),
        query.flatten(2).unsqueeze(1),
        target.to(query.dtype).unsqueeze(1),
        attn_mask=target_mask[:, None, None],
        scale=_scale(query),
    ).squeeze(1)
    return source.lerp(aligned.to(source.dtype), _shares(source_mask, source.dtype))


BASELINES: dict[str, Mixup] = {"bmm+lerp": bmm_lerp, "bmm-folded": bmm_folded, "sdpa": sdpa}


def _scale(query: Tensor) -> float:
    return query.shape[3] ** -0.5 / query.shape[2]


def _weights(query: Tensor, key: Tensor, target_mask: Tensor) -> Tensor:
    logits = key.flatten(2).bmm(query.flatten(2).mT) * _scale(query)
    return logits.where(target_mask[:, None], -torch.inf).softmax(dim=2)


def _shares(source_mask: Tensor, dtype: torch.dtype) -> Tensor:
    """Return [B, M, 1]: gamma at the sampled rows, and 0 at the others."""
    draws = torch.rand(source_mask.shape, device=source_mask.device)
    return (((draws < RATIO) & source_mask) * GAMMA).to(dtype).unsqueeze(2)
