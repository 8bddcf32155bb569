"""Joins the loss to autograd: directly in eager mode, and as an opaque op for a compiler.

Both map states [R, P, E] to the total and to each token's unweighted terms. The total's gradients
are made along with it. A gradient that comes by the terms cannot be foreseen, so the backward pass
then runs the chunks again.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from eal_kernels import backends, checks
from eal_kernels.backends import chunks
from eal_kernels.backends.interface import LossOptions
from eal_kernels.logits import without_autocast


class Settings(NamedTuple):
    dtype: torch.dtype  # of the products
    smoothing: float
    kl: float
    softcap: float | None
    ignore_index: int
    backend: str


def weighted(terms: Tensor, weights: Tensor | None) -> Tensor:
    """Multiply the terms [R, K] by weights [R, 1], which are 0 at ignored tokens."""
    return terms if weights is None else terms * weights


def total_of(terms: Tensor, kl: float) -> Tensor:
    if terms.shape[1] == 1:
        return terms.sum()
    first, second, divergence = terms.sum(0).unbind()
    return first + second + kl * divergence


def _forward(
    states: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    labels: Tensor,
    weights: Tensor | None,
    needs: Sequence[bool],
    *settings: Any,
) -> tuple[Tensor, ...]:
    """Return the total, and then the `chunks.Results`."""
    dtype, smoothing, kl, softcap, ignore_index, name = settings
    backend = backends.choose(name, states.device, dtype, "loss")
    options = LossOptions(1 - smoothing, smoothing / len(weight), kl, softcap, ignore_index)
    with without_autocast(states.device):
        chunked = chunks.Chunks(backend, states, weight, bias, labels, dtype, options)
        results = chunked.run(weights, needs)
        return total_of(weighted(results.terms, weights), kl), *results


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    states, weight, bias, labels, weights, _needs, *settings = inputs
    _total, _terms, *scale_and_gradients = output
    ctx.settings = Settings(*settings)
    ctx.save_for_backward(states, weight, bias, labels, weights, *scale_and_gradients)
    ctx.set_materialize_grads(False)


def _gradients(
    ctx: Any,
    grad_total: Tensor | None,
    grad_terms: Tensor | None,
    forward: Callable[..., tuple[Tensor, ...]],
    in_place: bool,
) -> tuple[Tensor | None, ...]:
    checks.no_second_derivative("the fused loss")
    *inputs, labels, weights, scale, grad_states, grad_weight, grad_bias = ctx.saved_tensors
    gradients, needs = [grad_states, grad_weight, grad_bias], ctx.needs_input_grad[:3]
    if grad_terms is not None:
        factors = grad_terms.masked_fill(labels[:, None] == ctx.settings.ignore_index, 0.0)
        if grad_total is not None:
            share = grad_total if weights is None else grad_total * weights
            factors[:, :2] += share
            factors[:, 2:] += share * ctx.settings.kl
        settings = ctx.settings._replace(kl=1.0 if factors.shape[1] > 1 else 0.0)
        _, _, scale, *gradients = forward(*inputs, labels, factors, needs, *settings)
        factor = scale.reciprocal()
    elif grad_total is not None:
        factor = grad_total / scale
    else:
        needs = False, False, False
    finished = [
        _multiply(gradient, factor, tensor.dtype, in_place) if needed else None
        for gradient, tensor, needed in zip(gradients, inputs, needs, strict=True)
    ]
    return *finished, *[None] * (len(ctx.needs_input_grad) - 3)


def _multiply(gradient: Tensor, factor: Tensor, dtype: torch.dtype, in_place: bool) -> Tensor:
    if not in_place:
        return (gradient * factor).to(dtype)
    if gradient.dtype == dtype or gradient.is_cpu:  # where `out` would get an fp32 temporary
        return gradient.mul_(factor).to(dtype)
    return torch.mul(gradient, factor, out=torch.empty_like(gradient, dtype=dtype))


class EagerLoss(torch.autograd.Function):
    """Takes the arguments of `forward_op`, and returns the first two of its results."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, ...]:
        output = _forward(*inputs)
        _save(ctx, inputs, output)
        return output[:2]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        # The weight's gradient may be a gigabyte. If no other backward pass can follow, reuse it.
        retained = torch._C._autograd._get_current_graph_task_keep_graph()
        return _gradients(ctx, grads[0], grads[1], _forward, in_place=not retained)


torch.library.define(
    "eal_kernels::loss",
    "(Tensor states, Tensor weight, Tensor? bias, Tensor labels, Tensor? weights, bool[] needs, "
    "ScalarType dtype, float smoothing, float kl, float? softcap, int ignore_index, str backend) "
    "-> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)",
    tags=torch.Tag.pt2_compliant_tag,
)
forward_op = torch.ops.eal_kernels.loss.default
torch.library.impl("eal_kernels::loss", "default", _forward)


@torch.library.register_fake("eal_kernels::loss")
def _forward_shapes(states: Tensor, weight: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    _bias, _labels, _weights, needs, *_ = rest
    results = chunks.allocate(states, weight, needs)
    return torch.empty_like(results.scale), *results


def _set_up(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    _save(ctx, inputs, output)
    ctx.mark_non_differentiable(*output[2:])


def _differentiate(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
    return _gradients(ctx, grads[0], grads[1], forward_op, in_place=False)


torch.library.register_autograd("eal_kernels::loss", _differentiate, setup_context=_set_up)
