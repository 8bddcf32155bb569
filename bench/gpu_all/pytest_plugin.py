"""Fits a run of tests to its time, and writes each outcome at once so that a kill loses none."""

import json
import os
import time
import zlib
from pathlib import Path

import pytest

# In the environment, which is how it reaches the workers of xdist.
_LAST_START = "EAL_LAST_TEST_START"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--outcomes", help="a file that gets a line for each test")
    parser.addoption("--wind-up", type=float, help="seconds after which no test starts")
    parser.addoption("--sample", type=int, help="run only so many tests")


def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config, "workerinput"):
        os.environ[_LAST_START] = str(time.time() + config.option.wind_up)
        config.pluginmanager.register(_Outcomes(Path(config.option.outcomes)))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Put the kernels' tests first, in a fixed shuffle, so that any first part covers them all."""

    def place(item: pytest.Item) -> tuple[bool, int]:
        return "backend" not in getattr(item, "fixturenames", ()), zlib.crc32(item.nodeid.encode())

    items[:] = sorted(items, key=place)[: config.option.sample]


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup() -> None:
    if time.time() > float(os.environ[_LAST_START]):
        pytest.skip("no time was left")


class _Outcomes:
    def __init__(self, path: Path) -> None:
        self._path = path

    def pytest_runtest_logreport(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        if report.passed and report.when != "call":
            return
        cause = report.longrepr
        text = cause[2].removeprefix("Skipped: ") if isinstance(cause, tuple) else str(cause or "")
        line = {"test": report.nodeid, "outcome": report.outcome, "text": text[-2000:]}
        with self._path.open("a") as file:
            file.write(json.dumps(line) + "\n")

    pytest_collectreport = pytest_runtest_logreport
