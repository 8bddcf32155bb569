import pytest

from eal_kernels.backends.torch_backend import mixup, rows
from tests.kernels.cases import Backend, running

# The torch backend has two paths. Each gets the whole suite, whatever share of rows a test samples.
TORCH_PATHS = {"torch": rows.AllRows, "torch-sparse": rows.SampledRows}


@pytest.fixture(params=["triton", "cuda", *TORCH_PATHS])
def backend(request, monkeypatch):
    name = request.param.removesuffix("-sparse")
    if name == "torch":
        monkeypatch.setattr(mixup, "select_rows", TORCH_PATHS[request.param])
    with running(name, on_cpu=request.param == "torch-sparse") as device:
        yield Backend(name, device)
