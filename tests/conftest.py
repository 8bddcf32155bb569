import os
from pathlib import Path

import pytest
import torch

if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")


def pytest_configure():
    from eal_kernels import accuracy

    accuracy.use_ieee_products()


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run every combination, not a sample")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]


@pytest.fixture(scope="session")
def data_dir():
    if not os.environ.get("EAL_DATA_DIR"):
        pytest.skip("EAL_DATA_DIR is not set")
    return Path(os.environ["EAL_DATA_DIR"])


@pytest.fixture(autouse=True)
def _no_inherited_pytest_options(monkeypatch):
    """Some tests start a pytest of their own, which must not take itself for one of our workers."""
    for name in ("PYTEST_ADDOPTS", "PYTEST_XDIST_WORKER"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def mixes(monkeypatch):
    """Each call that the adapter makes of the op: its tensors and its options."""
    from eal_kernels import layers

    calls, op = [], layers.align_mixup

    def spy(*tensors, **options):
        calls.append((tensors, options))
        return op(*tensors, **options)

    monkeypatch.setattr(layers, "align_mixup", spy)
    return calls
