"""Each op's equations in eager PyTorch: the oracle of every test, never optimised."""

import torch
from torch import Tensor
from torch.nn import functional

from eal_kernels import method
from eal_kernels.loss import TwoPassLoss


def alignment_weights(
    query: Tensor,
    key: Tensor,
    *,
    target_mask: Tensor | None = None,
    scale: float | None = None,
    pooling: str = method.POOLING,
) -> Tensor:
    """Map query [B, N, H, Dh] and key [B, M, H, Dh] to the weights [B, M, N] of equation 7."""
    if scale is None:
        scale = query.shape[-1] ** -0.5
    logits = torch.einsum("bnhd,bmhd->bhnm", query, key) * scale  # equation 6
    transposed = logits.transpose(2, 3)
    if pooling == "mean":
        pooled = transposed.mean(dim=1)
    elif pooling == "max":
        pooled = transposed.max(dim=1).values
    elif pooling == "min":
        pooled = transposed.min(dim=1).values
    else:
        raise ValueError(f"pooling must be 'mean', 'max' or 'min', not {pooling!r}")
    if target_mask is None:
        return pooled.softmax(dim=-1)
    padding = ~target_mask.bool()[:, None, :]
    # The softmax of a sentence with no target is NaN; the second fill makes it 0.
    return pooled.masked_fill(padding, -torch.inf).softmax(dim=-1).masked_fill(padding, 0.0)


def align_mixup(
    query: Tensor,
    key: Tensor,
    source_emb: Tensor,
    target_emb: Tensor,
    *,
    source_mask: Tensor | None = None,
    target_mask: Tensor | None = None,
    ratio: float = method.RATIO,
    gamma: float = method.GAMMA,
    scale: float | None = None,
    pooling: str = method.POOLING,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Mix target_emb [B, N, E] into a sample of the rows of source_emb [B, M, E]: equation 8."""
    weights = alignment_weights(query, key, target_mask=target_mask, scale=scale, pooling=pooling)
    aligned = (weights @ target_emb.to(weights.dtype)).to(source_emb.dtype)
    mixed = (1 - gamma) * source_emb + gamma * aligned

    device = source_emb.device
    draws = torch.rand(key.shape[:2], generator=generator, dtype=torch.float32, device=device)
    sampled = draws < ratio
    if source_mask is not None:
        sampled = sampled & source_mask.bool()
    if target_mask is None:
        target_mask = torch.ones(query.shape[:2], dtype=torch.bool, device=device)
    sampled = sampled & target_mask.bool().any(dim=1, keepdim=True)
    return torch.where(sampled[:, :, None], mixed, source_emb)


def linear_cross_entropy(
    states: Tensor,
    weight: Tensor,
    labels: Tensor,
    *,
    bias: Tensor | None = None,
    label_smoothing: float = 0.0,
    ignore_index: int = -100,
) -> Tensor:
    """Sum the cross-entropy of states [..., E] projected by weight [V, E], over the real labels."""
    log_p = _log_probabilities(states, weight, bias)
    return _cross_entropy(log_p, labels, label_smoothing, ignore_index)


def two_pass_loss(
    first: Tensor,
    second: Tensor,
    weight: Tensor,
    labels: Tensor,
    *,
    kl: float = method.KL,
    bias: Tensor | None = None,
    label_smoothing: float = 0.0,
    ignore_index: int = -100,
) -> TwoPassLoss:
    """Add two passes' cross-entropies and `kl` times (KL(p ‖ q) + KL(q ‖ p)) / 2."""
    log_p, log_q = (_log_probabilities(states, weight, bias) for states in (first, second))
    from_p = (log_p.exp() * (log_p - log_q)).sum(dim=-1)
    from_q = (log_q.exp() * (log_q - log_p)).sum(dim=-1)
    divergence = torch.where(labels != ignore_index, (from_p + from_q) / 2, 0.0).sum()
    one, two = (
        _cross_entropy(log, labels, label_smoothing, ignore_index) for log in (log_p, log_q)
    )
    return TwoPassLoss(one + two + kl * divergence, one, two, divergence)


def _log_probabilities(states: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    logits = functional.linear(
        states, weight.to(states.dtype), None if bias is None else bias.to(states.dtype)
    )
    return logits.to(torch.promote_types(logits.dtype, torch.float32)).log_softmax(dim=-1)


def _cross_entropy(log_p: Tensor, labels: Tensor, smoothing: float, ignore_index: int) -> Tensor:
    real = labels != ignore_index
    losses = -log_p.gather(-1, labels.long().where(real, 0).unsqueeze(-1)).squeeze(-1)
    if smoothing:
        losses = (1 - smoothing) * losses - smoothing * log_p.mean(dim=-1)
    return losses.where(real, 0.0).sum()
