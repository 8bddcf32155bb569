import pytest
import torch

from tests.kernels.cases import GPU, Backend
from tests.kernels.cuda.harness import on_cpu


@pytest.fixture
def emulation():
    """The emulation's state, with `backend="cuda"` running in it."""
    with on_cpu() as state:
        yield state


@pytest.fixture
def emulated(emulation):
    return Backend("cuda", torch.device("cpu"))


@pytest.fixture
def backend(request):
    """The CUDA backend: on the GPU if there is one, else in the emulation."""
    return Backend("cuda", torch.device("cuda:0")) if GPU else request.getfixturevalue("emulated")
