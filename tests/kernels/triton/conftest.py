import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch

from tests.kernels.cases import GPU, Backend

try:
    from eal_kernels.backends.triton_backend import support
    from tests.kernels.triton.harness import on_cpu
except ImportError:
    collect_ignore_glob = ["test_*.py"]  # Triton exists for Linux only


@pytest.fixture
def launches():
    """The launches so far in the interpreter."""
    if not support.INTERPRETED:
        pytest.skip("needs TRITON_INTERPRET=1")
    with on_cpu() as seen:
        yield seen


@pytest.fixture
def backend(request):
    """The Triton backend: on the GPU if there is one, else in the interpreter."""
    if not GPU:
        request.getfixturevalue("launches")
    return Backend("triton", torch.device("cuda:0" if GPU else "cpu"))


@pytest.fixture
def interpreted(launches):
    return Backend("triton", torch.device("cpu"))


@pytest.fixture(scope="session")
def compiler():
    """Call a function in a process whose kernels are defined for the compiler."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TRITON_INTERPRET", "0")
            pool.submit(int).result()  # starts the process
        yield lambda function, *args: pool.submit(function, *args).result()
