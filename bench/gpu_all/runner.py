"""Runs steps one after another within a time limit, and judges each."""

import importlib.util
import json
import os
import re
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from bench.gpu_all import ROOT, processes
from bench.gpu_all.record import Outcome, Record

PROGRAMS = ("nvcc", "ninja", "g++")
PACKAGES = (
    "torch", "triton", "numpy", "numba", "filelock", "rich", "sacrebleu", "safetensors",
    "sentencepiece", "matplotlib", "transformers", "hypothesis", "pytest", "pytest_benchmark",
    "xdist",
)  # fmt: skip
# A step that winds up by itself does so this long before its limit.
_MARGIN_SECONDS = 20


class Findings(NamedTuple):
    results: dict[str, Any]
    gaps: Sequence[str] = ()  # what could not run here
    faults: Sequence[str] = ()


def read_json(folder: Path, output: str, pattern: str = "*.json") -> Findings:
    """Read the JSON file that a step wrote. Its `notes` name what it left out."""
    if (path := next(folder.glob(pattern), None)) is None:
        return Findings({}, faults=["it wrote no results"])
    results = json.loads(path.read_bytes())
    return Findings(results, results.get("notes", []))


@dataclass(frozen=True)
class Step:
    name: str
    seconds: float  # its own share of the time; it also gets what earlier steps left
    # To Python. `{folder}` is an empty one, and `{seconds}` the time after which to wind up.
    arguments: Sequence[str]
    read: Callable[[Path, str], Findings] = read_json  # from the folder and the output
    needs: Sequence[str] = ("torch",)  # packages and `PROGRAMS`
    environment: dict[str, str] = field(default_factory=dict)
    ends: Sequence[int] = (0,)  # the exit statuses after which `read` is the judge


def _program_path() -> str:
    """Add the places where nvcc and an environment's own programs lie without being on PATH."""
    cuda = Path(os.environ.get("CUDA_HOME") or ROOT / ".cuda", "bin")
    extra = str(cuda), str(Path(sys.executable).parent), "/usr/local/cuda/bin"
    return os.pathsep.join([os.environ.get("PATH", os.defpath), *extra])


def present(name: str) -> bool:
    if name in PROGRAMS:
        return shutil.which(name, path=_program_path()) is not None
    return importlib.util.find_spec(name) is not None


def missing_package(error: str) -> str | None:
    """Return a note if an error's last line blames a package that is indeed not installed."""
    blamed = re.search(r"No module named '(\w+)[\w.]*'\s*\Z", error)
    if blamed and blamed[1] in PACKAGES and not present(blamed[1]):
        return f"{blamed[1]} is missing"
    return None


class Runner:
    def __init__(self, record: Record, scratch: Path, seconds: float) -> None:
        self._record, self._scratch = record, scratch
        self._deadline = time.monotonic() + seconds
        sources = [str(ROOT), str(ROOT / "model"), os.environ.get("PYTHONPATH")]
        self._environment = os.environ | {
            "PATH": _program_path(),
            "PYTHONPATH": os.pathsep.join(filter(None, sources)),
            "PYTHONUNBUFFERED": "1",
            "HF_HUB_OFFLINE": "1",
            "EAL_CACHE_DIR": str(scratch / "cache"),
            "TMPDIR": str(scratch),  # a killed process leaves its files behind
        }

    def run(self, steps: Sequence[Step], spare: float = 0) -> None:
        """Run the steps, leaving `spare` seconds for those of a later call."""
        outcomes = [Outcome(step.name) for step in steps]
        self._record.steps += outcomes
        runnable = []
        for step, outcome in zip(steps, outcomes, strict=True):
            if lacking := [f"{name} is missing" for name in step.needs if not present(name)]:
                outcome.status, outcome.notes = "skipped", lacking
            else:
                runnable.append((step, outcome))
        self._record.save()
        for index, (step, outcome) in enumerate(runnable):
            start = time.monotonic()
            later = spare + sum(other.seconds for other, _ in runnable[index + 1 :])
            try:
                self._run(step, outcome, self._deadline - later - start)
            finally:
                outcome.seconds = round(time.monotonic() - start, 1)
                self._record.log(f"==== {step.name}: {outcome.status}\n\n")
                self._record.save()

    def _run(self, step: Step, outcome: Outcome, limit: float) -> None:
        if limit <= 0:
            outcome.status, outcome.notes = "overran", ["no time was left"]
            return
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        seconds = max(1, round(limit - _MARGIN_SECONDS))
        arguments = [
            text.replace("{folder}", str(folder)).replace("{seconds}", str(seconds))
            for text in step.arguments
        ]
        print(f"{step.name}, for at most {limit:.0f} s", file=sys.stderr, flush=True)
        self._record.log(f"==== {step.name}, {limit:.0f} s: python {shlex.join(arguments)}\n")
        outcome.status = "interrupted"  # which stays if this process is killed
        self._record.save()
        environment, path = self._environment | step.environment, self._scratch / "output"
        command = [sys.executable, *arguments]
        status = processes.run(command, environment, limit, path, self._record.log)
        output = path.read_text(encoding="utf-8", errors="replace")
        try:
            findings = step.read(folder, output)
        except (OSError, ValueError, LookupError, TypeError) as error:
            findings = Findings({}, faults=[f"its results cannot be read: {error!r}"])
        outcome.results = findings.results
        outcome.status, outcome.notes = _verdict(
            0 if status in step.ends else status, output, findings
        )


def _verdict(status: int | None, output: str, findings: Findings) -> tuple[str, list[str]]:
    notes = [*findings.faults, *findings.gaps]
    if status is None:
        return "overran", ["it passed its time limit", *notes]
    if status and not (findings.results and findings.faults) and (note := missing_package(output)):
        return ("partial", [note, *notes]) if findings.results else ("skipped", [note])
    if status:
        last = output.strip().rpartition("\n")[2]
        return "failed", [f"status {status}: {last}", *notes]
    return "failed" if findings.faults else "partial" if findings.gaps else "passed", notes
