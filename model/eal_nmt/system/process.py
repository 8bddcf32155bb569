"""All that the `eal` command changes in its process. No library call does any of it."""

import ctypes
import io
import os
import platform
import signal
import sys

from eal_nmt.system.stopping import Stopped


def take_over(translating: bool) -> None:
    if translating:
        # A search meets ever new shapes and seldom an old one, so their plans would only pile up.
        os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")
    keep_freed_memory()
    # By default it would end the process at once, and leave half-written files.
    signal.signal(signal.SIGTERM, _stop)
    if isinstance(getattr(sys.stdout, "buffer", None), io.RawIOBase):
        # Under PYTHONUNBUFFERED, a write that a full disk cuts short raises nothing.
        sys.stdout = io.TextIOWrapper(
            io.BufferedWriter(io.FileIO(sys.stdout.fileno(), "w", closefd=False)),
            sys.stdout.encoding,
            line_buffering=True,
        )


def keep_freed_memory() -> None:
    """Do as torch does on a GPU, or each update on a CPU faults its activations in anew."""
    # Torch and oneDNN each keep 1,024 plans of about 0.5 MB, which also scatter the heap. Torch's
    # need only hold one batch's.
    os.environ.setdefault("LRU_CACHE_CAPACITY", "64")
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "512")
    if platform.libc_ver()[0] == "glibc":
        mallopt, trim_threshold, most_mappings = ctypes.CDLL(None).mallopt, -1, -4
        mallopt(trim_threshold, -1)
        mallopt(most_mappings, 0)


def abandon_stdout() -> None:
    """After a failed write, Python would try again when it exits, and print a traceback."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _stop(number: int, _frame: object) -> None:
    raise Stopped(number)
