"""Explicit Alignment Learning as fused ops."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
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
__version__ = "0.10.0"


def __getattr__(name: str) -> Any:
    # On demand, so that `method` and the version can be read without waiting for torch.
    for module in ("capture", "loss", "mixup", "weights") if name in __all__ else ():
        if value := getattr(importlib.import_module(f"{__name__}.{module}"), name, None):
            globals()[name] = value
            return value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
