"""The losses as people write them in plain PyTorch, and Liger-Kernel's."""

from collections.abc import Callable

from torch import Tensor
from torch.nn import functional

from eal_kernels.method import KL

SMOOTHING = 0.1

# each pass's states, weight, labels
Loss = Callable[[list[Tensor], Tensor, Tensor], Tensor]


def eager(states: list[Tensor], weight: Tensor, labels: Tensor) -> Tensor:
    """One `log_softmax` for each pass serves its cross-entropy, the smoothing and the KL term."""
    logs = [functional.linear(side, weight).float().log_softmax(1) for side in states]
    real = labels >= 0
    right = labels.clamp(min=0)[:, None]
    rows = [-log.gather(1, right)[:, 0].lerp(log.mean(1), SMOOTHING) for log in logs]
    if len(logs) == 2:
        first, second = logs
        rows.append(KL / 2 * ((first.exp() - second.exp()) * (first - second)).sum(1))
    return (sum(rows[1:], rows[0]) * real).sum()


def liger(states: list[Tensor], weight: Tensor, labels: Tensor) -> Tensor:
    from liger_kernel.transformers import LigerFusedLinearCrossEntropyLoss

    (one_pass,) = states
    loss = LigerFusedLinearCrossEntropyLoss(reduction="sum", label_smoothing=SMOOTHING)
    return loss(weight, one_pass, labels)
