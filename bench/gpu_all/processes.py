"""Runs a command under a time limit, and leaves none of its processes behind."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from bench.gpu_all import ROOT

_GRACE_SECONDS = 5


def run(
    command: Sequence[str],
    environment: dict[str, str],
    limit: float,
    output: Path,
    heard: Callable[[str], None],
) -> int | None:
    """Return the exit status, or None if it overran. `heard` gets whole lines as they come."""
    end, grace = time.monotonic() + limit, min(_GRACE_SECONDS, limit / 2)
    with output.open("wb") as sink, output.open("rb") as source:
        process = subprocess.Popen(
            command,
            cwd=ROOT,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=sink,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

        def follow(until: float) -> int | None:
            while process.poll() is None and time.monotonic() < until:
                time.sleep(0.05)
                lines, newline, rest = source.read().rpartition(b"\n")
                source.seek(-len(rest), os.SEEK_CUR)
                if newline:
                    heard(lines.decode(errors="replace") + "\n")
            return process.returncode

        try:
            if (status := follow(end - grace)) is None:
                # Interrupted, pytest and the benchmarks still write what they have.
                os.killpg(process.pid, signal.SIGINT)
                follow(end)
            return status
        finally:
            _kill_session(process.pid)
            # A process that is stuck in the GPU's driver outlasts even SIGKILL.
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
            if rest := source.read():
                heard(rest.decode(errors="replace").removesuffix("\n") + "\n")


def _kill_session(leader: int) -> None:
    """Kill each process group in it: ninja and `bench.train` start groups of their own."""
    with suppress(OSError):
        os.killpg(leader, signal.SIGKILL)
    for process in (int(path.name) for path in Path("/proc").glob("[0-9]*")):
        with suppress(OSError):
            if os.getsid(process) == leader:
                os.killpg(os.getpgid(process), signal.SIGKILL)
