"""Describes the machine and its packages: `python -m bench.gpu_all.machine FILE.json`."""

import importlib.metadata
import json
import os
import platform
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from bench.gpu_all.runner import PACKAGES, PROGRAMS

_DISTRIBUTIONS = {"xdist": "pytest-xdist"}


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _ask(*command: str) -> str | None:
    try:
        return subprocess.check_output(command, text=True, timeout=10).strip()
    except (OSError, subprocess.SubprocessError):
        return None


def _version(name: str) -> str | None:
    if name in PROGRAMS:
        found = re.search(r"\d+\.\d+\.\d+", _ask(name, "--version") or "")
        return found[0] if found else None
    try:
        return importlib.metadata.version(_DISTRIBUTIONS.get(name, name))
    except importlib.metadata.PackageNotFoundError:
        return None


def _describe() -> dict[str, Any]:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return {
        "commit": _ask("git", "rev-parse", "--short", "HEAD"),
        "system": f"{platform.system()} {platform.machine()}, {' '.join(platform.libc_ver())}",
        "cpu": named[1] if named else platform.machine(),
        "cores": cores(),
        "python": platform.python_version(),
        "versions": {name: _version(name) for name in (*PACKAGES, *PROGRAMS)},
        "nvidia_smi": _ask(
            "nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"
        ),
    }


def main(path: Path) -> None:
    machine = _describe()
    # Written first, for when it is torch that fails.
    path.write_text(json.dumps(machine))
    import torch

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    machine["torch_cuda"] = torch.version.cuda
    machine["cards"] = [
        {"name": card.name, "capability": [card.major, card.minor], "bytes": card.total_memory}
        for card in map(torch.cuda.get_device_properties, range(count))
    ]
    if not count:
        cause = "nvidia-smi sees a GPU but torch does not" if machine["nvidia_smi"] else "no GPU"
        machine["notes"] = [f"{cause}, so every step runs on the CPU"]
    path.write_text(json.dumps(machine))
    print(json.dumps(machine, indent=1))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
