"""Which device to use, and in which precision."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import say

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_DEVICE_FILES = Path("/dev")


def choose_device(name: str, local_rank: int = 0) -> torch.device:
    """Find the device. A GPU must show that it runs a kernel."""
    device = find_device(name, local_rank)
    if device.type == "cpu":
        return device
    with _naming_unusable(device):
        torch.ones((), device=device).item()
    return device


def find_device(name: str, local_rank: int = 0) -> torch.device:
    """Resolve `auto`, `cpu`, `cuda` or `cuda:N`, and open no context on any GPU.

    Plain `cuda` is each rank's own GPU.
    """
    name = str(name)  # callers of the API give a torch.device too
    if name == "auto":
        name = "cuda" if _has_gpu() else "cpu"
        if name == "cuda" and not torch.backends.cuda.is_built():
            say(f"note: using the CPU and not the GPU, since torch {torch.__version__} lacks CUDA")
            name = "cpu"
    if name == "cpu":
        return torch.device("cpu")
    kind, colon, number = name.partition(":")
    if kind != "cuda" or (colon and not number.isdecimal()):
        raise UserError(f"--device must be auto, cpu, cuda or cuda:N, not {name!r}.")
    if torch.backends.cuda.is_built() and not torch.cuda.is_available():
        with _naming_unusable(torch.device("cuda")):
            torch.cuda.init()  # raises the cause
    index, gpus = int(number or local_rank), torch.cuda.device_count()
    if index >= gpus:
        raise UserError(f"there is no cuda:{index}: torch {torch.__version__} sees {gpus} GPUs.")
    return torch.device("cuda", index)


def _has_gpu() -> bool:
    """Whether this process was given a GPU, be it one that torch can use or not."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    # Torch counts GPUs under too old a driver, but none under one that is half updated.
    return torch.cuda.device_count() > 0 or any(
        os.access(path, os.R_OK) for path in _DEVICE_FILES.glob("nvidia[0-9]*")
    )


@contextmanager
def _naming_unusable(device: torch.device) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        cause, remedy = first_line(error), "Check the GPU and its driver with nvidia-smi"
        if "no kernel image" in cause:
            major, minor = torch.cuda.get_device_capability(device)
            cause = f"it is built for {' '.join(torch.cuda.get_arch_list())}"
            remedy = f"Install a torch that is built for this GPU's sm_{major}{minor}"
        elif "too old" in cause:
            cause = f"the driver is too old for its CUDA {torch.version.cuda}"
            remedy = "Install a torch that is built for the CUDA version that nvidia-smi shows"
        raise UserError(
            f"torch {torch.__version__} cannot use {device}: {cause}. {remedy}, or use "
            "--device cpu."
        ) from error


@contextmanager
def use_device(device: torch.device) -> Iterator[None]:
    """Make a device the current one. On leaving, restore the caller's, and its random state."""
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus), torch.cuda.device(device) if gpus else nullcontext():
        yield


def no_cudnn_attention() -> AbstractContextManager[object]:
    """cuDNN would build a plan for each shape: of some 200 batches, or of each step of a search."""
    backends = SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH
    return sdpa_kernel(list(backends))


def first_line(error: Exception) -> str:
    """Return the cause, without the lines of advice on debugging that torch adds."""
    line = str(error).partition("\n")[0].removeprefix("CUDA error: ")
    return line.rstrip(". ") or type(error).__name__


def pinned(tensor: Tensor, device: torch.device) -> Tensor:
    """Prepare a copy from the host: one from pageable memory would wait for the GPU."""
    return tensor.pin_memory() if device.type == "cuda" and tensor.is_cpu else tensor


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    return pinned(tensor, device).to(device, non_blocking=device.type == "cuda")


def to_host(*tensors: Tensor) -> list[Tensor]:
    """Copy to the host with one wait: a stream keeps its order, so the last copy ends last."""
    return [*(tensor.to("cpu", non_blocking=True) for tensor in tensors[:-1]), tensors[-1].cpu()]


@contextmanager
def explain_oom(remedy: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        # The CPU's allocator, cuBLAS and CUDA graphs raise a plain RuntimeError.
        signs = "can't allocate memory", "ALLOC_FAILED", "out of memory"
        known = isinstance(error, torch.OutOfMemoryError | MemoryError)
        if known or any(sign in str(error) for sign in signs):
            raise UserError(f"the device ran out of memory. {remedy}") from error
        raise


def choose_precision(name: str, device: torch.device) -> str:
    """Resolve `auto` to the fastest precision that the device has instructions for."""
    if device.type != "cuda":
        fastest = "bf16" if _cpu_has_bf16() else "fp32"
        return fastest if name == "auto" else name
    capability = torch.cuda.get_device_capability(device)
    if name == "bf16" and capability < (8, 0):
        raise UserError("train.precision is bf16, which needs sm_80 or newer. Use fp16 or auto.")
    if name != "auto":
        return name
    return "bf16" if capability >= (8, 0) else "fp16" if capability >= (7, 0) else "fp32"


def _cpu_has_bf16() -> bool:
    if hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.cpu._is_avx512_bf16_supported()  # torch 2.10
