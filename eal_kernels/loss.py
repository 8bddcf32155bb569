"""The public losses: their checks, and the way into autograd."""

from typing import NamedTuple

import torch
from torch import Tensor

from eal_kernels import checks, method
from eal_kernels.logits import without_autocast
from eal_kernels.loss_ops import FusedLoss


class TwoPassLoss(NamedTuple):
    """Sums over the real labels. Only `total` is differentiable; the others are for the log."""

    total: Tensor  # first + second + kl * divergence
    first: Tensor
    second: Tensor
    divergence: Tensor  # (KL(p ‖ q) + KL(q ‖ p)) / 2


def linear_cross_entropy(
    states: Tensor,
    weight: Tensor,
    labels: Tensor,
    *,
    bias: Tensor | None = None,
    label_smoothing: float = 0.0,
    ignore_index: int = -100,
    backend: str = "auto",
) -> Tensor:
    """Sum the cross-entropy of `linear(states, weight, bias)`, with no whole batch of logits.

    The gradients are made along with the loss, and only those that are needed: none under
    `no_grad`, and none for a frozen weight. Tensors may have any strides.

    Args:
        states: [..., E] the decoder's output. float32, float16 or bfloat16; float64 on the torch
            backend only. The products run in this dtype, or under autocast in autocast's.
        weight: [V, E] the output projection, in `states`'s dtype, or in float32 with half-precision
            states. Under autocast it may have any of the three.
        labels: [...] integers from 0 to V - 1, or `ignore_index`. Any other raises on a CPU.
            Elsewhere that would take a wait for the device, so it makes the results NaN.
        bias: [V], with the same choice of dtypes as `weight`.
        label_smoothing: The mass that is spread evenly over the vocabulary, from 0 to 1.
        ignore_index: The label of padding. What lies in its states, even NaN, reaches no result.
        backend: "triton", "cuda" or "torch". "auto" takes the best one that can run.

    Returns:
        The sum over the real labels in float32 (float64 for float64), or 0 if there are none.

    Raises:
        TypeError: An argument has the wrong type or dtype.
        ValueError: An argument has the wrong shape, device or value.
        RuntimeError: The named backend cannot run. The backward pass raises it under
            `create_graph=True`, since there is no second derivative.
    """
    passes = {"states": states}
    return _fused(passes, weight, labels, bias, label_smoothing, 0.0, ignore_index, backend)[0]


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
    backend: str = "auto",
) -> TwoPassLoss:
    """Sum two passes' cross-entropies and the symmetric KL term between their predictions.

    Args:
        first: [..., E] the decoder's output in one pass.
        second: [..., E] its output in the other, in the same dtype.
        kl: The weight of the divergence, 0 or more. Its gradient flows to both passes.

    The other arguments, the dtypes and the errors are those of `linear_cross_entropy`.
    """
    passes, kl = {"first": first, "second": second}, checks.not_negative("kl", kl)
    total, terms = _fused(passes, weight, labels, bias, label_smoothing, kl, ignore_index, backend)
    return TwoPassLoss(total, *terms.unbind())


def _fused(
    passes: dict[str, Tensor],
    weight: Tensor,
    labels: Tensor,
    bias: Tensor | None,
    smoothing: float,
    kl: float,
    ignore_index: int,
    backend: str,
) -> tuple[Tensor, Tensor]:
    dtype = checks.projection(passes, weight, bias, labels)
    smoothing = checks.fraction("label_smoothing", smoothing)
    ignore_index = checks.integer("ignore_index", ignore_index)
    checks.choice("backend", backend, method.BACKENDS)

    with without_autocast(weight.device):  # the CPU's refuses to stack the other half precision
        states = torch.stack(list(passes.values()), dim=-2).reshape(
            -1, len(passes), weight.shape[1]
        )
    # Inside a Function, an input seems to need its gradient even under `no_grad`.
    wanted = torch.is_grad_enabled()
    needs = [wanted and t is not None and t.requires_grad for t in (states, weight, bias)]
    settings = dtype, smoothing, kl, ignore_index, backend
    return FusedLoss.apply(states, weight, bias, labels.reshape(-1).long(), needs, settings)
