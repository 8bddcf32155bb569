"""The hand-written CUDA kernels of csrc/, which also reach a V100's tensor cores."""

from eal_kernels.backends.cuda_backend.library import describe, why_unavailable
from eal_kernels.backends.cuda_backend.loss import loss_rows
from eal_kernels.backends.cuda_backend.mixup import backward, forward

__all__ = ["backward", "describe", "forward", "loss_rows", "why_unavailable"]
