"""Explicit Alignment Learning as fused ops."""

from eal_kernels.capture import CaptureError, capture_attention
from eal_kernels.loss import TwoPassLoss, linear_cross_entropy, two_pass_loss
from eal_kernels.mixup import align_mixup
from eal_kernels.weights import alignment_weights

__all__ = [
    "CaptureError",
    "TwoPassLoss",
    "align_mixup",
    "alignment_weights",
    "capture_attention",
    "linear_cross_entropy",
    "two_pass_loss",
]
__version__ = "0.5.0"
