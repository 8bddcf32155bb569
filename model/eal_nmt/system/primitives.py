"""Projections, attention and dropout: torch's on a GPU, and faster versions on the CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_LANES = 16
_ONEDNN = torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()


def eager_on_cpu(tensor: Tensor) -> bool:
    return tensor.device.type == "cpu" and not torch.compiler.is_compiling()


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if (
        _ONEDNN
        and eager_on_cpu(inputs)
        and not torch.is_autocast_enabled("cpu")
        and inputs.dtype == torch.float32
    ):
        # In fp32 torch calls MKL, which leaves AVX-512 unused on AMD's processors.
        product = _OneDnnLinear.apply if torch.is_grad_enabled() else _onednn_linear
        return product(inputs, weight, bias)
    return functional.linear(inputs, weight, bias)


def _onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return _onednn_linear(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        inputs, weight = ctx.saved_tensors
        rows = grad.flatten(0, -2)
        # The weight's gradient stays with MKL, since oneDNN would first copy a transpose.
        grad_weight = rows.T @ inputs.flatten(0, -2)
        grad_bias = rows.sum(0) if ctx.needs_input_grad[2] else None
        return _onednn_linear(grad, weight.T, None), grad_weight, grad_bias


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def attend(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, causal: bool = False
) -> Tensor:
    """Map query [B, H, N, Dh], and key and value [B, H, M, Dh], to the context [B, N, H * Dh]."""
    if query.device.type != "cpu":
        context = functional.scaled_dot_product_attention(query, key, value, mask, is_causal=causal)
        return context.transpose(1, 2).flatten(2)
    # The CPU's fused kernel suits long sequences. On sentences it is half of a small update.
    queries, keys, scale = query.shape[2], key.shape[2], key.shape[3] ** -0.5
    if mask is None and queries == 1 and not causal:
        # A step of the search: thousands of one-row matrix products cost more than two sums.
        key, value = key.permute(2, 0, 1, 3), value.permute(2, 0, 1, 3)  # as the cache holds them
        weights = (key * (query[:, :, 0] * scale)).sum(3, keepdim=True).softmax(0)
        return (value * weights).sum(0).flatten(1)[:, None]
    if mask is None:
        mask = torch.ones(queries, keys, dtype=torch.bool).tril(0 if causal else keys)
    logits = torch.add(torch.where(mask, 0.0, -torch.inf), query @ key.mT, alpha=scale)
    if not torch.compiler.is_compiling() and keys < _LANES:
        # Softmax falls back to scalar code on rows that are shorter than one vector.
        logits = functional.pad(logits, (0, _LANES - keys), value=-torch.inf)
        weights = logits.softmax(3)[..., :keys]
    else:
        weights = logits.softmax(3)
    return (weights.to(value.dtype) @ value).transpose(1, 2).flatten(2)


def add_dropped(residual: Tensor | None, branch: Tensor, rate: float) -> Tensor:
    """Return `residual + dropout(branch)`."""
    if rate > 0 and eager_on_cpu(branch):
        # A byte for each element costs a small part of `bernoulli_`. Torch's seed still decides.
        stream = np.random.SFC64(int(torch.randint(2**62, ())))
        bits = stream.random_raw(-(-branch.numel() // 8)).view(np.uint8)[: branch.numel()]
        threshold = min(max(1, round(rate * 256)), 255)
        keep = torch.from_numpy((bits >= threshold).view(np.uint8)).view(branch.shape)
        masked, scale = branch * keep.to(branch.dtype), 256 / (256 - threshold)
        return masked * scale if residual is None else torch.add(residual, masked, alpha=scale)
    dropped = functional.dropout(branch, rate) if rate > 0 else branch
    return dropped if residual is None else residual + dropped
