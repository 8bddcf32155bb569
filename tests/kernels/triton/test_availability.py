import os
import subprocess
import sys

import pytest
import torch

from eal_kernels.backends.triton_backend import support, why_unavailable
from tests.kernels.triton import stub_gpu


@pytest.mark.parametrize(
    ("arch", "device", "dtype", "reason"),
    [
        (90, "cpu", torch.float32, "TRITON_INTERPRET=1"),
        (90, "meta", torch.float32, "not meta"),
        (90, "cuda:0", torch.float64, "not torch.float64"),
        (61, "cuda:0", torch.float32, "the GPU is sm_61"),
    ],
)
def test_what_cannot_run_is_refused_with_the_reason(compiler, arch, device, dtype, reason):
    assert reason in compiler(stub_gpu.why_unavailable, arch, device, dtype)


@pytest.mark.parametrize("arch", [70, 90])
def test_a_gpu_with_a_working_toolchain_is_taken(compiler, arch):
    assert compiler(stub_gpu.why_unavailable, arch, "cuda:0", torch.bfloat16) is None


def test_a_launcher_that_cannot_be_built_is_a_refusal(compiler):
    error = RuntimeError("Failed to find C compiler.")
    assert str(error) in compiler(stub_gpu.why_unavailable, 90, "cuda:0", torch.float16, error)


def test_an_interpreter_that_numpy_has_outgrown_is_refused(monkeypatch):
    if not support.INTERPRETED:
        pytest.skip("needs TRITON_INTERPRET=1")
    monkeypatch.setattr("triton.__version__", "3.6.0")
    monkeypatch.setattr("numpy.__version__", "2.4.0")
    assert "numpy older than 2.4" in why_unavailable(torch.device("cpu"), torch.float32)
    monkeypatch.setattr("numpy.__version__", "2.3.5")
    assert why_unavailable(torch.device("cpu"), torch.float32) is None


def test_asking_for_the_interpreter_too_late_is_refused(pytestconfig):
    program = (
        "import os, torch, triton; os.environ['TRITON_INTERPRET'] = '1';"
        "from eal_kernels import backends;"
        "print(backends.why_unavailable('triton', torch.device('cpu'), torch.float32))"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", program],
        cwd=pytestconfig.rootpath,
        env=os.environ | {"TRITON_INTERPRET": "0"},
        text=True,
    )
    assert "set it before Python starts" in printed
