"""Adam and Muon. The rate and whether to skip a step are tensors, so a CUDA graph can hold it."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

Parameters = dict[str, nn.Parameter]

MOMENTUM = 0.95
_NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315  # Jordan et al. (2024)


class Adam:
    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        weights = list(parameters.values())
        self._moments = {
            "step": [weight.new_zeros(()) for weight in weights],
            "exp_avg": [torch.zeros_like(weight) for weight in weights],
            "exp_avg_sq": [torch.zeros_like(weight) for weight in weights],
        }

    @torch.no_grad()
    def step(self, rate: Tensor, scale: Tensor | float, finite: Tensor) -> None:
        """Follow the gradients divided by `scale`, or do nothing unless they are `finite`."""
        weights: list[Tensor] = list(self.parameters.values())
        steps, means, squares = self._moments.values()
        adam(
            weights, gradients_of(weights), means, squares, [], steps, fused=True,
            grad_scale=scale if isinstance(scale, Tensor) else None, found_inf=(~finite).float(),
            lr=rate, beta1=0.9, beta2=0.98, eps=1e-8, weight_decay=0.0, amsgrad=False,
            maximize=False,
        )  # fmt: skip

    def state(self) -> dict[str, Tensor]:
        return {
            f"adam.{kind}.{name}": moment
            for kind, moments in self._moments.items()
            for name, moment in zip(self.parameters, moments, strict=True)
        }


def gradients_of(weights: Iterable[Tensor]) -> list[Tensor]:
    return [weight.grad for weight in weights if weight.grad is not None]


def orthogonalize(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Bring the singular values of `matrices` [count, rows, columns] near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT, dtype).mT
    a, b, c = _NEWTON_SCHULZ
    x = (matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)).to(dtype)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon:
    """`torch.optim.Muon` with `match_rms_adamw`, so that it shares Adam's rate.

    Torch's cannot skip a step, takes one matrix at a time, and needs bf16, which a V100 lacks.
    """

    def __init__(self, parameters: Parameters, weight_decay: float, dtype: torch.dtype) -> None:
        self.parameters, self._weight_decay, self._dtype = parameters, weight_decay, dtype
        by_shape = defaultdict(list)
        for name, parameter in parameters.items():
            by_shape[parameter.shape].append(name)
        self._groups = [
            (names, parameters[names[0]].new_zeros(len(names), *shape))
            for shape, names in by_shape.items()
        ]

    @torch.no_grad()
    def step(self, rate: Tensor, scale: Tensor | float, finite: Tensor) -> None:
        taken = finite.float()
        for names, momentum in self._groups:
            weights: list[Tensor] = [self.parameters[name] for name in names]
            gradient = torch.stack(gradients_of(weights))
            gradient.div_(scale).nan_to_num_(0.0, 0.0, 0.0)
            momentum.lerp_(gradient, (1 - MOMENTUM) * taken)
            direction = orthogonalize(gradient.lerp_(momentum, MOMENTUM), self._dtype)
            length = rate * 0.2 * max(momentum.shape[1:]) ** 0.5
            torch._foreach_mul_(weights, 1 - rate * self._weight_decay * taken)
            torch._foreach_sub_(weights, gradient.copy_(direction).mul_(length * taken).unbind())

    def state(self) -> dict[str, Tensor]:
        return {
            f"muon.momentum.{name}": matrix
            for names, momentum in self._groups
            for name, matrix in zip(names, momentum, strict=True)
        }
