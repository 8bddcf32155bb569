"""Two ways from a pass to its loss: fused, with no logits, and plain, from the model's outputs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from eal_kernels import reference
from eal_kernels.hf.words import IGNORED
from eal_kernels.hf.wrappers import shadowed
from eal_kernels.loss import TwoPassLoss, linear_cross_entropy, two_pass_loss

_BANNED = -1e4  # in place of a logit of -inf, which would make the KL term NaN

LossFunction = Callable[[Any], Tensor]  # of the model's outputs


@dataclass(frozen=True)
class Scoring:
    """What both ways need. Each loss is a sum over the labels, divided by `count`."""

    labels: Tensor
    count: Tensor | int
    smoothing: float


class _States(NamedTuple):
    states: Tensor
    autocast: torch.dtype | None


class FusedHead:
    """Stops the model at its output layer, after T5's scale, and goes on with the fused loss."""

    def __init__(self, translator: Any, scoring: Scoring, backend: str) -> None:
        self.linear, self.scoring = translator.lm_head, scoring
        biases = self.linear.bias, getattr(translator, "final_logits_bias", None)
        known = [bias.flatten().clamp(min=_BANNED) for bias in biases if bias is not None]
        self.options: dict[str, Any] = {
            "weight": self.linear.weight,
            "labels": scoring.labels.to(self.linear.weight.device),
            "bias": sum(known[1:], known[0]) if known else None,
            "label_smoothing": scoring.smoothing,
            "ignore_index": IGNORED,
            "backend": backend,
        }

    def run(self, model: nn.Module, inputs: Mapping[str, Any]) -> _States:
        reached = []

        def keep(states: Tensor) -> Tensor:
            # accelerate turns autocast on inside the model's call alone.
            device = states.device.type
            on = torch.is_autocast_enabled(device)
            reached.append(_States(states, torch.get_autocast_dtype(device) if on else None))
            return states.new_empty(0, 0, self.linear.out_features)

        with shadowed(self.linear, forward=keep):
            model(**inputs)
        return reached[0]

    def one(self, only: _States) -> Tensor:
        with self._precision(only):
            return linear_cross_entropy(only.states, **self.options) / self.scoring.count

    def two(self, first: _States, second: _States, kl: float) -> TwoPassLoss:
        with self._precision(first):
            sums = two_pass_loss(first.states, second.states, kl=kl, **self.options)
        return TwoPassLoss(*(term / self.scoring.count for term in sums))

    def _precision(self, of: _States) -> torch.autocast:
        return torch.autocast(of.states.device.type, of.autocast, enabled=of.autocast is not None)


class PlainHead:
    """Takes the model's own loss, with any terms that it adds, or else the user's function."""

    def __init__(self, scoring: Scoring, function: LossFunction | None) -> None:
        self.scoring, self.function = scoring, function

    def run(self, model: nn.Module, inputs: Mapping[str, Any]) -> Any:
        # As in the stock trainer, a function takes the place of the model's loss.
        return model(**inputs) if self.function else model(**inputs, labels=self.scoring.labels)

    def one(self, outputs: Any) -> Tensor:
        if self.function:
            return self.function(outputs)
        labels, real = self.scoring.labels.to(_loss(outputs).device), self._real(outputs)
        # The model's loss is its batch's mean, which is NaN if there is no label.
        total = _loss(outputs).float().where(real.any(), 0.0) * real.sum()
        if self.scoring.smoothing:
            # What smoothing adds to a cross-entropy. The normaliser cancels.
            logits = _wide(_logits(outputs))
            gap = logits.gather(2, labels.clamp(min=0)[..., None])[..., 0] - logits.mean(2)
            total = total + self.scoring.smoothing * gap.where(real, 0.0).sum()
        return total / self.scoring.count

    def two(self, first: Any, second: Any, kl: float) -> TwoPassLoss:
        losses = self.one(first), self.one(second)
        divergence = torch.zeros_like(losses[0])
        if kl:
            log_p, log_q = (_wide(_logits(outputs)).log_softmax(2) for outputs in (first, second))
            each = reference.symmetric_kl(log_p, log_q)
            divergence = each.where(self._real(first), 0.0).sum() / self.scoring.count
        return TwoPassLoss(losses[0] + losses[1] + kl * divergence, *losses, divergence)

    def _real(self, outputs: Any) -> Tensor:
        return self.scoring.labels.to(_logits(outputs).device) != IGNORED


def _loss(outputs: Any) -> Tensor:
    return outputs[0] if isinstance(outputs, tuple) else outputs["loss"]


def _logits(outputs: Any) -> Tensor:
    if isinstance(outputs, tuple):
        return outputs[1 if outputs[0].ndim == 0 else 0]
    return outputs["logits"]


def _wide(logits: Tensor) -> Tensor:
    return logits.to(torch.promote_types(logits.dtype, torch.float32)).clamp(min=_BANNED)
