"""Which backend runs, on GPUs that are mocked."""

import types

import pytest
import torch

from eal_kernels import align_mixup, backends
from tests.kernels.cases import Shape, make_case

CUDA = torch.device("cuda", 0)


@pytest.fixture
def install(monkeypatch):
    """Mock a GPU, and give each GPU backend a refusal, None, or an error to raise on import."""

    def install(capability, **states):
        def load(name):
            if isinstance(states.get(name), Exception):
                raise states[name]
            return types.SimpleNamespace(name=name, why_unavailable=lambda *_: states.get(name))

        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
        monkeypatch.setattr(backends, "load", load)

    backends.choose.cache_clear()
    yield install
    backends.choose.cache_clear()


@pytest.mark.parametrize(
    ("capability", "states", "chosen", "reason"),
    [
        ((9, 0), {}, "triton", "sm_80 or newer"),
        ((8, 0), {"cuda": "not built"}, "triton", "sm_80 or newer"),
        ((12, 0), {}, "triton", "sm_80 or newer"),
        ((7, 0), {}, "cuda", "triton: it needs sm_80"),
        ((7, 5), {}, "cuda", "triton: it needs sm_80"),
        ((7, 0), {"cuda": "not built"}, "torch", "cuda: not built"),
        ((9, 0), {"triton": ImportError("absent")}, "cuda", "triton: it cannot be imported"),
        ((9, 0), {"triton": OSError("broken"), "cuda": "not built"}, "torch", "broken"),
    ],
)
def test_auto_takes_the_best_that_can_run_and_says_why(install, capability, states, chosen, reason):
    install(capability, **states)
    assert backends.choose("auto", CUDA, torch.float16).name == chosen
    assert reason in backends.automatic(CUDA, torch.float16)[1]


@pytest.mark.parametrize(
    ("capability", "states", "chosen"),
    [
        ((9, 0), {}, "triton"),
        ((7, 0), {}, "cuda"),
        ((7, 0), {"cuda": "not built"}, "triton"),
        ((7, 5), {"cuda": "not built"}, "triton"),
        ((7, 5), {"cuda": "not built", "triton": ImportError("absent")}, "torch"),
    ],
)
def test_the_loss_takes_triton_on_an_old_gpu_with_no_library(install, capability, states, chosen):
    install(capability, **states)
    assert backends.choose("auto", CUDA, torch.float16, "loss").name == chosen


@pytest.mark.parametrize(
    ("device", "dtype"),
    [("cpu", torch.float32), ("mps", torch.float16), (CUDA, torch.float64)],
    ids=["cpu", "mps", "float64"],
)
def test_auto_falls_back_on_other_devices_and_for_float64(install, device, dtype):
    install((9, 0))
    assert backends.choose("auto", torch.device(device), dtype).name == "torch"


@pytest.mark.parametrize("batch", [2, 0])
def test_a_named_backend_that_cannot_run_says_why_even_with_no_work(install, batch):
    install((9, 0), cuda="not built")
    with pytest.raises(RuntimeError, match="backend='cuda' cannot run: not built"):
        align_mixup(*make_case(shape=Shape(batch)).tensors, backend="cuda")


def test_the_kernels_refuse_float64():
    for name in ("triton", "cuda"):
        with pytest.raises(RuntimeError, match="float64 runs on the torch backend only"):
            align_mixup(*make_case("fp64").tensors, backend=name)
