"""Explicit Alignment Learning as one fused op."""

from eal_kernels.capture import CaptureError, capture_attention
from eal_kernels.mixup import align_mixup
from eal_kernels.weights import alignment_weights

__all__ = ["CaptureError", "align_mixup", "alignment_weights", "capture_attention"]
__version__ = "0.4.0"
