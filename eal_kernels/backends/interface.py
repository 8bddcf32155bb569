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
    softcap: float | None
    ignore_index: int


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

    def why_unavailable(self, device: torch.device, dtype: torch.dtype) -> str | None:
        """Say why products of this device and dtype cannot run here, or None if they can."""

    def loss_rows(
        self,
        logits: Tensor,
        labels: Tensor,
        terms: Tensor,
        factors: Tensor | None,
        options: LossOptions,
        entries: int,
    ) -> None:
        """Fill `terms`, and with `factors` replace the logits by their gradient.

        A soft cap c first makes each logit c * tanh(logit / c). With p for a pass's softmax, q for
        the other's, d for its logits less the other's, and f and g for the factors of its
        cross-entropy and of the divergence, the capped logits' gradient is::

            f * (p - smoothed label) + g * kl / 2 * (p - q + p * (d - sum of p * d))

        Where d is not finite, as at a word that a bias of -inf bans, it counts as 0.

        Args:
            logits: [R, P, entries rounded up to `PITCH`] for P of 1 or 2 passes, contiguous. No
                size is 0. What lies past a row's entries has no meaning, before or after.
            labels: [R] int64, contiguous. The terms and the gradient are 0 at `ignore_index`, and
                NaN at any other label outside the vocabulary.
            terms: [R, 2 * P - 1] in fp32 (fp64 for fp64), contiguous: each pass's cross-entropy,
                and then (KL(p ‖ q) + KL(q ‖ p)) / 2, which is half the sum of (p - q) * d.
            factors: In the shape and dtype of `terms`, with any strides.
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
