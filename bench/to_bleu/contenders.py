"""How each trainer is started, where it keeps its weights, and how those translate."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import torch

import eal_nmt
from bench.table3 import ROOT
from eal_nmt.runs.folder import RunFolder

_NEVER = 10**9


class Contender(Protocol):
    @property
    def checkout(self) -> Path: ...

    def arguments(self, files: list[Path]) -> list[object]:
        """Return Python's arguments. They may be followed by --device, --seed and --save-every."""

    def kept(self) -> dict[int, Path]:
        """Return the files of its weights by update."""

    def translate(self, update: int, lines: list[str], device: str) -> list[str]: ...


@dataclass(frozen=True)
class Eal:
    checkout: Path
    out: Path

    def arguments(self, files: list[Path]) -> list[object]:
        # The peer does not validate while the clock runs, so neither does this.
        settings = {"valid_every": _NEVER, "save_minutes": _NEVER, "keep_checkpoints": _NEVER}
        return [
            *("-m", "eal_nmt", "train", "--out", self.out),
            *("--train", *files[:2], "--valid", *files[2:]),
            *(f"--set=train.{key}={value}" for key, value in settings.items()),
        ]

    def kept(self) -> dict[int, Path]:
        checkpoints = RunFolder(self.out).checkpoints
        return {update: checkpoints.path(update) for update in checkpoints.updates()}

    def translate(self, update: int, lines: list[str], device: str) -> list[str]:
        model = eal_nmt.load(self.out, device=device)
        model.translator.model.load_state_dict(RunFolder(self.out).checkpoints.weights(update))
        return model.translate(lines)


@dataclass(frozen=True)
class Peer:
    out: Path
    checkout: Path = ROOT

    def arguments(self, files: list[Path]) -> list[object]:
        return ["-m", "bench.to_bleu.peer", *files[:2], self.out]

    def kept(self) -> dict[int, Path]:
        return {int(path.stem): path for path in self.out.glob("*.pt")}

    def translate(self, update: int, lines: list[str], device: str) -> list[str]:
        from bench.to_bleu import peer  # only here, since it needs transformers

        return peer.translate(self.kept()[update], lines, torch.device(device))


class Timed(NamedTuple):
    seconds: dict[int, float]  # by update: from the command's start until its weights were written
    megabytes: float
    failed: bool


def train(
    contender: Contender, arguments: list[object], cache: Path, updates: float, seconds: float
) -> Timed:
    """Train on one thread. A limit stops the process, so it changes nothing in its schedule."""
    sources = [contender.checkout, contender.checkout / "model", os.environ.get("PYTHONPATH")]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, filter(None, sources))),
        "OMP_NUM_THREADS": "1",
        "EAL_CACHE_DIR": str(cache),
    }
    command = [sys.executable, "-P", *map(str, arguments)]
    started, ended, stopped = time.time(), 0, False
    process = subprocess.Popen(command, env=environment, stdout=sys.__stderr__)
    while not ended:
        time.sleep(0.2)
        over = max(contender.kept(), default=0) >= updates or time.time() - started > seconds
        if over and not stopped:
            os.kill(process.pid, signal.SIGTERM)
            stopped = True
        ended, status, usage = os.wait4(process.pid, os.WNOHANG)
    process.returncode = os.waitstatus_to_exitcode(status)
    times = {n: path.stat().st_mtime - started for n, path in sorted(contender.kept().items())}
    times = {n: at for n, at in times.items() if n <= updates and at <= seconds}
    return Timed(times, usage.ru_maxrss / 1024, bool(process.returncode) and not stopped)
