import sys

import pytest

from bench.common import CommandFailed, Comparison, comparisons_table, measure


def python(code):
    return [sys.executable, "-c", code]


def test_a_commands_cpu_time_is_told_from_its_wall_time_and_its_output_is_saved(tmp_path):
    code = "import os, time; time.sleep(0.3); print(os.environ['OMP_NUM_THREADS'], os.getcwd())"
    cost = measure(python(code), tmp_path, threads=3)
    assert 0 < cost.cpu_seconds <= cost.wall_seconds - 0.25
    assert (tmp_path / "stdout").read_text() == f"3 {tmp_path}\n"


def test_the_peak_is_that_of_the_command(tmp_path):
    # A child's peak starts at its parent's, so a small process does the measuring.
    hungry = python("b'x' * 100 * 2**20")
    code = f"from bench.common import *; print(measure({hungry}, Path('inner')).megabytes)"
    (tmp_path / "inner").mkdir()
    measure(python(code), tmp_path)
    assert 100 <= float((tmp_path / "stdout").read_text()) < 140


def test_a_command_that_is_stopped_has_not_failed(tmp_path):
    code = "import time; open('started', 'w'); time.sleep(600)"
    assert measure(python(code), tmp_path, until=(tmp_path / "started").exists).wall_seconds < 60


@pytest.mark.parametrize("until", [None, lambda: False])
def test_a_command_that_fails_shows_its_log(tmp_path, until):
    with pytest.raises(CommandFailed, match=r"^no luck\nerror: .* failed$"):
        measure(python("raise SystemExit('no luck')"), tmp_path, until=until)


def test_a_figure_stands_beside_its_baseline():
    assert comparisons_table([Comparison("update, ms", 2, 3000)]).splitlines() == [
        "| Figure | Ours | Baseline | Baseline / ours |",
        "|---|--:|--:|--:|",
        "| update, ms | 2.0 | 3,000.0 | 1500.00 |",
    ]
