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
    token_weights: Tensor | None = None,
    softcap: float | None = None,
    label_smoothing: float = 0.0,
    ignore_index: int = -100,
    reduction: str = "sum",
) -> Tensor:
    """Sum the cross-entropy of states [..., E] projected by weight [V, E], over the real labels."""
    real = labels != ignore_index
    log_p = _log_probabilities(states, weight, bias, softcap)
    losses = _weighted(_cross_entropy(log_p, labels, real, label_smoothing), real, token_weights)
    return losses if reduction == "none" else losses.sum()


def two_pass_loss(
    first: Tensor,
    second: Tensor,
    weight: Tensor,
    labels: Tensor,
    *,
    kl: float = method.KL,
    bias: Tensor | None = None,
    token_weights: Tensor | None = None,
    softcap: float | None = None,
    label_smoothing: float = 0.0,
    ignore_index: int = -100,
) -> TwoPassLoss:
    """Add two passes' cross-entropies and `kl` times (KL(p ‖ q) + KL(q ‖ p)) / 2."""
    real = labels != ignore_index
    log_p, log_q = (_log_probabilities(side, weight, bias, softcap) for side in (first, second))
    terms = (
        _cross_entropy(log_p, labels, real, label_smoothing),
        _cross_entropy(log_q, labels, real, label_smoothing),
        symmetric_kl(log_p, log_q),
    )
    one, two, divergence = (_weighted(term, real, token_weights).sum() for term in terms)
    return TwoPassLoss(one + two + kl * divergence, one, two, divergence)


def symmetric_kl(log_p: Tensor, log_q: Tensor) -> Tensor:
    """Map two [..., V] of log-probabilities to the [...] of (KL(p ‖ q) + KL(q ‖ p)) / 2."""
    return (_kl_divergence(log_p, log_q) + _kl_divergence(log_q, log_p)) / 2


def _log_probabilities(
    states: Tensor, weight: Tensor, bias: Tensor | None, softcap: float | None
) -> Tensor:
    logits = functional.linear(
        states, weight.to(states.dtype), None if bias is None else bias.to(states.dtype)
    )
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    if softcap is not None:
        logits = softcap * torch.tanh(logits / softcap)
    return logits.log_softmax(dim=-1)


def _cross_entropy(log_p: Tensor, labels: Tensor, real: Tensor, smoothing: float) -> Tensor:
    losses = -log_p.gather(-1, labels.long().where(real, 0).unsqueeze(-1)).squeeze(-1)
    if smoothing:
        losses = (1 - smoothing) * losses - smoothing * log_p.mean(dim=-1)
    return losses


def _kl_divergence(log_p: Tensor, log_q: Tensor) -> Tensor:
    p = log_p.exp()
    return (p * (log_p - log_q).where(p != 0, 0.0)).sum(dim=-1)  # 0 log 0 is 0


def _weighted(losses: Tensor, real: Tensor, token_weights: Tensor | None) -> Tensor:
    if token_weights is not None:
        losses = losses * token_weights.to(losses.dtype).where(real, 0.0)
    return losses.where(real, 0.0)
