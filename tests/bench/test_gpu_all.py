import json
import os
import select
import signal
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from bench.gpu_all import ROOT, plan, processes, readers, runner
from bench.gpu_all.__main__ import main
from bench.gpu_all.record import JSON, LOG, Record
from bench.gpu_all.runner import Runner, Step

TARGET = {"claim": "speed", "bound": 2, "value": 1.5, "relation": "≥", "verdict": "MISSED"}
V100 = {"name": "V100", "capability": [7, 0], "bytes": 16 * 2**30}


def fake(name, code="", results=None, seconds=60, needs=()):
    """A step that writes `results` and then runs `code`."""
    write = f"json.dump({results!r}, open('{{folder}}/results.json', 'w'))" if results else ""
    program = f"import json, os, signal, subprocess, sys, time\n{write}\n{code}"
    return Step(name, seconds, ["-c", program], needs=needs)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run the command on the given steps, and return its status, JSON and log."""

    def run(*steps):
        monkeypatch.setattr(signal, "signal", lambda *_: None)
        monkeypatch.setattr(plan, "MACHINE", fake("machine", results={"cards": []}))
        monkeypatch.setattr(plan, "steps", lambda cards: steps)
        status = main(["--out", str(out := tmp_path / "out")])
        assert {path.name for path in out.iterdir()} == {JSON, LOG}
        return status, json.loads((out / JSON).read_bytes()), (out / LOG).read_text()

    return run


def statuses(record):
    return [step["status"] for step in record["steps"][1:]]


def test_the_run_goes_on_past_a_failure_and_then_fails(run, tmp_path, capsys):
    peek = f"print('seen', json.load(open('{tmp_path}/out/{JSON}'))['steps'][1]['status'])"
    status, record, log = run(
        fake("exits", "sys.exit('out of luck')", {"rows": [1]}),
        fake("silent"),
        fake("garbled", "open('{folder}/results.json', 'w').write('[1,')"),
        fake("last", peek, {"targets": [TARGET]}),
    )
    assert (status, statuses(record)) == (1, ["failed", "failed", "failed", "passed"])
    assert record["steps"][1]["results"] == {"rows": [1]}
    assert record["targets"] == [{"step": "last"} | TARGET]
    assert "\nseen failed\n" in log
    summary = capsys.readouterr().out
    assert "status 1: out of luck" in summary
    assert "MISSED     last: speed (1.50, target ≥ 2)" in summary


def test_what_is_missing_is_named_and_is_neither_a_pass_nor_a_failure(run, monkeypatch):
    monkeypatch.setattr(runner, "PACKAGES", ("absent",))
    status, record, _ = run(
        fake("declared", "sys.exit(1)", needs=["json", "absent"]),
        fake("imported", "import absent"),
        fake("imported late", "import absent", {"targets": [TARGET]}),
        fake("gap", results={"notes": ["absent is missing"]}),
    )
    assert (status, statuses(record)) == (0, ["skipped", "skipped", "partial", "partial"])
    assert all(step["notes"] == ["absent is missing"] for step in record["steps"][1:])
    assert statuses(run(fake("a bug of ours", "import bench.absent"))[1]) == ["failed"]


def test_an_interrupted_run_keeps_its_results_and_fails(run):
    def interrupt(folder, output):
        raise KeyboardInterrupt

    done = fake("done", results={"rows": [1]})
    status, record, _ = run(done, replace(done, read=interrupt), done)
    assert (status, record["finished"]) == (1, False)
    assert statuses(record) == ["passed", "interrupted", "not run"]


def test_an_overrun_keeps_what_it_wrote_and_ends_every_process(run, tmp_path, monkeypatch):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader, ready = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), tmp_path / "ready"
    code = f"""
signal.signal(signal.SIGINT, lambda *_: print('winding up', end='') or open('{ready}2', 'w'))
subprocess.Popen(['sleep', '600'], stdout=open('{pipe}', 'w'), process_group=0)
open('{ready}', 'w')
time.sleep(600)
"""
    # The clock reaches the interrupt once the step is ready, and the kill once it has answered.
    limit = plan.SECONDS - 60

    def now():
        return 1e6 if Path(f"{ready}2").exists() else limit - 1 if ready.exists() else 0.0

    sleep = processes.time.sleep
    monkeypatch.setattr(processes, "time", SimpleNamespace(monotonic=now, sleep=sleep))
    monkeypatch.setattr(runner, "time", SimpleNamespace(monotonic=lambda: 0.0))
    status, record, log = run(fake("hangs", code, {"rows": [1]}), fake("next", "", {"rows": [2]}))
    assert (status, statuses(record)) == (1, ["overran", "passed"])
    assert record["steps"][1]["results"] == {"rows": [1]}
    assert "\nwinding up\n" in log
    assert select.select([reader], [], [], 60)[0]  # the pipe's end: its writer has died
    os.close(reader)


def test_unused_time_is_passed_on_and_later_steps_keep_their_shares(tmp_path, monkeypatch):
    clock, limits, takes = [0.0], [], iter([4, 36, 100])

    def pretend(command, environment, limit, output, heard):
        output.touch()
        limits.append((limit, command[-1]))
        clock[0] += next(takes)
        return 0

    monkeypatch.setattr(processes, "run", pretend)
    monkeypatch.setattr(runner, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    steps = [Step("", 20, ["{seconds}"], needs=needs) for needs in ([], [], ["absent"], [], [])]
    record = Record(tmp_path / "out", tmp_path)
    Runner(record, tmp_path, 100).run(steps)
    assert limits == [(40, "20"), (56, "36"), (40, "20")]
    assert (record.steps[-1].status, record.steps[-1].notes) == ("overran", ["no time was left"])


def test_neither_file_names_the_user_the_host_or_a_private_path(run, monkeypatch):
    monkeypatch.setenv("HOME", "/people/physics/u17")
    monkeypatch.setattr("getpass.getuser", lambda: "ada")
    monkeypatch.setattr("platform.node", lambda: "node7.lab.example")
    text = f"Ada@node7.lab.example /people/physics/u17/x /tmp/inductor_ada {ROOT}/y Adam node70"
    _, record, log = run(fake("tells", f"sys.exit({text!r})", {"rows": [{"path": text}]}))
    clean = "<user>@<host> ~/x /tmp/inductor_<user> <checkout>/y Adam node70"
    assert record["steps"][1]["results"] == {"rows": [{"path": clean}]}
    assert f"\n{clean}\n" in log
    assert not any(word in log + str(record) for word in ("Ada@", "physics", "example", str(ROOT)))


def test_make_with_no_folder_is_refused(capsys):
    with pytest.raises(SystemExit):
        main(["--out", ""])
    assert "OUT=" in capsys.readouterr().err


@pytest.mark.parametrize("cards", [[], [V100]])
def test_the_shares_fit_nine_minutes_and_the_tests_exist(cards):
    steps = [plan.MACHINE, *plan.steps(cards)]
    assert sum(step.seconds for step in steps) <= plan.SECONDS < 9 * 60
    paths = [text.partition("::")[0] for step in steps for text in step.arguments if "/" in text]
    paths = [path for path in paths if path.startswith(("tests/", "csrc/"))]
    assert {(ROOT / path).exists() for path in paths} == {True}


def test_tests_are_counted_and_none_starts_after_the_time_to_wind_up(run, tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "PACKAGES", ("absent",))
    monkeypatch.setattr(plan, "cores", lambda: 1)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    (tmp_path / "test_lacks.py").write_text("import absent")
    (tmp_path / "test_two.py").write_text("def test_a(): assert 1\ndef test_b(): assert 1 == 2")
    step = plan._tests("fake", 60, str(tmp_path), [])
    late = replace(step, arguments=[*step.arguments, "--wind-up=-1", "-k", "two"])
    _, record, _ = run(step, late)
    assert statuses(record) == ["failed", "partial"]
    first, second = record["steps"][1:]
    assert first["results"]["counts"] == {"passed": 1, "failed": 1, "skipped": 1}
    assert "assert 1 == 2" in first["results"]["failures"][0]["text"]
    assert second["notes"] == ["2 skipped: no time was left", "1 skipped: absent is missing"]


def test_a_backend_that_cannot_run_on_the_card_is_a_gap_in_the_self_check(tmp_path):
    cpu = "cpu\n  triton: cannot run: no GPU\n"
    card = "\ncuda:0: V100, sm_70\n  triton: usable\n  cuda: cannot run: not built\n"
    assert readers.self_check(tmp_path, cpu).gaps == []
    assert readers.self_check(tmp_path, cpu + card).gaps == ["cuda: cannot run: not built"]


@pytest.mark.parametrize(("bleu", "faults"), [(95.0, []), (3.0, ["the model did not learn"])])
def test_a_training_run_must_learn(tmp_path, bleu, faults):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "metrics.jsonl").write_text('{"update": 25}\n{"upd')
    assert readers.training(tmp_path, "").results == {"metrics": [{"update": 25}]}
    (tmp_path / "run" / "test.json").write_text(json.dumps({"bleu": bleu}))
    assert readers.training(tmp_path, "").faults == faults
