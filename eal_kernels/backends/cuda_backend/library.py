"""Loads the compiled library, says what it can run, and calls it on the right device and stream."""

import ctypes
import functools
import json
from pathlib import Path
from typing import NamedTuple

import torch

DTYPES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2}
FOLDER = Path(__file__).parent


class Record(NamedTuple):
    """What csrc/build.py did. With no `nvcc` it built nothing, and `notes` says why."""

    nvcc: str | None
    targets: list[str]  # sm_XY is machine code and compute_XY is PTX
    notes: list[str]


def read_record() -> Record:
    try:
        return Record(**json.loads((FOLDER / "build.json").read_text(encoding="utf-8")))
    except (OSError, ValueError, TypeError):
        return Record(None, [], ["With nvcc at hand, run `pip install .` or `make cuda`."])


def describe() -> str:
    """Say what the library was built with and for, or why it is absent."""
    nvcc, targets, notes = read_record()
    if nvcc is None:
        return " ".join(["not built.", *notes])
    names = [f"{target} PTX" if target.startswith("compute") else target for target in targets]
    return " ".join([f"built with nvcc {nvcc} for {', '.join(names)}.", *notes])


def why_unavailable(device: torch.device, dtype: torch.dtype) -> str | None:
    if dtype not in DTYPES:
        return f"it has no kernels for {dtype}"
    if device.type != "cuda":
        return "the tensors are not on a CUDA device"
    record = read_record()
    if record.nvcc is None:
        return f"its library was {describe()}"
    if torch.version.cuda is None:
        return "this torch is not built for NVIDIA's CUDA"
    major, minor = torch.cuda.get_device_capability(device)
    if not any(_runs_on(target, major, minor) for target in record.targets):
        return (
            f"its library has no code for this sm_{major}{minor} GPU, which needs "
            f"TORCH_CUDA_ARCH_LIST={major}.{minor}. It was {describe()}"
        )
    try:
        probe = load().eal_probe
    except (OSError, AttributeError) as error:
        return f"its library does not load ({error})"
    # Only the driver knows whether it is new enough for this runtime and this PTX.
    with torch.cuda.device(device):
        message = probe()
    if message:
        return f"the driver refuses its library ({message.decode()}). It was {describe()}"
    return None


def _runs_on(target: str, major: int, minor: int) -> bool:
    kind, _, version = target.partition("_")
    built = divmod(int(version.rstrip("af")), 10)
    if version.endswith("a"):
        return built == (major, minor)
    # Plain PTX serves every later GPU; all else stays within its major version.
    forward_compatible = kind == "compute" and version.isdigit()
    return built <= (major, minor) and (forward_compatible or built[0] == major)


def bind(path: Path) -> ctypes.CDLL:
    library = ctypes.CDLL(str(path))
    for function in (library.eal_forward, library.eal_backward, library.eal_loss_rows):
        function.argtypes = [ctypes.c_char_p, ctypes.c_int64, ctypes.c_void_p]
        function.restype = ctypes.c_char_p
    library.eal_probe.restype = ctypes.c_char_p
    return library


@functools.cache
def load() -> ctypes.CDLL:
    return bind(FOLDER / "libeal_kernels.so")


def current_stream(device: int) -> int:
    # What Inductor and Triton call; the public function builds a Stream object first.
    return torch._C._cuda_getCurrentRawStream(device)


def launch(function: str, call: bytes, device: int) -> None:
    # torch's guard, because restoring a device with cudaSetDevice would make a context on it.
    with torch.cuda.device(device):
        message = getattr(load(), function)(call, len(call), current_stream(device))
    if message:
        raise RuntimeError(f"{function} failed on cuda:{device}: {message.decode()}")
