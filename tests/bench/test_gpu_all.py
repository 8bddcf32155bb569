import json
import os
import select
import shlex
import subprocess
import sys

import pytest
import torch

from bench.common import ROOT, Comparison
from bench.gpu_all import record
from bench.gpu_all.__main__ import main

SLOWER = list(Comparison("time", 2, 1.5))


def step(out, name, code="", results=None, limit=60):
    """Run a step that writes `results` and then runs `code`, and return its exit status."""
    write = f"json.dump({results!r}, open('{{}}/results.json', 'w'))" if results else ""
    program = f"import json, subprocess, sys, time\n{write}\n{code}"
    return main([str(out), "run", name, str(limit), sys.executable, "-c", program])


def make(folder, *arguments, megabytes=80_000, python=None):
    """Run make where nvidia-smi shows a GPU of that size, or none."""
    script = f"""#!/bin/sh
        test {megabytes} -gt 0 || {{ echo 'NVIDIA-SMI has failed'; exit 9; }}
        case $1 in -L) echo 'GPU 0: X';; *memory*) echo {megabytes};; *cap*) echo 12.0;; esac"""
    (folder / "nvidia-smi").write_text(script)
    (folder / "nvidia-smi").chmod(0o755)
    path = f"{folder}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "MAKEFLAGS": "", "CUDA_VISIBLE_DEVICES": ""}
    command = ["make", f"OUT={folder / 'out'}", f"PYTHON={python or sys.executable}", *arguments]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def test_each_step_is_recorded_and_one_failure_fails_the_summary(tmp_path, capsys):
    assert step(tmp_path, "slow", results={"comparisons": [SLOWER], "notes": ["no Liger"]}) == 0
    assert main([str(tmp_path), "summary"]) == 0  # to be slower is no failure
    assert step(tmp_path, "exits", "sys.exit('out of luck')", {"rows": [1]}) == 1
    assert step(tmp_path, "garbled", "open('{}/results.json', 'w').write('[1,')") == 1
    capsys.readouterr()
    assert main([str(tmp_path), "summary"]) == 1
    steps, summary = record.read(tmp_path), (tmp_path / record.SUMMARY).read_text()
    assert [each["status"] for each in steps.values()] == ["passed", "failed", "failed"]
    assert steps["exits"]["results"] == {"rows": [1]}
    assert summary in capsys.readouterr().out
    for text in "| no Liger |", "| out of luck |", "| time | 2.0 | 1.5 | 0.75 |":
        assert text in summary
    assert len(list(tmp_path.iterdir())) == 3
    main([str(tmp_path), "clear"])
    assert not list(tmp_path.iterdir())


def test_an_overrun_keeps_what_it_wrote_and_ends_its_processes(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    script = f"echo '{{\"rows\": [1]}}' > {{}}/results.json; sleep 600 > {pipe}; true"
    assert main([str(tmp_path), "run", "hangs", "1", "sh", "-c", script]) == 1
    (hangs,) = record.read(tmp_path).values()
    assert (hangs["status"], hangs["results"]) == ("overran", {"rows": [1]})
    assert select.select([reader], [], [], 60)[0]  # the pipe's end: its writer has died
    os.close(reader)


def test_no_file_names_the_user_the_host_or_a_private_path(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/people/physics/u17")
    monkeypatch.setattr("getpass.getuser", lambda: "ada")
    monkeypatch.setattr("platform.node", lambda: "node7.lab.example")
    text = f"Ada@node7.lab.example /people/physics/u17/x /tmp/inductor_ada {ROOT}/y Adam node70"
    step(tmp_path, "tells", f"sys.exit({text!r})", {"rows": [{"path": text}]})
    for path in tmp_path.iterdir():
        content = path.read_text()
        assert "<user>@<host> ~/x /tmp/inductor_<user> <checkout>/y Adam node70" in content
        assert not any(word in content for word in ("Ada@", "physics", "example", str(ROOT)))


def test_tests_are_counted_from_pytests_report_and_a_missing_package_fails(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    (tmp_path / "test_lacks.py").write_text("import absent")
    (tmp_path / "test_three.py").write_text(
        "import pytest\ndef test_a(): pass\ndef test_b(): 1 / 0\ndef test_c(): pytest.skip()"
    )
    command = [sys.executable, "-m", "pytest", "--continue-on-collection-errors", str(tmp_path)]
    assert main([str(tmp_path), "run", "tests", "60", *command, "--junitxml={}/tests.xml"]) == 1
    (tests,) = record.read(tmp_path).values()
    assert tests["notes"][:3] == ["2 failed", "1 passed", "1 skipped"]
    assert "ZeroDivisionError" in json.dumps(tests["results"]["failures"])


def test_make_with_no_folder_is_refused(tmp_path):
    done = make(tmp_path, "gpu-all", "OUT=")
    assert done.returncode
    assert "OUT=build/gpu-all" in done.stderr


def test_a_gpu_that_torch_cannot_use_stops_the_run(tmp_path):
    done = make(tmp_path, "gpu-all")
    assert done.returncode
    assert f"nvidia-smi shows a GPU, but torch {torch.__version__} cannot use it" in done.stdout
    assert list(record.read(tmp_path / "out")) == ["machine"]


@pytest.mark.parametrize(
    ("megabytes", "device", "adapter"),
    [(80_000, "cuda", "nllb-600m"), (16_000, "cuda", "nllb-vocabulary"), (0, "cpu", "tiny")],
)
def test_each_timed_step_gets_the_device_and_runs_alone(tmp_path, megabytes, device, adapter):
    # In Python's place: it logs the start and the end of each step, and fails the loss's.
    (python := tmp_path / "python").write_text(
        f'#!/bin/sh\n[ "$4" = run ] || exit 0\nshift 4\necho "$@" >> {tmp_path}/log\n'
        f'sleep 0.05\necho end >> {tmp_path}/log\n[ "$1" != loss ]'
    )
    python.chmod(0o755)
    make(tmp_path, "--jobs=8", "gpu-all", megabytes=megabytes, python=python)
    lines = (tmp_path / "log").read_text().splitlines()
    assert lines[-11::2] == ["end"] * 6
    timed = {words[0]: words for words in map(shlex.split, lines[-10::2])}
    assert list(timed) == ["loss", "mixup", "update", "adapter", "search"]
    assert {words[words.index("--device") + 1] for words in timed.values()} == {device}
    assert timed["adapter"][-1] == adapter
    assert any(line.startswith("warm-") for line in lines) == (megabytes > 40_000)
    tests = [
        word.partition("::")[0] for word in " ".join(lines).split() if word.startswith("tests/")
    ]
    assert {(ROOT / path).exists() for path in tests} == {True}
