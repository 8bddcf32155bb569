"""Runs one step's command under `timeout`, and reads what it left."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from bench.common import environment
from bench.gpu_all.record import Step

_TIMED_OUT = 124


def run(command: list[str], limit: int) -> tuple[Step, str]:
    """Return the step and its output. In the command, `{}` is a folder for its results."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        folder, start = Path(scratch), time.monotonic()
        # Interrupted, pytest and the benchmarks still write what they have.
        timeout = ["timeout", "--signal=INT", "--kill-after=15", str(limit)]
        with (folder / "output").open("wb") as sink:
            process = subprocess.Popen(
                [*timeout, *(word.replace("{}", scratch) for word in command)],
                env=_environment(folder),
                stdin=subprocess.DEVNULL,
                stdout=sink,
                stderr=subprocess.STDOUT,
            )
        try:
            process.wait()
        finally:
            process.terminate()  # `timeout` has its own process group, which Ctrl-C does not reach
        seconds = time.monotonic() - start
        output = (folder / "output").read_text(encoding="utf-8", errors="replace")
        status = "failed" if process.returncode else "passed"
        if process.returncode == _TIMED_OUT or (process.returncode and seconds >= limit):
            status = "overran"
        try:
            results = _results(folder)
        except (ValueError, ElementTree.ParseError) as error:
            status, results = "failed", {"notes": [f"its results cannot be read: {error}"]}
    notes = results.pop("notes", [])
    if status == "failed":
        notes.append(output.strip().rpartition("\n")[2][:200])
    return {"status": status, "seconds": round(seconds), "notes": notes, "results": results}, output


def _environment(scratch: Path) -> dict[str, str]:
    # nvcc and ninja often lie in these folders without being on PATH.
    programs = [os.environ.get("PATH"), Path(sys.executable).parent, "/usr/local/cuda/bin"]
    return environment() | {
        "PATH": os.pathsep.join(map(str, filter(None, programs))),
        "PYTHONUNBUFFERED": "1",
        "HF_HUB_OFFLINE": "1",
        "EAL_CACHE_DIR": str(scratch / "cache"),
        "EAL_DATA_DIR": "",  # so that every machine does the same work
    }


def _results(folder: Path) -> dict[str, Any]:
    if path := next(folder.glob("*.xml"), None):
        return _test_results(path)
    path = next(folder.glob("*.json"), None)
    return json.loads(path.read_bytes()) if path else {}


def _test_results(junit: Path) -> dict[str, Any]:
    counts, failures = Counter[str](), {}
    for case in ElementTree.parse(junit).iter("testcase"):
        if not case.get("name"):  # an interrupt cut it short
            continue
        faults = [child for child in case if child.tag in ("failure", "error")]
        if faults:
            name = f"{case.get('classname')}::{case.get('name')}"
            failures[name] = faults[0].get("message", "")[:500]
        counts["failed" if faults else "passed" if case.find("skipped") is None else "skipped"] += 1
    notes = [f"{count} {outcome}" for outcome, count in sorted(counts.items())]
    return {"notes": notes, "failures": failures}
