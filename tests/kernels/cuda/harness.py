"""Builds the real kernel source against the emulation, and runs it through the real binding."""

import contextlib
import ctypes
import fcntl
import functools
import hashlib
import os
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest

from eal_kernels import backends
from eal_kernels.backends import cuda_backend
from eal_kernels.backends.cuda_backend import library

ROOT = Path(__file__).resolve().parents[3]
CSRC = ROOT / "csrc"
EMULATION = Path(__file__).resolve().parent / "emulation"
CACHE = ROOT / "build" / "emulation"

COMMON = "-std=c++17 -fPIC -fvisibility=hidden -fno-strict-aliasing -Wall -Wno-unknown-pragmas"
# The fibers switch stacks behind the back of a shadow stack, and must call no intercepted memset.
SCHEDULER = "-O3 -fcf-protection=none -fno-tree-loop-distribute-patterns"


class Variant(NamedTuple):
    kernels: str
    scheduler: str = ""
    link: str = ""
    counts_traffic: bool = False


# bf16 takes plain FMA as sm_70 and wmma as sm_80, so the variants cover both between them.
_WITH_HOOKS = "-D__CUDA_ARCH__=800 -O1 -g1 -fsanitize=thread"
VARIANTS = {
    "plain": Variant(
        "-D__CUDA_ARCH__=700 -O1 -fsanitize=alignment -fno-sanitize-recover=alignment"
    ),
    "address": Variant(
        "-D__CUDA_ARCH__=700 -O1 -g1 -fsanitize=address -fsanitize-sections=shared_memory",
        link="-fsanitize=address",
    ),
    "thread": Variant(_WITH_HOOKS, "-DWITH_THREAD_SANITIZER", "-fsanitize=thread"),
    "traffic": Variant(_WITH_HOOKS, counts_traffic=True),
}


class State(ctypes.Structure):
    """`emulation::State` of emulation/cuda_runtime.h."""

    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in (
            "launches",
            "blocks",
            "stream",
            "error",
            "dry_run",
            "dropped_blocks",
            "loaded",
            "stored",
            "races",
            "whole_sectors",
        )
    )


def require(present, reason):
    """Skip a test for want of a tool, except in CI, which must have them all."""
    if not present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def gxx(*arguments):
    require(shutil.which("g++"), "the emulation of the CUDA kernels needs g++")
    result = subprocess.run(["g++", *map(str, arguments)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def cached(suffix, flags, inputs, headers=()):
    """Run g++ once for these flags and contents, however many processes ask."""
    contents = b"".join(path.read_bytes() for path in (*inputs, *headers))
    key = hashlib.sha256(f"{gxx('--version')} {flags}".encode() + contents).hexdigest()[:16]
    output = CACHE / f"{key}{suffix}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with output.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not output.exists():
            partial = output.with_suffix(".partial")
            gxx(f"-I{EMULATION}", *flags.split(), *inputs, "-o", partial)
            partial.rename(output)
    return output


def compile_object(source, flags):
    headers = {*EMULATION.glob("*.h"), *source.parent.glob("*.h"), *source.parent.glob("*.cuh")}
    return cached(".o", f"{COMMON} {flags} -c -x c++", [source], sorted(headers))


@functools.cache
def build(name, csrc=CSRC):
    variant = VARIANTS[name]
    objects = [compile_object(source, variant.kernels) for source in sorted(csrc.glob("*.cu"))]
    objects.append(compile_object(EMULATION / "scheduler.cpp", f"{SCHEDULER} {variant.scheduler}"))
    if variant.counts_traffic:
        objects.append(compile_object(EMULATION / "traffic.cpp", "-O2"))
    return cached(".so", f"-shared {variant.link}", objects)


@contextlib.contextmanager
def on_cpu(variant=None, csrc=CSRC):
    """Make `backend="cuda"` take CPU tensors, and yield the emulation's `State`.

    The sanitizers need their runtime preloaded, so their tests name the variant in the environment
    of a new process.
    """
    emulated = library.bind(build(variant or os.environ.get("EAL_EMULATION", "plain"), csrc))
    state = State.in_dll(emulated, "emulation_state")
    backends.choose.cache_clear()
    try:
        with (
            mock.patch.object(library, "load", return_value=emulated),
            mock.patch.object(library, "current_stream", return_value=0),
            mock.patch.object(cuda_backend, "why_unavailable", return_value=None),
        ):
            yield state
    finally:
        state.error = state.dry_run = state.dropped_blocks = 0
        backends.choose.cache_clear()
