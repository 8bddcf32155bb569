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
    monkeypatch.setattr(chunks, "BLOCK", 16 * 24)
    monkeypatch.setattr(chunks, "limits_of", lambda device: chunks.LEAN._replace(rows=4))


@pytest.fixture
def large_weight(small_chunks, monkeypatch):
    """Treat any weight as one that is too large to copy."""
    limits = chunks.LEAN._replace(rows=4, largest_cast=0)
    monkeypatch.setattr(chunks, "limits_of", lambda device: limits)
