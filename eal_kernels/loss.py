"""The public losses: their checks, and the way into autograd."""

from typing import NamedTuple

import torch
from torch import Tensor

from eal_kernels import checks, loss_ops, method
from eal_kernels.logits import without_autocast
from eal_kernels.loss_ops import Settings


class TwoPassLoss(NamedTuple):
    """Sums over the real labels. All are differentiable, and `total` alone at no extra cost."""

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
    token_weights: Tensor | None = None,
    softcap: float | None = None,
    label_smoothing: float = 0.0,
    ignore_index: int = -100,
    reduction: str = "sum",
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
        token_weights: [...] real numbers or bools, which multiply each token's loss.
        softcap: A positive c that makes the logits c * tanh(logits / c), after the bias.
        label_smoothing: The mass that is spread evenly over the vocabulary, from 0 to 1.
        ignore_index: The label of padding. Its states and its weight, even NaN, reach no result.
        reduction: "sum", or "none" for each token's loss, which is 0 at padding. The backward pass
            then makes the logits again, as it does if `token_weights` needs a gradient.
        backend: "triton", "cuda" or "torch". "auto" takes the best one that can run.

    Returns:
        The sum over the real labels in float32 (float64 for float64), or 0 if there are none.
        With no reduction, a tensor of the labels' shape.

    Raises:
        TypeError: An argument has the wrong type or dtype.
        ValueError: An argument has the wrong shape, device or value.
        RuntimeError: The named backend cannot run. The backward pass raises it under
            `create_graph=True`, since there is no second derivative.
    """
    passes = {"states": states}
    dtype = checks.projection(passes, weight, bias, labels, token_weights)
    checks.choice("reduction", reduction, ("sum", "none"))
    settings = _settings(dtype, label_smoothing, 0.0, softcap, ignore_index, backend)
    weights = _real_weights(token_weights, labels, settings)
    if reduction == "sum":
        return _fused(states.unsqueeze(-2), weight, bias, labels, weights, settings)[0]
    _, terms = _fused(states.unsqueeze(-2), weight, bias, labels, None, settings, summed=False)
    return loss_ops.weighted(terms, weights).view(labels.shape)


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
    backend: str = "auto",
) -> TwoPassLoss:
    """Sum two passes' cross-entropies and the symmetric KL term between their predictions.

    Args:
        first: [..., E] the decoder's output in one pass.
        second: [..., E] its output in the other, in the same dtype.
        kl: The weight of the divergence, 0 or more. Its gradient flows to both passes.

    The other arguments, the dtypes and the errors are those of `linear_cross_entropy`.
    `token_weights` multiplies all three terms. If a gradient comes by any result but `total`, the
    backward pass makes the logits again.
    """
    passes, kl = {"first": first, "second": second}, checks.not_negative("kl", kl)
    dtype = checks.projection(passes, weight, bias, labels, token_weights)
    settings = _settings(dtype, label_smoothing, kl, softcap, ignore_index, backend)
    weights = _real_weights(token_weights, labels, settings)
    with without_autocast(weight.device):  # the CPU's refuses to stack the other half precision
        states = torch.stack([first, second], dim=-2)
    total, terms = _fused(states, weight, bias, labels, weights, settings)
    sums = loss_ops.weighted(terms, weights).sum(0)
    return TwoPassLoss(total, sums[0], sums[1], sums[2])  # `unbind` would forbid `first /= count`


def _settings(
    dtype: torch.dtype,
    smoothing: float,
    kl: float,
    softcap: float | None,
    ignore_index: int,
    backend: str,
) -> Settings:
    smoothing = checks.fraction("label_smoothing", smoothing)
    softcap = None if softcap is None else checks.softcap(softcap)
    ignore_index = checks.integer("ignore_index", ignore_index)
    checks.choice("backend", backend, method.BACKENDS)
    return Settings(dtype, smoothing, kl, softcap, ignore_index, backend)


def _real_weights(weights: Tensor | None, labels: Tensor, settings: Settings) -> Tensor | None:
    """Return the tokens' weights as [R, 1] in the losses' dtype, with 0 at padding."""
    if weights is None:
        return None
    wide = weights.to(torch.promote_types(settings.dtype, torch.float32))
    return wide.where(labels.long() != settings.ignore_index, 0.0).reshape(-1, 1)


def _fused(
    states: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    labels: Tensor,
    weights: Tensor | None,
    settings: Settings,
    summed: bool = True,
) -> tuple[Tensor, Tensor]:
    """Map states [..., P, E] to the total and the unweighted terms [R, K].

    Unless `summed`, no gradient may come by the total.
    """
    states, labels = states.reshape(-1, *states.shape[-2:]), labels.reshape(-1).long()
    if weights is not None and weights.requires_grad:
        _, terms = _fused(states, weight, bias, labels, None, settings, summed=False)
        return loss_ops.total_of(loss_ops.weighted(terms, weights), settings.kl), terms
    # Inside a Function, an input seems to need its gradient even under `no_grad`.
    wanted = summed and torch.is_grad_enabled()
    needs = [wanted and t is not None and t.requires_grad for t in (states, weight, bias)]
    op = loss_ops.forward_op if torch.compiler.is_compiling() else loss_ops.EagerLoss.apply
    total, terms, *_ = op(states, weight, bias, labels, weights, needs, *settings)
    return total, terms
