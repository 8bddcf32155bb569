"""The public function: checks, the random draw, and the way into autograd."""

import torch
from torch import Tensor

from eal_kernels import checks, method, mixup_ops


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
    backend: str = "auto",
) -> Tensor:
    """Mix each of a random sample of source embeddings with the target embeddings aligned to it.

    With x for `source_emb` and y for `target_emb`, a sampled position m becomes::

        S[m, n] = pool over heads h of scale * key[m, h] . query[n, h]
        A[m]    = softmax of S[m] over the real target positions
        x'[m]   = (1 - gamma) * x[m] + gamma * sum over n of A[m, n] * y[n]

    Other positions, and all of a sentence with no real target, come back bit for bit. Gradients
    flow to all four tensors; detach `query` and `key` to hold A fixed and pay for neither's.
    Tensors may have any strides, and B, M, N and E may be 0.

    Args:
        query: [B, N, H, Dh] cross-attention queries, unscaled, with their bias. float32, float16
            or bfloat16; float64 on the torch backend only.
        key: [B, M, H, Dh] cross-attention keys, with their bias, in `query`'s dtype.
        source_emb: [B, M, E] source token embeddings, in `query`'s dtype, or in float32 with
            half-precision queries, as under autocast. E need not equal H * Dh.
        target_emb: [B, N, E] embeddings of the token that each target position predicts (the
            labels, not the shifted decoder input), in `source_emb`'s dtype.
        source_mask: [B, M] bool or integer, true where a position may be mixed.
        target_mask: [B, N] bool or integer, true at real tokens, like Hugging Face's
            `attention_mask`. What lies at the other positions, even NaN, reaches no result.
        ratio: Each position's probability of being mixed. At 1.0 none is drawn: `source_mask` is
            the selection.
        gamma: The aligned target's share of a mixed position, from 0 to 1.
        scale: The factor on the logits. The default, Dh ** -0.5, suits any captured query.
        pooling: "mean", "max" or "min" over the heads. Of equal heads, the first wins.
        generator: The source of the draw, for eager code without activation checkpointing. The
            default is the device's own, which behaves as it does for dropout.
        backend: "triton", "cuda" or "torch". "auto" takes the best one that can run.

    Returns:
        A new contiguous [B, M, E] tensor in `source_emb`'s dtype.

    Raises:
        TypeError: An argument has the wrong type or dtype.
        ValueError: An argument has the wrong shape, device or value.
        RuntimeError: The named backend cannot run. The backward pass raises it under
            `create_graph=True`, since there is no second derivative.
    """
    batch, sources, targets = checks.attention(query, key)
    device = query.device
    checks.embeddings(source_emb, target_emb, query, batch, sources, targets)
    source_mask = checks.mask("source_mask", source_mask, batch, sources, device)
    target_mask = checks.mask("target_mask", target_mask, batch, targets, device)
    ratio = checks.fraction("ratio", ratio)
    gamma = checks.fraction("gamma", gamma)
    scale = checks.scale(scale, query)
    checks.choice("pooling", pooling, method.POOLINGS)
    checks.choice("backend", backend, method.BACKENDS)
    checks.generator(generator, device)

    draws = None if ratio == 1.0 else _draw(batch, sources, device, generator)
    tensors = query, key, source_emb, target_emb, draws, source_mask, target_mask
    if torch.compiler.is_compiling():
        return mixup_ops.forward_op(*tensors, ratio, gamma, scale, pooling, backend)[0]
    return mixup_ops.EagerMixup.apply(*tensors, (ratio, gamma, scale, pooling, backend))


def _draw(
    batch: int, sources: int, device: torch.device, generator: torch.Generator | None
) -> Tensor:
    if generator is None:
        # Even `generator=None` picks an overload that the compiler cannot give symbolic sizes.
        return torch.rand(batch, sources, dtype=torch.float32, device=device)
    return torch.rand(batch, sources, dtype=torch.float32, device=device, generator=generator)
