"""What the backend says of itself, and what `auto` makes of it, on described GPUs."""

import contextlib
import json

import pytest
import torch

from eal_kernels import backends
from eal_kernels.backends.cuda_backend import describe, library, why_unavailable
from tests.kernels.cuda.harness import build

CUDA = torch.device("cuda", 0)
DEFAULT = ["sm_70", "sm_75", "sm_80", "sm_90", "compute_90"]


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Describe a GPU and a build. The emulation stands for the library."""
    monkeypatch.setattr(library, "FOLDER", tmp_path)
    monkeypatch.setattr(library, "load", library.load.__wrapped__)
    monkeypatch.setattr(torch.version, "cuda", "12.6")
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)

    def install(capability, targets, nvcc="12.9", notes=(), file=True):
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
        record = {"nvcc": nvcc, "targets": targets, "notes": notes}
        (tmp_path / "build.json").write_text(json.dumps(record))
        if file:
            (tmp_path / "libeal_kernels.so").symlink_to(build("plain"))

    return install


@pytest.mark.parametrize(
    ("capability", "targets", "runs"),
    [
        ((7, 0), DEFAULT, True),
        ((8, 9), DEFAULT, True),
        ((12, 0), DEFAULT, True),
        ((6, 1), DEFAULT, False),
        ((9, 0), ["compute_70"], True),
        ((9, 0), ["sm_70", "sm_80"], False),
        ((8, 0), ["sm_86", "compute_86"], False),
        ((9, 0), ["sm_90a"], True),
        ((10, 0), ["compute_90a"], False),
    ],
)
def test_a_gpu_is_refused_exactly_if_no_code_fits_it(install, capability, targets, runs):
    install(capability, targets)
    reason = why_unavailable(CUDA, torch.bfloat16)
    assert reason is None if runs else "no code for this sm_{}{}".format(*capability) in reason


def test_auto_takes_the_kernels_on_a_v100(install):
    install((7, 0), DEFAULT)
    assert backends.automatic(CUDA, torch.float16)[0] == "cuda"
    assert describe() == "built with nvcc 12.9 for sm_70, sm_75, sm_80, sm_90, compute_90 PTX."


@pytest.mark.parametrize(
    ("built", "reason"),
    [
        ({"targets": DEFAULT[1:], "nvcc": "13.0", "notes": ["Install 12.9."]}, "Install 12.9."),
        ({"targets": [], "nvcc": None, "notes": ["No nvcc."]}, "not built. No nvcc."),
        ({"targets": DEFAULT}, "does not load"),
    ],
)
def test_auto_falls_back_on_a_v100_and_passes_on_what_the_build_said(install, built, reason):
    install((7, 0), **built, file=False)
    name, why = backends.automatic(CUDA, torch.float16)
    assert name == "torch"
    assert reason in why


def test_a_checkout_that_was_never_built_says_how_to_build(install):
    assert "not built" in describe()
    assert "make cuda" in why_unavailable(CUDA, torch.float32)


def test_the_drivers_objection_is_a_refusal(install, emulation):
    install((7, 0), DEFAULT)
    emulation.error = 9
    assert "invalid configuration argument" in why_unavailable(CUDA, torch.float16)


def test_float64_the_cpu_and_a_torch_for_other_gpus_are_refused(install, monkeypatch):
    install((9, 0), DEFAULT, file=False)
    assert "float64" in why_unavailable(CUDA, torch.float64)
    assert "not on a CUDA device" in why_unavailable(torch.device("cpu"), torch.float32)
    monkeypatch.setattr(torch.version, "cuda", None)
    assert "NVIDIA" in why_unavailable(CUDA, torch.float32)
