"""Both ops in plain torch: what a CPU runs, and any device that has no kernel of ours."""

import torch

from eal_kernels.backends.torch_backend.loss import loss_rows
from eal_kernels.backends.torch_backend.mixup import backward, forward

__all__ = ["backward", "forward", "loss_rows", "why_unavailable"]


def why_unavailable(device: torch.device, dtype: torch.dtype) -> str | None:
    return None
