import io
import sys
from typing import NamedTuple

import pytest

from eal_nmt.cli import main
from eal_nmt.data import synthetic
from tests.nmt.support import train_arguments


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EAL_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        for name in ("LRU_CACHE_CAPACITY", "ONEDNN_PRIMITIVE_CACHE_CAPACITY"):
            patch.setenv(name, "512")  # or the first command in this process would choose for all
        yield


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    synthetic.write_corpus(folder, {"train": 150, "valid": 6, "test": 6})
    return folder


@pytest.fixture(scope="session")
def trained(data, tmp_path_factory, _private_cache):
    """A finished run. Tests only read it."""
    run = tmp_path_factory.mktemp("trained") / "run"
    arguments = train_arguments(data, run, "--max-updates", 100, "--save-every", 10)
    assert main(list(map(str, arguments))) == 0
    return run


@pytest.fixture
def eal(capsys, monkeypatch):
    """Run the command in this process, and require success."""

    def run(*arguments, stdin=b"", status=0):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        capsys.readouterr()
        outcome = Outcome(main(list(map(str, arguments))), *capsys.readouterr())
        assert outcome.status == status, outcome.err
        return outcome

    return run


@pytest.fixture
def refused(eal):
    """Run the command, require failure, and return its one line of error."""

    def run(*arguments, **options):
        outcome = eal(*arguments, status=1, **options)
        assert outcome.out == ""
        assert outcome.err.count("error: ") == 1
        last = outcome.err.splitlines()[-1]
        assert last.startswith("error: ")
        return last

    return run
