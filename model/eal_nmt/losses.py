"""Losses summed over the real labels: torch's own forms on a GPU, leaner ones on the CPU."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from eal_nmt.data.subwords import PAD
from eal_nmt.primitives import eager_on_cpu


def summed_cross_entropy(
    states: Tensor, weight: Tensor, labels: Tensor, smoothing: float
) -> Tensor:
    """Project `states` [B, N, E] by `weight` [V, E], and sum the loss of the real `labels`."""
    states, labels = states.flatten(0, 1), labels.flatten()
    if eager_on_cpu(states):
        return _CpuCrossEntropy.apply(states, weight, labels, smoothing)
    return _cross_entropy(functional.linear(states, weight).float(), labels, smoothing)


def paired_losses(
    first: Tensor, second: Tensor, weight: Tensor, labels: Tensor, smoothing: float
) -> Tensor:
    """Return [3]: two passes' cross-entropies, and the mean of the two KL terms between them."""
    first, second, labels = first.flatten(0, 1), second.flatten(0, 1), labels.flatten()
    if eager_on_cpu(first):
        return _CpuPairedLosses.apply(first, second, weight, labels, smoothing)
    logits = [functional.linear(states, weight).float() for states in (first, second)]
    # KL(p, q) + KL(q, p) = sum((p - q) * (log p - log q)), in which the normalisers cancel.
    both = ((logits[0].softmax(1) - logits[1].softmax(1)) * (logits[0] - logits[1])).sum(1)
    entropies = [_cross_entropy(side, labels, smoothing) for side in logits]
    return torch.stack([*entropies, (both * (labels != PAD)).sum() / 2])


def link_loss(query: Tensor, key: Tensor, source_mask: Tensor, links: Tensor) -> Tensor:
    """Sum the cross-entropy of one head's attention against each label's evenly shared links.

    The shapes are query [B, N, Dh], key [B, M, Dh], source_mask [B, M] and links [B, N, M].
    """
    logits = (query @ key.mT).float() * key.shape[2] ** -0.5
    log_weights = logits.masked_fill(~source_mask[:, None], -torch.inf).log_softmax(2)
    return -(torch.where(links, log_weights, 0.0).sum(2) / links.sum(2).clamp(min=1)).sum()


def _cross_entropy(logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
    return functional.cross_entropy(
        logits, labels, ignore_index=PAD, reduction="sum", label_smoothing=smoothing
    )


def _cast(*tensors: Tensor) -> list[Tensor]:
    on = torch.is_autocast_enabled("cpu")
    dtype = torch.get_autocast_dtype("cpu") if on else tensors[-1].dtype
    return [tensor.to(dtype) for tensor in tensors]


def _at(labels: Tensor) -> tuple[Tensor, Tensor]:
    # Not `gather` and `scatter`, which in half precision copy the whole tensor to fp32.
    return torch.arange(len(labels))[:, None], labels[:, None]


def _normalise(
    logits: Tensor, states: Tensor, mean_weight: Tensor, labels: Tensor, smoothing: float
) -> tuple[Tensor, Tensor]:
    """Turn `logits` into chances in place. Return the loss, and the labels' chances in fp32."""
    # Smoothing needs only the mean logit, and so only the mean embedding.
    with torch.autocast("cpu", enabled=False):
        mean_logits = states.float() @ mean_weight[:, None]
    right, largest = logits[_at(labels)].float(), logits.amax(1, True).float()
    torch.softmax(logits, 1, out=logits)
    # The largest chance cannot underflow, so it gives the normaliser with no second exp.
    normaliser = largest - logits.amax(1, True).float().log()
    losses = (normaliser - right.lerp(mean_logits, smoothing)) * (labels[:, None] != PAD)
    return losses.sum(), (right - normaliser).exp()


def _project_back(
    gradient: Tensor, smoothing: float, states: Tensor, weight: Tensor, mean_weight: Tensor,
    real: Tensor,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """The logits' gradient is `gradient - smoothing / V`. The constant is cheaper kept apart."""
    states = states * real
    spread = states.sum(0, dtype=torch.float32) * (smoothing / len(weight))
    return (gradient @ weight - smoothing * mean_weight) * real, gradient.T @ states - spread


class _CpuCrossEntropy(torch.autograd.Function):
    """Turns the logits into their own gradient in place, with no copy of them in fp32."""

    @staticmethod
    def forward(
        ctx: Any, states: Tensor, weight: Tensor, labels: Tensor, smoothing: float
    ) -> Tensor:
        states, weight = _cast(states, weight)
        gradient, mean_weight = states @ weight.T, weight.mean(0, dtype=torch.float32)
        loss, right = _normalise(gradient, states, mean_weight, labels, smoothing)
        gradient[_at(labels)] = (right - (1 - smoothing)).to(weight.dtype)
        ctx.smoothing = smoothing
        ctx.save_for_backward(gradient, states, weight, mean_weight, labels[:, None] != PAD)
        return loss

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        gradient, *rest = ctx.saved_tensors
        to_states, to_weight = _project_back(gradient, ctx.smoothing, *rest)
        return to_states * grad, to_weight * grad, None, None


class _CpuPairedLosses(torch.autograd.Function):
    """Adds the KL term with no more matrix products than the two cross-entropies need."""

    @staticmethod
    def forward(
        ctx: Any, first: Tensor, second: Tensor, weight: Tensor, labels: Tensor, smoothing: float
    ) -> Tensor:
        *states, weight = _cast(first, second, weight)
        mean_weight = weight.mean(0, dtype=torch.float32)
        chances = [side @ weight.T for side in states]
        gap = chances[0] - chances[1]
        losses, rights, means = [], [], []
        for side, own in zip(states, chances, strict=True):
            loss, right = _normalise(own, side, mean_weight, labels, smoothing)
            losses.append(loss)
            rights.append(right)
            means.append((own * gap).sum(1, keepdim=True).float())
        ctx.smoothing = smoothing
        ctx.save_for_backward(weight, mean_weight, labels, gap, *states, *chances, *rights, *means)
        return torch.stack([*losses, ((means[0] - means[1])[:, 0] * (labels != PAD)).sum() / 2])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        weight, mean_weight, labels, gap, *pairs = ctx.saved_tensors
        states, chances, rights, means = (pairs[n : n + 2] for n in range(0, 8, 2))
        # fp16's loss scale may not fit in fp16. A power of two is set aside with no rounding.
        scale = 2.0 ** math.frexp(grad.abs().max().item())[1]
        *shares, kl = (share / scale for share in grad.tolist())
        results = []
        for own, sign in enumerate((1, -1)):
            # The two KL terms' gradient is p * (1 + gap - mean gap under p) - q.
            slope, share = sign * kl / 2, shares[own]
            base = share + kl / 2 - slope * means[own]
            gradient = torch.add(base.to(gap.dtype), gap, alpha=slope).mul_(chances[own])
            gradient.sub_(chances[1 - own], alpha=kl / 2)
            # At the label the terms nearly cancel, which half precision would not survive.
            at_label = (base + slope * gap[_at(labels)].float()) * rights[own]
            at_label -= kl / 2 * rights[1 - own] + share * (1 - ctx.smoothing)
            gradient[_at(labels)] = at_label.to(gap.dtype)
            rest = states[own], weight, mean_weight, labels[:, None] != PAD
            results.append(_project_back(gradient, share * ctx.smoothing, *rest))
        (first, to_weight), (second, more) = results
        return first * scale, second * scale, (to_weight + more) * scale, None, None
