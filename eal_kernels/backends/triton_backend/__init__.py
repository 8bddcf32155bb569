"""The Triton backend. See docs/development.md."""

from eal_kernels.backends.triton_backend.loss import loss_rows
from eal_kernels.backends.triton_backend.mixup import backward, forward
from eal_kernels.backends.triton_backend.support import why_unavailable

__all__ = ["backward", "forward", "loss_rows", "why_unavailable"]
