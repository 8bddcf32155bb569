"""Timing a command, and printing tables. `gpu_all` needs this to import no third-party package."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
EAL = (sys.executable, "-P", "-m", "eal_nmt")
_POLL_SECONDS = 0.1


class Cost(NamedTuple):
    cpu_seconds: float
    wall_seconds: float
    megabytes: float  # at the peak


class CommandFailed(SystemExit):
    """Unless it is caught, this ends the benchmark with the command's log."""


class Comparison(NamedTuple):
    """A time or a size of ours, beside a baseline's."""

    figure: str  # with its unit
    ours: float
    baseline: float


def environment(checkout: Path = ROOT) -> dict[str, str]:
    """Return the variables with which a child imports a checkout, whatever is installed."""
    paths = [str(checkout), str(checkout / "model"), os.environ.get("PYTHONPATH")]
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}


def measure(
    command: Sequence[object],
    folder: Path,
    *,
    threads: int = 1,
    until: Callable[[], bool] | None = None,
    stop_signal: int = signal.SIGKILL,
    checkout: Path = ROOT,
    cwd: Path | None = None,
) -> Cost:
    """Run a command to its end, or signal it once `until()` holds.

    It runs in `cwd` or else in `folder`, which gets its `stdout`, its `log` and its corpus `cache`.
    A child's peak memory starts at its parent's, so the caller must hold no large text.
    """
    variables = {"OMP_NUM_THREADS": str(threads), "EAL_CACHE_DIR": str(folder.resolve() / "cache")}
    words, started = [str(word) for word in command], time.perf_counter()
    with (folder / "stdout").open("wb") as stdout, (folder / "log").open("wb") as log:
        process = subprocess.Popen(
            words, cwd=cwd or folder, env=environment(checkout) | variables,
            stdout=stdout, stderr=log,
        )  # fmt: skip
    ended, stopped = 0, False
    while not ended:
        if until and not stopped:
            time.sleep(_POLL_SECONDS)
            if stopped := until():
                os.kill(process.pid, stop_signal)
        ended, status, usage = os.wait4(process.pid, os.WNOHANG if until and not stopped else 0)
    seconds = time.perf_counter() - started
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode and not stopped:
        messages = (folder / "log").read_text(encoding="utf-8", errors="replace")
        raise CommandFailed(f"{messages}error: {' '.join(words)} failed")
    return Cost(usage.ru_utime + usage.ru_stime, seconds, usage.ru_maxrss / 1024)


def write_lines(path: Path, lines: Iterable[str]) -> Path:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(f"{line}\n" for line in lines)
    return path


def table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    """Return a Markdown table. The columns after the first `text_columns` are aligned right."""
    rule = "|---" * text_columns + "|--:" * (len(header) - text_columns) + "|"
    first, *rest = (f"| {' | '.join(cells)} |" for cells in (header, *rows))
    return "\n".join([first, rule, *rest])


def comparisons_table(comparisons: Iterable[Comparison]) -> str:
    rows = (
        [figure, f"{ours:,.1f}", f"{baseline:,.1f}", f"{baseline / ours:.2f}"]
        for figure, ours, baseline in comparisons
    )
    return table(["Figure", "Ours", "Baseline", "Baseline / ours"], rows)
