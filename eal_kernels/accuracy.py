"""Measures a result against the reference, by one rule for the self-check and the tests."""

import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from eal_kernels import reference

GRADIENTS = ("grad_query", "grad_key", "grad_source", "grad_target")
LOSS_GRADIENTS = {
    1: ("grad_states", "grad_weight", "grad_bias"),
    2: ("grad_first", "grad_second", "grad_weight", "grad_bias"),
}
ALL = (True, True, True, True)


class Error(NamedTuple):
    """The largest absolute error of one result, and the most that it may be."""

    largest: float
    allowed: float

    @property
    def ok(self) -> bool:
        return self.largest <= self.allowed  # false for NaN


def results(
    op: Callable[..., Tensor],
    tensors: Sequence[Tensor],
    grad: Tensor,
    needs: Sequence[bool] = ALL,
    **options: Any,
) -> dict[str, Tensor]:
    """Run an op forward and backward, with the same draw each time."""
    leaves = [t.detach().requires_grad_(needed) for t, needed in zip(tensors, needs, strict=True)]
    mixed = op(*leaves, **options, generator=torch.Generator(grad.device).manual_seed(0))
    wanted = {
        name: leaf for name, leaf in zip(GRADIENTS, leaves, strict=True) if leaf.requires_grad
    }
    gradients = torch.autograd.grad(mixed, list(wanted.values()), grad) if wanted else ()
    return {"mixed": mixed.detach(), **dict(zip(wanted, gradients, strict=True))}


def errors(
    actual: dict[str, Tensor], tensors: Sequence[Tensor], grad: Tensor, **options: Any
) -> dict[str, Error]:
    """Compare the `results` of these arguments with the reference's in float64."""
    exact = results(reference.align_mixup, [t.double() for t in tensors], grad.double(), **options)
    eager = results(reference.align_mixup, tensors, grad, **options)
    dtype = tensors[0].dtype
    return {name: error(actual[name], exact[name], eager[name], dtype) for name in actual}


def loss_results(
    op: Callable[..., Any],
    tensors: Sequence[Tensor | None],
    grad: float | Tensor | dict[str, float] = 1.0,
    frozen: Sequence[str] = (),
    autocast: torch.dtype | None = None,
    **options: Any,
) -> dict[str, Tensor]:
    """Run a loss forward and backward on each pass's states, the weight and the bias.

    `grad` is the total's incoming gradient, or those of a `TwoPassLoss`'s fields by name.
    """
    names = LOSS_GRADIENTS[len(tensors) - 2]
    leaves = {
        name: tensor.detach().requires_grad_(name not in frozen)
        for name, tensor in zip(names, tensors, strict=True)
        if tensor is not None
    }
    *states, weight = (leaves[name] for name in names[:-1])
    with torch.autocast(weight.device.type, autocast, enabled=autocast is not None):
        loss = op(*states, weight, bias=leaves.get("grad_bias"), **options)
    actual = {"total": loss} if isinstance(loss, Tensor) else loss._asdict()
    wanted = {name: leaf for name, leaf in leaves.items() if leaf.requires_grad}
    grads = grad if isinstance(grad, dict) else {"total": grad}
    objective = torch.stack([(actual[name] * grads[name]).sum() for name in grads]).sum()
    inputs = list(wanted.values())
    gradients = torch.autograd.grad(objective, inputs, materialize_grads=True) if wanted else ()
    values = {name: value.detach() for name, value in actual.items()}
    return values | dict(zip(wanted, gradients, strict=True))


def loss_errors(
    actual: dict[str, Tensor],
    tensors: Sequence[Tensor | None],
    autocast: torch.dtype | None = None,
    **options: Any,
) -> dict[str, Error]:
    """Compare the `loss_results` of these arguments with the reference's in float64."""
    op = reference.two_pass_loss if len(tensors) == 4 else reference.linear_cross_entropy
    exact = loss_results(op, [None if t is None else t.double() for t in tensors], **options)
    eager = loss_results(op, tensors, autocast=autocast, **options)
    dtype = autocast or next(tensor.dtype for tensor in tensors if tensor is not None)
    return {name: error(actual[name], exact[name], eager[name], dtype) for name in actual}


def use_ieee_products() -> None:
    """Turn TF32 off for the process. It errs as fp16 does, and so fails the tolerance for fp32."""
    os.environ.pop("NVIDIA_TF32_OVERRIDE", None)
    torch.set_float32_matmul_precision("highest")


def error(actual: Tensor, exact: Tensor, eager: Tensor, dtype: torch.dtype) -> Error:
    """Allow twice eager PyTorch's own error in the products' `dtype`, plus a small floor."""
    eps = torch.finfo(dtype).eps
    size = _largest(exact)
    # Half precision makes eager PyTorch overflow, or pick the wrong head. That excuses nobody.
    eager_error = min(max(4 * eps, 1e-4) * size, _largest(eager - exact))
    # One rounding in half precision, or a few in the order of fp32 sums.
    sums_eps = min(eps, torch.finfo(torch.float32).eps)
    floor = eps / 2 * size + 8 * sums_eps * max(size, 1.0)
    return Error(_largest(actual - exact), 2 * eager_error + floor)


def _largest(tensor: Tensor) -> float:
    return tensor.abs().max().item()
