"""Says where the kernels cannot run."""

import functools

import torch
import triton
import triton.language as tl
from torch.torch_version import TorchVersion

from eal_kernels.backends.triton_backend.launch import COMPILE_OPTIONS

DTYPES = (torch.float32, torch.float16, torch.bfloat16)


@triton.jit
def _probe(flag: tl.tensor) -> None:
    tl.store(flag, 1)


# Triton reads TRITON_INTERPRET when a kernel is defined, so a later change does not count.
INTERPRETED = not isinstance(_probe, triton.JITFunction)
INTERPRETER_DTYPES: tuple[torch.dtype, ...] = (torch.float32, torch.float16)


def why_unavailable(device: torch.device, dtype: torch.dtype) -> str | None:
    if dtype not in DTYPES:
        return f"it takes float32, float16 and bfloat16, not {dtype}"
    if isinstance(tl.sum, triton.JITFunction) == INTERPRETED:
        return "TRITON_INTERPRET changed after triton was imported; set it before Python starts"
    if INTERPRETED and device.type in ("cpu", "cuda"):
        return _why_not_interpreted(dtype)
    if device.type != "cuda":
        return f"it needs CUDA tensors, or CPU tensors under TRITON_INTERPRET=1, not {device.type}"
    if torch.version.hip is not None:
        return "it is written for NVIDIA GPUs, and this torch is built for ROCm"
    major, minor = torch.cuda.get_device_capability(device)
    if major < 7:
        return f"it needs sm_70 or newer, and the GPU is sm_{major}{minor}"
    return _why_no_toolchain(device)


def _why_not_interpreted(dtype: torch.dtype) -> str | None:
    import numpy  # only the interpreter needs it

    if dtype not in INTERPRETER_DTYPES:
        return "Triton's interpreter (TRITON_INTERPRET=1) computes bfloat16 wrongly"
    if TorchVersion(triton.__version__) < "3.7" and TorchVersion(numpy.__version__) >= "2.4":
        return f"the interpreter of Triton {triton.__version__} needs numpy older than 2.4"
    return None


@functools.cache
def _why_no_toolchain(device: torch.device) -> str | None:
    """Build and load a tiny kernel, with no launch.

    That needs all that the real ones need: a C compiler and Python's headers for the launcher,
    libcuda, a writable cache, and a ptxas that knows the GPU.
    """
    try:
        with torch.cuda.device(device):
            _probe.warmup(torch.int32, grid=(1,), **COMPILE_OPTIONS)[1, 1, 1]
    except Exception as error:  # each of those fails with a type of its own
        return f"Triton cannot build a kernel here ({type(error).__name__}: {error})"
    return None
