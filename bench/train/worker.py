"""The process in which a contender runs, so that its crash or hang costs no other result."""

import gc
import importlib
import math
import pickle
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, Protocol

import torch
from torch import nn

from eal_nmt.system.process import keep_freed_memory


class Unavailable(Exception):
    """A contender cannot run on this machine, which is no fault of its own."""


class Runner(Protocol):
    """Built as `Runner(workload, device, **options)`."""

    def run(self) -> None:
        """Go through the workload once."""

    def facts(self) -> dict[str, Any]:
        """Describe the latest run, and raise if its result is wrong. This is not timed."""


def count_parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)


def finite(loss: float) -> float:
    if not math.isfinite(loss):
        raise RuntimeError(f"the loss is {loss}")
    return loss


class _Host:
    runner: Runner

    def build(self, maker: str, workload: object, device: str, options: dict[str, Any]) -> None:
        self.device = torch.device(device)
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
            # A process serves one contender after another, and none may pay for the one before.
            torch._C._cuda_clearCublasWorkspaces()
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        else:
            keep_freed_memory()  # as `eal` does, and for the baselines too
        module, _, name = maker.partition(":")
        make = getattr(importlib.import_module(module), name)
        torch.manual_seed(0)
        self.runner = make(workload, self.device, **options)
        # A full collection walks all that was imported, which would cost a random round dearly.
        gc.freeze()

    def run(self, times: int) -> float:
        """Go through the workload so many times, and return the seconds."""
        start = self._clock()
        for _ in range(times):
            self.runner.run()
        return self._clock() - start

    def finish(self) -> dict[str, Any]:
        facts = self.runner.facts() | {"threads": torch.get_num_threads()}
        if self.device.type == "cuda":
            # A graph's pool counts as reserved but not as allocated once the capture has ended.
            facts["peak_bytes"] = torch.cuda.max_memory_reserved()
            facts["peak_tensor_bytes"] = torch.cuda.max_memory_allocated()
        del self.runner
        gc.unfreeze()
        gc.collect()
        torch.cuda.empty_cache()
        return facts

    def _clock(self) -> float:
        if self.device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()


def serve(connection: Connection) -> None:
    """Answer each `(method, arguments)` with `(status, value)` until the other end closes."""
    host = _Host()
    connection.send_bytes(b"ready")
    while True:
        try:
            method, arguments = pickle.loads(connection.recv_bytes())
        except (EOFError, ConnectionError):
            return
        try:
            answer = "ok", getattr(host, method)(*arguments)
        except Unavailable as reason:
            answer = "skipped", str(reason)
        except Exception as error:
            traceback.print_exc()
            first_line = str(error).strip().partition("\n")[0]
            answer = "failed", f"{type(error).__name__}: {first_line[:200]}"
        with suppress(BrokenPipeError):
            connection.send_bytes(pickle.dumps(answer))
