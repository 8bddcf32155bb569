"""Two ways from a pass to its loss: fused, with no logits, and plain, from the model's outputs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from eal_kernels import reference
from eal_kernels.hf import families
from eal_kernels.hf.families import IGNORED
from eal_kernels.hf.wrappers import shadowed
from eal_kernels.loss import TwoPassLoss, linear_cross_entropy, two_pass_loss

_BANNED = -1e4  # in place of a logit of -inf, which would make the KL term NaN


@dataclass(frozen=True)
class Scoring:
    """What the caller asks of a loss, which is a sum over the labels divided by `count`."""

    count: Tensor | int | None  # by default, the batch's number of labels
    smoothing: float
    fused: bool | None
    function: Callable[[Any], Tensor] | None = None  # of the outputs, in place of the model's loss
    with_outputs: bool = False


class _States(NamedTuple):
    states: Tensor
    autocast: torch.dtype | None


class _Head:
    def __init__(self, pretrained: Any, batch: Mapping[str, Any], scoring: Scoring) -> None:
        self.scoring, self.linear = scoring, pretrained.get_output_embeddings()
        labels = families.predicted(pretrained, batch)
        self.length, real = labels.shape[1], labels != IGNORED
        self.count = real.sum() if scoring.count is None else scoring.count
        # Most of a language model's positions are the prompt's, which is worth a wait to skip.
        self.rows = real.flatten().nonzero()[:, 0] if families.is_causal(pretrained) else None
        self.labels = self.scored(labels)

    def scored(self, tensor: Tensor) -> Tensor:
        """Map [B, length, ...] to [tokens, ...]. A learned prompt's positions come first."""
        tokens = tensor[:, tensor.shape[1] - self.length :].flatten(0, 1)
        return tokens if self.rows is None else tokens.index_select(0, self.rows.to(tensor.device))

    def mean(self, total: Tensor) -> Tensor:
        if isinstance(self.count, Tensor):
            return total / self.count.to(total.device).clamp(min=1)
        return total / self.count


class FusedHead(_Head):
    """Stops the model at its output layer, after T5's scale, and goes on with the fused loss."""

    def __init__(
        self, pretrained: Any, batch: Mapping[str, Any], scoring: Scoring, backend: str
    ) -> None:
        super().__init__(pretrained, batch, scoring)
        biases = self.linear.bias, getattr(pretrained, "final_logits_bias", None)
        known = [bias.flatten().clamp(min=_BANNED) for bias in biases if bias is not None]
        self.options: dict[str, Any] = {
            "weight": self.linear.weight,
            "labels": self.labels.to(self.linear.weight.device),
            "bias": sum(known[1:], known[0]) if known else None,
            "softcap": families.softcap(pretrained),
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
            scored = self.scored(states).to(self.linear.weight.device)
            reached.append(_States(scored, torch.get_autocast_dtype(device) if on else None))
            # `out_features` is stale once the embeddings have been resized.
            return states.new_empty(0, 0, len(self.linear.weight))

        with shadowed(self.linear, forward=keep):
            model(**inputs)
        return reached[0]

    def one(self, only: _States) -> Tensor:
        with self._precision(only):
            return self.mean(linear_cross_entropy(only.states, **self.options))

    def two(self, first: _States, second: _States, kl: float) -> TwoPassLoss:
        with self._precision(first):
            sums = two_pass_loss(first.states, second.states, kl=kl, **self.options)
        return TwoPassLoss(*map(self.mean, sums))

    def _precision(self, of: _States) -> torch.autocast:
        return torch.autocast(of.states.device.type, of.autocast, enabled=of.autocast is not None)


class PlainHead(_Head):
    """Takes the model's own loss, with any terms that it adds, or else the user's function."""

    def __init__(self, pretrained: Any, batch: Mapping[str, Any], scoring: Scoring) -> None:
        super().__init__(pretrained, batch, scoring)
        self.real = self.labels != IGNORED
        # As in the stock trainer, a function takes the place of the model's loss.
        self.given_labels = {} if scoring.function else {"labels": batch["labels"]}

    def run(self, model: nn.Module, inputs: Mapping[str, Any]) -> Any:
        return model(**inputs, **self.given_labels)

    def one(self, outputs: Any) -> Tensor:
        if self.scoring.function:
            return self.scoring.function(outputs)
        labels, real = (tensor.to(_loss(outputs).device) for tensor in (self.labels, self.real))
        # The model's loss is its batch's mean, which is NaN if there is no label.
        total = _loss(outputs).float().where(real.any(), 0.0) * real.sum()
        if self.scoring.smoothing:
            # What smoothing adds to a cross-entropy. The normaliser cancels.
            logits = _wide(self.scored(_logits(outputs))).to(total.device)
            gap = logits.gather(1, labels.clamp(min=0)[:, None])[:, 0] - logits.mean(1)
            total = total + self.scoring.smoothing * gap.where(real, 0.0).sum()
        return self.mean(total)

    def two(self, first: Any, second: Any, kl: float) -> TwoPassLoss:
        losses = self.one(first), self.one(second)
        divergence = torch.zeros_like(losses[0])
        if kl:
            logits = (_wide(self.scored(_logits(outputs))) for outputs in (first, second))
            log_p, log_q = (side.log_softmax(1) for side in logits)
            each = reference.symmetric_kl(log_p, log_q)
            divergence = self.mean(each.where(self.real.to(each.device), 0.0).sum())
        return TwoPassLoss(losses[0] + losses[1] + kl * divergence, *losses, divergence)


def _loss(outputs: Any) -> Tensor:
    return outputs[0] if isinstance(outputs, tuple) else outputs["loss"]


def _logits(outputs: Any) -> Tensor:
    if isinstance(outputs, tuple):
        return outputs[1 if outputs[0].ndim == 0 else 0]
    return outputs["logits"]


def _wide(logits: Tensor) -> Tensor:
    return logits.to(torch.promote_types(logits.dtype, torch.float32)).clamp(min=_BANNED)
