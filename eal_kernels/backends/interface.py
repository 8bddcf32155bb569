"""What a backend is given, and what it must give back."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

PITCH = 8  # a row of logits is padded to a multiple of this, so that it is whole vectors


class Options(NamedTuple):
    ratio: float
    gamma: float
    scale: float
    pooling: str


class Saved(NamedTuple):
    """What the forward pass leaves for the backward pass.

    The shapes are the same for all backends and do not depend on the sample, so a compiler can
    plan them. The contents are each backend's own, and parts may stay unwritten.
    """

    weights: Tensor  # [B, M, N] fp32 (fp64 for fp64 input): the sampled rows of A
    winners: Tensor  # [B, M, N] int16: the head behind each pooled logit; [0] for mean pooling
    rows: Tensor  # [B, M + 1] int32: which rows were sampled, and how many


class Gradients(NamedTuple):
    """Fresh contiguous tensors in the inputs' dtypes, or None where none was asked for."""

    query: Tensor | None
    key: Tensor | None
    source: Tensor | None
    target: Tensor | None


class LossOptions(NamedTuple):
    on_label: float  # the smoothed label's own mass: 1 - smoothing
    on_each: float  # and what every entry gets: smoothing / V
    kl: float


class Mixup(Protocol):
    """A module that computes the mixup.

    Arguments are already checked. Tensors have any strides, masks are bool, and no size is 0.
    Row m of a sentence is sampled if `draws[m] < ratio` in fp32, `source_mask[m]` is set and the
    sentence has a real target token. A missing `draws` or mask passes everything. The values at
    padded targets and in unsampled keys, NaN included, reach no result. Of equal heads, the first
    wins. No input is written to.
    """

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        source: Tensor,
        target: Tensor,
        draws: Tensor | None,
        source_mask: Tensor | None,
        target_mask: Tensor | None,
        options: Options,
        saved: Saved,
    ) -> Tensor:
        """Return a fresh contiguous [B, M, E] and fill `saved`. `draws` is [B, M], contiguous."""

    def backward(
        self,
        grad: Tensor,
        query: Tensor,
        key: Tensor,
        target: Tensor,
        target_mask: Tensor | None,
        options: Options,
        saved: Saved,
        needs: tuple[bool, ...],
    ) -> Gradients:
        """Return the gradients that `needs` asks for, in their order. `saved` stays as it is."""


class Backend(Mixup, Protocol):
    """A module that computes the mixup, and the loss between its matrix products."""

    def refusal(self, device: torch.device, dtype: torch.dtype) -> str | None:
        """Say why products of this device and dtype cannot run here, or None if they can."""

    def loss_rows(
        self,
        logits: Tensor,
        labels: Tensor,
        summary: Tensor,
        scale: Tensor | None,
        options: LossOptions,
        entries: int,
        first_entry: int | None = None,
    ) -> None:
        """Fill `summary`, and with a `scale` replace the logits by that times their gradient.

        With p for a pass's softmax, q for the other's, and d for its logits less the other's::

            gradient = p - smoothed label + kl / 2 * (p - q + p * (d - sum of p * d))

        Args:
            logits: [R, P, entries rounded up to `PITCH`] for P of 1 or 2 passes, contiguous. No
                size is 0. What lies past a row's entries has no meaning, before or after.
            labels: [R] int64, contiguous. A negative one is ignored: its gradient, its
                cross-entropy and its mean gap are 0.
            summary: [R, P, 4] in fp32 (fp64 for fp64), contiguous: the largest logit, the sum of
                exp(logit - largest), the mean gap, and the cross-entropy. The mean gap is the sum
                of p * d, where d may be off by a constant. A token's two add up to
                KL(p ‖ q) + KL(q ‖ p).
            scale: One number in `summary`'s dtype.
            first_entry: If given, `summary` is read and not written, and the logits are those of
                a part of the vocabulary that starts here.
        """


def allocate_saved(query: Tensor, key: Tensor, pooling: str) -> Saved:
    batch, sources, targets = key.shape[0], key.shape[1], query.shape[1]
    pairs = (batch, sources, targets)
    dtype = torch.float64 if query.dtype == torch.float64 else torch.float32
    return Saved(
        query.new_empty(pairs, dtype=dtype),
        query.new_empty((0,) if pooling == "mean" else pairs, dtype=torch.int16),
        query.new_empty((batch, sources + 1), dtype=torch.int32),
    )
