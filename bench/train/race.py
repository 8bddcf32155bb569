"""Runs contenders on one workload in interleaved rounds, each in a process with a time limit."""

import os
import pickle
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing import Pipe
from typing import Any

from bench.common import ROOT, environment

_SERVE = (
    "import sys, bench.train.worker as worker; worker.serve(worker.Connection(int(sys.argv[1])))"
)


@dataclass(frozen=True)
class Contender:
    name: str
    family: str  # configurations of one program doing one job; the fastest stands for them all
    maker: str  # `module:Class` of its `Runner`
    options: dict[str, Any] = field(default_factory=dict)
    python: str = sys.executable


@dataclass(frozen=True)
class Rules:
    warm_ups: int  # untimed runs through the workload
    rounds: int
    limit: float  # seconds for one contender, from its start to its last round
    at_once: int  # contenders that fit in memory together, and so take turns


@dataclass
class Result:
    name: str
    family: str
    status: str = "ok"  # or skipped, failed, overran
    note: str = ""
    seconds: list[float] = field(default_factory=list)  # of a run through the workload, by round
    facts: dict[str, Any] = field(default_factory=dict)

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


class _Worker:
    def __init__(self, python: str, variables: dict[str, str]) -> None:
        self.python = python
        self._ready = False
        self._connection, workers_end = Pipe()
        with workers_end:
            # In a process group of its own, so that its compilers are ended with it.
            self._process = subprocess.Popen(
                [python, "-c", _SERVE, str(workers_end.fileno())],
                cwd=ROOT,
                env=variables,
                stdout=2,
                pass_fds=[workers_end.fileno()],
                process_group=0,
            )

    def call(self, limit: float, method: str, *arguments: object) -> tuple[str, Any]:
        deadline = time.monotonic() + limit
        try:
            # Sending a large workload would block, with no limit, until the worker reads it.
            self._ready = self._ready or bool(self._receive(deadline))
            self._connection.send_bytes(pickle.dumps((method, arguments)))
            return pickle.loads(self._receive(deadline))
        except TimeoutError:
            return "overran", "it passed its time limit"
        except (EOFError, OSError):
            self.stop()
            return "failed", f"its process ended with status {self._process.returncode}"

    def _receive(self, deadline: float) -> bytes:
        if not self._connection.poll(max(0.0, deadline - time.monotonic())):
            raise TimeoutError
        return self._connection.recv_bytes()

    def stop(self) -> None:
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        self._connection.close()


@dataclass
class _Entry:
    contender: Contender
    result: Result
    worker: _Worker
    seconds_left: float


class Track:
    """Holds the processes from race to race, since importing torch takes longer than some races."""

    def __init__(self, device: str, threads: int, seconds: float) -> None:
        self._device, self._deadline = device, time.monotonic() + seconds
        self._environment = environment() | {
            "OMP_NUM_THREADS": str(threads),
            "MKL_NUM_THREADS": str(threads),
            "HF_HUB_OFFLINE": "1",
        }
        if device == "cpu":
            self._environment["CUDA_VISIBLE_DEVICES"] = ""  # eole takes any GPU that it sees
        self._idle: list[_Worker] = []
        self._started: list[_Worker] = []

    def close(self) -> None:
        for worker in self._started:
            worker.stop()

    def race(self, contenders: Sequence[Contender], workload: object, rules: Rules) -> list[Result]:
        results = []
        for start in range(0, len(contenders), rules.at_once):
            heat = contenders[start : start + rules.at_once]
            if time.monotonic() < self._deadline:
                results += self._heat(heat, workload, rules)
            else:
                results += [Result(c.name, c.family, "overran", "no time was left") for c in heat]
        return results

    def _heat(self, heat: Sequence[Contender], workload: object, rules: Rules) -> list[Result]:
        entries = [_Entry(c, Result(c.name, c.family), self._worker(c), rules.limit) for c in heat]

        def warm_up(entry: _Entry) -> None:
            maker, options = entry.contender.maker, entry.contender.options
            print(f"  warming up {entry.result.name}", file=sys.stderr)
            self._call(entry, "build", maker, workload, self._device, options)
            self._call(entry, "run", rules.warm_ups)

        # Imports and compilers take most of a run on a GPU, and nothing is timed yet.
        pool = ThreadPoolExecutor(1 if self._device == "cpu" else len(entries))
        try:
            list(pool.map(warm_up, entries))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)  # an interrupt must not wait for them
        for number in range(rules.rounds):
            # Every other round runs backwards, so that a steady drift favours no one.
            for entry in entries[:: -1 if number % 2 else 1]:
                if (seconds := self._call(entry, "run", 1)) is not None:
                    entry.result.seconds.append(seconds)
        for entry in entries:
            if (facts := self._call(entry, "finish")) is not None:
                entry.result.facts = facts
                self._idle.append(entry.worker)
        return [entry.result for entry in entries]

    def _worker(self, contender: Contender) -> _Worker:
        # In their order, so that a contender of an earlier race gets the imports that it left.
        if idle := next((each for each in self._idle if each.python == contender.python), None):
            self._idle.remove(idle)
            return idle
        self._started.append(_Worker(contender.python, self._environment))
        return self._started[-1]

    def _call(self, entry: _Entry, method: str, *arguments: object) -> Any:
        """Return the worker's answer, or None once the contender is out of the race."""
        result, start = entry.result, time.monotonic()
        if result.status != "ok":
            return None
        if start >= self._deadline and method != "finish":
            result.note = "no time was left"
            if result.seconds:
                result.note += f" after round {len(result.seconds)}"
            else:
                result.status = "overran"
                entry.worker.stop()
            return None
        # Handing in the facts of a finished contender is worth a moment past any limit.
        limit = 20 if method == "finish" else min(entry.seconds_left, self._deadline - start)
        status, answer = entry.worker.call(limit, method, *arguments)
        entry.seconds_left -= time.monotonic() - start
        if status == "ok":
            return answer
        result.status, result.note = status, answer
        print(f"  {result.name} {status}: {answer}", file=sys.stderr)
        entry.worker.stop()
        return None
