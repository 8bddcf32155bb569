"""The mixup in plain torch."""

import torch
from torch import Tensor

from eal_kernels import logits
from eal_kernels.backends.interface import Gradients, Options, Saved
from eal_kernels.backends.torch_backend.rows import select_rows
from eal_kernels.logits import widen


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
    ratio, gamma, scale, pooling = options
    target_mask = _or_all(target_mask, target)
    sampled = _or_all(source_mask, source) & target_mask.any(dim=1, keepdim=True)
    if draws is not None:
        sampled &= draws < ratio
    saved.rows[:, 1:] = sampled
    rows = select_rows(sampled, target_mask)

    with logits.without_autocast(query.device):
        pooled, winners = logits.pooled_logits(
            rows.dots, widen(query), widen(rows.take(key)), scale, pooling
        )
        weights = logits.masked_softmax(pooled, rows.real_pairs)
        mixed = widen(rows.take(source)).lerp_(rows.sum_targets(weights, widen(target)), gamma)
    rows.room(saved.weights).copy_(weights)
    if winners is not None:
        rows.room(saved.winners).copy_(winners)
    return rows.merge(mixed, source)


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
    _, gamma, scale, pooling = options
    needs_query, needs_key, needs_source, needs_target = needs
    grad_query = grad_key = grad_source = grad_target = None
    rows = select_rows(saved.rows[:, 1:].bool(), _or_all(target_mask, target))
    weights = rows.room(saved.weights)
    winners = None if pooling == "mean" else rows.room(saved.winners)

    # Temporaries are dropped as early as they can be, to keep the peak of memory low.
    with logits.without_autocast(query.device):
        grads = widen(rows.take(grad))
        if needs_query or needs_key:
            grad_weights = rows.dots(grads, widen(target)).where(rows.real_pairs, 0.0)
            centred = grad_weights - (grad_weights * weights).sum(dim=-1, keepdim=True)
            grad_logits = weights * centred * gamma
        if needs_target:
            grad_target = rows.sum_rows(weights * gamma, grads).to(target.dtype)
        if needs_source:
            grad_source = rows.merge(grads.mul_(1 - gamma), grad)
        del grads
        if needs_key:
            grad_key = logits.unpool(rows.sum_targets, grad_logits, winners, scale, widen(query))
            grad_key = rows.spread(grad_key.to(key.dtype))
        if needs_query:
            keys = widen(rows.take(key))
            grad_query = logits.unpool(rows.sum_rows, grad_logits, winners, scale, keys)
            grad_query = grad_query.to(query.dtype)
    return Gradients(grad_query, grad_key, grad_source, grad_target)


def _or_all(mask: Tensor | None, embeddings: Tensor) -> Tensor:
    return embeddings.new_ones(embeddings.shape[:2], dtype=torch.bool) if mask is None else mask
