"""Stands in for a GPU's graphs and memory, under a trainer that computes on the CPU."""

import weakref
from contextlib import contextmanager, nullcontext
from unittest.mock import Mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from eal_nmt.training.updater import Updater

MIB = 2**20
GRAPH_BYTES = 300 * MIB  # in the driver, where torch does not count them


def pass_bytes(batch, with_eal):
    return (batch.source.numel() + batch.labels.numel()) * (1 + with_eal) * 100 * MIB


class Tape(TorchDispatchMode):
    """Stands in for a CUDA graph: it repeats its ops on the tensors that it saw, with no Python."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu, self.calls, self.is_step = gpu, [], False

    def __torch_dispatch__(self, op, _types, arguments=(), options=None):
        result = op(*arguments, **options or {})
        self.calls.append((op, arguments, options or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        assert self.workspace == self.gpu.workspace, "another graph took the cuBLAS workspace"
        self.gpu.replays += not self.is_step
        self.gpu.replayed_steps += self.is_step
        self.gpu.replaying = True
        fresh = {}
        for op, arguments, options, result in self.calls:
            given = tree_map_only(torch.Tensor, lambda t: fresh.get(id(t), t), (arguments, options))
            for old, new in zip(
                tree_leaves(result), tree_leaves(op(*given[0], **given[1])), strict=True
            ):
                fresh[id(old)] = new
        self.gpu.replaying = False

    def __del__(self):
        self.gpu.workspace += 1


class FakeGpu:
    """An eager pass leaves its memory cached. A captured one takes it from the pool for good."""

    def __init__(self, patch, size=2**50):
        self.size, self.cached, self.replays, self.workspace = size, 0, 0, 0
        self.graphs, self.captured, self.tape = weakref.WeakSet(), [], None
        self.replayed_steps, self.replaying = 0, False
        stand_ins = {
            "CUDAGraph": lambda: Tape(self),
            "graph": self.capture,
            "stream": nullcontext,
            "empty_cache": lambda: setattr(self, "cached", 0),
            "memory_reserved": lambda: self.cached + self.pool,
            "mem_get_info": lambda: (self.free, self.size),
        }
        for name in ("Stream", "current_stream", "graph_pool_handle", "synchronize", *stand_ins):
            patch.setattr(torch.cuda, name, stand_ins.get(name, Mock()))
        patch.setattr("eal_nmt.training.updater.has_graphs", lambda _: True)
        # The path that a GPU takes: the CPU's has shapes that follow from values.
        patch.setattr("eal_kernels.backends.torch_backend.rows._DENSE_SHARE", -1.0)
        run = Updater._forward_backward
        patch.setattr(Updater, "_forward_backward", lambda *given: self.charge(run, *given))
        step = Updater._step
        patch.setattr(Updater, "_step", lambda updater: self.step(step, updater))

    @property
    def pool(self):
        return sum(graph.block for graph in self.graphs)

    @property
    def free(self):
        return self.size - self.cached - self.pool - GRAPH_BYTES * len(self.graphs)

    @contextmanager
    def capture(self, tape, *_, **__):
        self.cached, self.tape = 0, tape
        try:
            yield
        finally:
            self.tape = None

    def charge(self, run, updater, batch, with_eal):
        needed, tape = pass_bytes(batch, with_eal), self.tape
        if tape is None:
            self.require(needed - self.cached)
            self.cached = max(self.cached, needed)
            return run(updater, batch, with_eal)
        # A smaller shape's blocks are of no use to a larger one.
        tape.block = 0 if any(graph.block >= needed for graph in self.graphs) else needed
        self.require(tape.block + GRAPH_BYTES)
        before = updater._sums.clone()
        with tape:
            run(updater, batch, with_eal)
        updater._sums.copy_(before)  # a real capture computes nothing
        tape.workspace = self.workspace
        self.graphs.add(tape)
        self.captured.append((with_eal, needed, self.pool))

    def step(self, step, updater):
        if self.tape is None:
            return step(updater)
        before = {name: tensor.clone() for name, tensor in updater.state().items()}
        with self.tape:
            step(updater)
        updater.restore(before)
        self.tape.workspace, self.tape.is_step = self.workspace, True

    def require(self, size):
        if size > self.free:
            raise torch.OutOfMemoryError("CUDA out of memory.")
