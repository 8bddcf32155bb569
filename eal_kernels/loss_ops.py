"""Joins the loss to autograd. Its chunks run inside ops that are opaque to a compiler."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from eal_kernels import backends, checks
from eal_kernels.backends import chunks
from eal_kernels.backends.interface import LossOptions
from eal_kernels.logits import without_autocast

Settings = tuple[torch.dtype, float, float, int, str]  # dtype, smoothing, kl, ignore_index, backend


class FusedLoss(torch.autograd.Function):
    """Maps states [R, P, E] to the total, and to each pass's cross-entropy and the divergence."""

    @staticmethod
    def forward(
        ctx: Any,
        states: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        labels: Tensor,
        needs: list[bool],
        settings: Settings,
    ) -> tuple[Tensor, Tensor]:
        needs_states, needs_weight, needs_bias = needs
        ctx.late, ctx.settings = needs_weight and chunks.is_late(weight), settings
        ctx.needs = [needs_states, needs_weight and not ctx.late, needs_bias]
        ctx.dtypes = [states.dtype, weight.dtype, weight.dtype if bias is None else bias.dtype]
        inputs = states, weight, bias, labels
        summary, scale, *gradients = forward_op(*inputs, ctx.needs, *settings)
        for_later = (*inputs, summary) if ctx.late else ()
        ctx.save_for_backward(scale, *gradients, *for_later)

        _, _, mean_gaps, entropies = summary.sum(0).unbind(1)
        divergence = mean_gaps.sum() / 2
        terms = torch.cat([entropies, divergence[None]])
        ctx.mark_non_differentiable(terms)
        _, _, kl, _, _ = settings
        return entropies.sum() + kl * divergence, terms

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        checks.no_second_derivative("the fused loss")
        scale, grad_states, grad_weight, grad_bias, *for_later = ctx.saved_tensors
        # The weight's gradient may be a gigabyte. If no other backward pass can follow, reuse it.
        last = not torch.compiler.is_compiling() and not _graph_is_retained()
        multiply, factor = Tensor.mul_ if last else Tensor.mul, grad / scale
        stored = zip((grad_states, grad_weight, grad_bias), ctx.needs, ctx.dtypes, strict=True)
        gradients = [
            multiply(gradient, factor).to(dtype) if needed else None
            for gradient, needed, dtype in stored
        ]
        if ctx.late:
            gradients[1] = late_op(*for_later, grad, *ctx.settings)
        return *gradients, None, None, None


_graph_is_retained = torch._C._autograd._get_current_graph_task_keep_graph

_INPUTS = "Tensor states, Tensor weight, Tensor? bias, Tensor labels"
_SETTINGS = "ScalarType dtype, float smoothing, float kl, int ignore_index, str backend"
torch.library.define(
    "eal_kernels::loss",
    f"({_INPUTS}, bool[] needs, {_SETTINGS}) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    tags=torch.Tag.pt2_compliant_tag,
)
torch.library.define(
    "eal_kernels::loss_weight_gradient",
    f"({_INPUTS}, Tensor summary, Tensor grad, {_SETTINGS}) -> Tensor",
    tags=torch.Tag.pt2_compliant_tag,
)
forward_op = torch.ops.eal_kernels.loss.default
late_op = torch.ops.eal_kernels.loss_weight_gradient.default


def _chunks(
    states: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor, settings: Settings
) -> chunks.Chunks:
    dtype, smoothing, kl, ignore_index, name = settings
    backend = backends.choose(name, states.device, dtype)
    options = LossOptions(1 - smoothing, smoothing / len(weight), kl)
    return chunks.Chunks(backend, states, weight, bias, labels, dtype, options, ignore_index)


def _forward(
    states: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    labels: Tensor,
    needs: Sequence[bool],
    *settings: *Settings,
) -> tuple[Tensor, ...]:
    with without_autocast(states.device):
        return tuple(_chunks(states, weight, bias, labels, settings).forward(needs))


def _late(
    states: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    labels: Tensor,
    summary: Tensor,
    grad: Tensor,
    *settings: *Settings,
) -> Tensor:
    with without_autocast(states.device):
        chunked = _chunks(states, weight, bias, labels, settings)
        return chunked.late_gradient(summary.contiguous(), grad)


torch.library.impl("eal_kernels::loss", "default", _forward)
torch.library.impl("eal_kernels::loss_weight_gradient", "default", _late)


@torch.library.register_fake("eal_kernels::loss")
def _forward_shapes(states: Tensor, weight: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    _bias, _labels, needs, *_ = rest
    return tuple(chunks.allocate(states, weight, needs))


@torch.library.register_fake("eal_kernels::loss_weight_gradient")
def _late_shape(states: Tensor, weight: Tensor, *rest: Any) -> Tensor:
    return weight.new_empty(weight.shape)
