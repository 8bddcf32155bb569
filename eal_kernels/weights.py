"""The alignment weights themselves, for links, plots and losses of one's own."""

from typing import Any

import torch
from torch import Tensor

from eal_kernels import checks, logits, method


def alignment_weights(
    query: Tensor,
    key: Tensor,
    *,
    target_mask: Tensor | None = None,
    scale: float | None = None,
    pooling: str = method.POOLING,
) -> Tensor:
    """Return the weights A with which `align_mixup` would mix each source position.

    This is plain torch on every device, and differentiable to any order. Sums are in float32, also
    under autocast, and no tensor of shape [B, H, M, N] is made.

    Args:
        query: [B, N, H, Dh] cross-attention queries, unscaled, with their bias.
        key: [B, M, H, Dh] cross-attention keys, with their bias, in `query`'s dtype.
        target_mask: [B, N] bool or integer, true at real tokens.
        scale: The factor on the logits. The default, Dh ** -0.5, suits any captured query.
        pooling: "mean", "max" or "min" over the heads. Of equal heads, the first wins.

    Returns:
        [B, M, N] in float32 (float64 for float64 input). A row sums to 1 over the real targets and
        is 0 at padding. The rows of a sentence with no real target are all 0.

    Raises:
        TypeError: An argument has the wrong type or dtype.
        ValueError: An argument has the wrong shape, device or value.
    """
    batch, _, targets = checks.attention(query, key)
    target_mask = checks.mask("target_mask", target_mask, batch, targets, query.device)
    scale = checks.scale(scale, query)
    checks.choice("pooling", pooling, method.POOLINGS)
    if scale is None:
        scale = query.shape[3] ** -0.5

    with logits.without_autocast(query.device):
        query = logits.widen(logits.without_padding(query, target_mask))
        key = logits.widen(key)
        if pooling == "mean":
            pooled, _ = logits.pooled_logits(logits.batched_dots, query, key, scale, pooling)
        else:
            # Dynamo refuses a Function that is given one tensor twice, as self-attention might.
            pooled = _ExtremeLogits.apply(query, key.view_as(key), scale, pooling)
        return logits.masked_softmax(pooled, None if target_mask is None else target_mask[:, None])


class _ExtremeLogits(torch.autograd.Function):
    """Saves the winning heads. Left to itself, autograd would save every head's logits."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, scale: float, pooling: str) -> Tensor:
        pooled, winners = logits.pooled_logits(logits.batched_dots, query, key, scale, pooling)
        ctx.save_for_backward(query, key, winners)
        ctx.scale = scale
        return pooled

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        query, key, winners = ctx.saved_tensors
        grad_query = grad_key = None
        with logits.without_autocast(grad.device):
            if ctx.needs_input_grad[0]:
                grad_query = logits.unpool(torch.bmm, grad.mT, winners.mT, ctx.scale, key)
            if ctx.needs_input_grad[1]:
                grad_key = logits.unpool(torch.bmm, grad, winners, ctx.scale, query)
        return grad_query, grad_key, None, None
