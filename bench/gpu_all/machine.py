"""Describes the machine, and fails if torch cannot use the device that the steps will be given."""

import argparse
import importlib.metadata
import os
import platform
import subprocess
import sys
from contextlib import suppress

import torch

_PACKAGES = ("torch", "triton", "transformers", "liger-kernel", "cut-cross-entropy", "pytest")
_COMMANDS = (
    "git rev-parse --short HEAD",
    "nvidia-smi --query-gpu=name,memory.total,driver_version --format=csv,noheader",
    "nvcc --version",
)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu_all.machine", description=__doc__)
    parser.add_argument("device", choices=("cpu", "cuda"))
    device = parser.parse_args(arguments).device
    print(f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores")
    print(f"Python {platform.python_version()}, with {' '.join(platform.libc_ver())}")
    for name in _PACKAGES:
        try:
            print(name, importlib.metadata.version(name))
        except importlib.metadata.PackageNotFoundError:
            print(name, "is not installed")
    for command in _COMMANDS:
        with suppress(OSError, subprocess.CalledProcessError):
            print(f"{command}: {subprocess.check_output(command.split(), text=True).strip()}")
    if device == "cuda" and not torch.cuda.is_available():
        sys.exit(
            f"error: nvidia-smi shows a GPU, but torch {torch.__version__} cannot use it. "
            "Install a CUDA build that fits the driver, or add DEVICE=cpu."
        )
    print(f"The steps run on {torch.ones(1, device=device).add(1).device}.")


if __name__ == "__main__":
    main()
