import pytest

from eal_kernels import backends
from eal_kernels.backends import chunks
from tests.kernels.cases import running
from tests.kernels.loss.cases import Backend


@pytest.fixture(params=backends.NAMES)
def backend(request):
    with running(request.param) as device:
        yield Backend(request.param, device)


@pytest.fixture
def small_chunks(monkeypatch):
    """Cut even a small case into several chunks of tokens and blocks of the vocabulary."""
    for name, value in {"CPU_ROWS": 4, "GPU_ROWS": 4, "BLOCK": 16 * 24}.items():
        monkeypatch.setattr(chunks, name, value)


@pytest.fixture
def large_weight(small_chunks, monkeypatch):
    """Treat any weight as one that is too large to copy."""
    monkeypatch.setattr(chunks, "LARGE_WEIGHT", 0)
