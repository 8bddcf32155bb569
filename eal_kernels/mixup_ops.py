"""Joins the mixup to autograd: directly in eager mode, and as opaque ops for a compiler.

On a GPU the dispatcher's trip through Python takes about as long as a kernel, so eager calls skip
it. A compiler needs it: the ops hide the choice of a backend, its launches and the CPU's gathering
of a varying number of rows, and their outputs' shapes do not depend on the sample.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from eal_kernels import backends, checks
from eal_kernels.backends import empty
from eal_kernels.backends.interface import Mixup, Options, Saved, allocate_saved

Settings = tuple[float, float, float | None, str, str]  # ratio, gamma, scale, pooling, backend


def _resolve(
    query: Tensor, key: Tensor, target: Tensor, settings: Settings
) -> tuple[Mixup, Options]:
    ratio, gamma, scale, pooling, name = settings
    backend: Mixup = backends.choose(name, query.device, query.dtype)
    if key.numel() == 0 or target.numel() == 0:
        backend = empty
    if scale is None:
        scale = query.shape[3] ** -0.5
    return backend, Options(ratio, gamma, scale, pooling)


class EagerMixup(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        query: Tensor,
        key: Tensor,
        source: Tensor,
        target: Tensor,
        draws: Tensor | None,
        source_mask: Tensor | None,
        target_mask: Tensor | None,
        settings: Settings,
    ) -> Tensor:
        ctx.plan = backend, options = _resolve(query, key, target, settings)
        saved = allocate_saved(query, key, options.pooling)
        mixed = backend.forward(
            query, key, source, target, draws, source_mask, target_mask, options, saved
        )
        ctx.save_for_backward(query, key, target, target_mask, *saved)
        return mixed

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        checks.no_second_derivative("align_mixup")
        backend, options = ctx.plan
        query, key, target, target_mask, *saved = ctx.saved_tensors
        gradients = backend.backward(
            grad, query, key, target, target_mask, options, Saved(*saved), ctx.needs_input_grad[:4]
        )
        return *gradients, None, None, None, None


_SETTINGS = "float ratio, float gamma, float? scale, str pooling, str backend"
torch.library.define(
    "eal_kernels::align_mixup",
    "(Tensor query, Tensor key, Tensor source, Tensor target, Tensor? draws, Tensor? source_mask, "
    f"Tensor? target_mask, {_SETTINGS}) -> (Tensor, Tensor, Tensor, Tensor)",
    tags=torch.Tag.pt2_compliant_tag,
)
torch.library.define(
    "eal_kernels::align_mixup_backward",
    "(Tensor grad, Tensor query, Tensor key, Tensor target, Tensor? target_mask, Tensor[] saved, "
    f"bool[] needs, {_SETTINGS}) -> Tensor[]",
    tags=torch.Tag.pt2_compliant_tag,
)
forward_op = torch.ops.eal_kernels.align_mixup.default
backward_op = torch.ops.eal_kernels.align_mixup_backward.default


@torch.library.impl("eal_kernels::align_mixup", "default")
def _forward(
    query: Tensor,
    key: Tensor,
    source: Tensor,
    target: Tensor,
    draws: Tensor | None,
    source_mask: Tensor | None,
    target_mask: Tensor | None,
    *settings: *Settings,
) -> tuple[Tensor, ...]:
    backend, options = _resolve(query, key, target, settings)
    saved = allocate_saved(query, key, options.pooling)
    draws = None if draws is None else draws.contiguous()
    mixed = backend.forward(
        query, key, source, target, draws, source_mask, target_mask, options, saved
    )
    return mixed, *saved


@torch.library.impl("eal_kernels::align_mixup_backward", "default")
def _backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    target: Tensor,
    target_mask: Tensor | None,
    saved: Sequence[Tensor],
    needs: Sequence[bool],
    *settings: *Settings,
) -> list[Tensor]:
    """Return only the gradients asked for, since an op's list cannot hold None."""
    backend, options = _resolve(query, key, target, settings)
    gradients = backend.backward(
        grad, query, key, target, target_mask, options, Saved(*saved), tuple(needs)
    )
    return [gradient for gradient in gradients if gradient is not None]


@torch.library.register_fake("eal_kernels::align_mixup")
def _forward_shapes(query: Tensor, key: Tensor, source: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    *_, pooling, _backend = rest
    return source.new_empty(source.shape), *allocate_saved(query, key, pooling)


@torch.library.register_fake("eal_kernels::align_mixup_backward")
def _backward_shapes(
    grad: Tensor, query: Tensor, key: Tensor, target: Tensor, *rest: Any
) -> list[Tensor]:
    _target_mask, _saved, needs, *_ = rest
    inputs = zip((query, key, grad, target), needs, strict=True)
    return [tensor.new_empty(tensor.shape) for tensor, needed in inputs if needed]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    query, key, _source, target, _draws, _source_mask, target_mask, *ctx.settings = inputs
    _mixed, *saved = output
    ctx.save_for_backward(query, key, target, target_mask, *saved)
    ctx.mark_non_differentiable(*saved)


def _differentiate(ctx: Any, grad: Tensor, *_saved_grads: Tensor) -> tuple[Tensor | None, ...]:
    checks.no_second_derivative("align_mixup")
    query, key, target, target_mask, *saved = ctx.saved_tensors
    needs = ctx.needs_input_grad
    gradients = iter(
        backward_op(grad, query, key, target, target_mask, saved, needs[:4], *ctx.settings)
    )
    return tuple(next(gradients) if needed else None for needed in (*needs[:4], *[False] * 8))


torch.library.register_autograd("eal_kernels::align_mixup", _differentiate, setup_context=_save)
