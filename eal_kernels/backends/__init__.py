"""Finds the backends and chooses between them."""

import functools
import importlib
from typing import Literal, cast

import torch

from eal_kernels import method
from eal_kernels.backends.interface import Backend

NAMES = tuple(name for name in method.BACKENDS if name != "auto")

Op = Literal["mixup", "loss"]


@functools.cache
def load(name: str) -> Backend:
    """Import a backend. This waits for first use, so that the package imports with no Triton."""
    return cast(Backend, importlib.import_module(f"{__name__}.{name}_backend"))


def why_unavailable(name: str, device: torch.device, dtype: torch.dtype) -> str | None:
    """Say why a backend cannot take tensors of this device and dtype, or None if it can."""
    if dtype == torch.float64 and name != "torch":
        return "float64 runs on the torch backend only"
    try:
        backend = load(name)
    # A broken install raises more than ImportError, and `auto` must outlive all of it.
    except Exception as error:
        return f"it cannot be imported ({error})"
    return backend.why_unavailable(device, dtype)


def automatic(device: torch.device, dtype: torch.dtype, op: Op = "mixup") -> tuple[str, str]:
    """Return the backend that `auto` takes for an op, and the reason."""
    if device.type != "cuda":
        return "torch", "the tensors are not on a CUDA device"
    # Below sm_80 Triton has no tensor cores. The mixup needs them; the loss's products are torch's.
    if torch.cuda.get_device_capability(device) >= (8, 0):
        names, reasons = ["triton", "cuda"], ["the GPU is sm_80 or newer"]
    elif op == "loss":
        names, reasons = ["cuda", "triton"], ["the GPU is older than sm_80"]
    else:
        names, reasons = ["cuda"], ["triton: it needs sm_80 or newer"]
    for name in names:
        why_not = why_unavailable(name, device, dtype)
        if why_not is None:
            return name, "; ".join(reasons)
        reasons.append(f"{name}: {why_not}")
    return "torch", "; ".join(reasons)


@functools.cache
def choose(name: str, device: torch.device, dtype: torch.dtype, op: Op = "mixup") -> Backend:
    """Return the backend for a `backend=` argument. A named one that cannot run raises."""
    if name == "auto":
        return load(automatic(device, dtype, op)[0])
    why_not = why_unavailable(name, device, dtype)
    if why_not is not None:
        raise RuntimeError(f"backend={name!r} cannot run: {why_not}")
    return load(name)
