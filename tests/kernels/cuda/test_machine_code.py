"""What nvcc makes of the kernels. These tests need no GPU."""

import ctypes
import functools
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

from csrc import build
from eal_kernels.backends.cuda_backend import library
from tests.kernels.cuda.harness import ROOT, require

# Every GPU grants a block 48 KB with no opt-in. The tiles are static, and the same at any width.
SHARED_LIMIT = 48 * 1024
# The mixup's three for each pair of dtypes, and the loss's for one or two passes in each dtype.
KERNELS = 3 * 5 + 2 * 3


class Binary:
    def __init__(self, plan, path):
        self.plan, self.path = plan, path
        self.tools = os.pathsep.join([str(Path(plan.nvcc).parent), os.environ["PATH"]])
        self.kernels = functools.cache(self._kernels)

    def dump(self, *flags):
        cuobjdump = shutil.which("cuobjdump", path=self.tools)
        require(cuobjdump, "there is no cuobjdump beside nvcc or on PATH")
        environment = os.environ | {"PATH": self.tools}  # for nvdisasm
        return subprocess.check_output([cuobjdump, *flags, self.path], env=environment, text=True)

    def _kernels(self, target, flag):
        """Map each kernel's mangled name to its part of the dump."""
        require(target in self.plan.targets, f"nvcc {self.plan.version} cannot target {target}")
        _, *parts = re.split(r"Function(?: :)? (\w+)", self.dump("-arch", target, flag))
        kernels = dict(zip(parts[::2], parts[1::2], strict=True))
        assert len(kernels) == KERNELS
        return kernels


@pytest.fixture(scope="session")
def binary(tmp_path_factory):
    """The default build. It shares its objects with `make cuda`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("TORCH_CUDA_ARCH_LIST", raising=False)
        patch.delenv("EAL_BUILD_CUDA", raising=False)
        plan = build.make_plan()
    require(plan.nvcc, " ".join(plan.notes))
    folder = tmp_path_factory.mktemp("library")
    build.build(plan, folder, ROOT / "build" / "cuda")
    return Binary(plan, folder / build.LIBRARY)


@pytest.mark.parametrize("target", build.DEFAULT_TARGETS)
def test_no_kernel_spills_has_a_stack_frame_or_takes_too_much_shared_memory(binary, target):
    for name, text in binary.kernels(target, "-res-usage").items():
        usage = {key: int(value) for key, value in re.findall(r"([A-Z]+):(\d+)", text)}
        assert (usage["STACK"], usage["LOCAL"]) == (0, 0), name
        assert 0 < usage["SHARED"] <= SHARED_LIMIT, name


@pytest.mark.parametrize(
    ("target", "fp16", "bf16"),
    [
        ("sm_70", "HMMA.884.F32.F32", None),
        pytest.param("sm_75", "HMMA.1688.F32", None, marks=pytest.mark.full),
        ("sm_80", "HMMA.16816.F32", "HMMA.16816.F32.BF16"),
        pytest.param("sm_90", "HMMA.16816.F32", "HMMA.16816.F32.BF16", marks=pytest.mark.full),
    ],
)
def test_tensor_cores_take_the_source_sides_half_products_with_fp32_sums_and_nothing_else(
    binary, target, fp16, bf16
):
    for name, code in binary.kernels(target, "-sass").items():
        expected = fp16 if "I6__half" in name else bf16 if "I13__nv_bfloat16" in name else None
        if "target_side" in name or "loss_kernel" in name:
            expected = None
        actual = {word.partition(".STEP")[0] for word in re.findall(r"\w*MMA[.\w]*", code)}
        # HFMA2.MMA is how ptxas loads a constant on some GPUs.
        assert actual - {"MMA"} == ({expected} if expected else set()), name


@pytest.mark.parametrize("target", ["sm_70", "sm_80"])
def test_every_kernel_moves_16_bytes_at_a_time_and_has_no_atomic(binary, target):
    for name, code in binary.kernels(target, "-sass").items():
        assert "LDG.E.128" in code, name
        assert "STG.E.128" in code, name
        assert not re.search(r"\b(ATOM|RED)[GS]?\b", code), name


def test_there_is_ptx_for_newer_gpus(binary):
    assert "sm_90.ptx" in binary.dump("--list-ptx")


def test_the_library_needs_no_torch_and_shows_no_cuda_runtime_of_its_own(binary):
    needed = subprocess.check_output(["ldd", binary.path], text=True)
    assert not re.search(r"lib(torch|c10|cuda|python)", needed)
    assert not hasattr(ctypes.CDLL(binary.path), "cudaLaunchKernel")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_with_no_driver_the_real_library_loads_and_gives_cudas_own_message(binary):
    message = library.bind(binary.path).eal_probe()
    assert re.search(rb"driver|no CUDA-capable device", message)
