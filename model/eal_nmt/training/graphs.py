"""CUDA graphs of a forward and backward pass, one for each batch shape."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from eal_nmt.data.batches import Batch

MOST_GRAPHS = 256

Pass = Callable[[Batch, bool], None]


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Collecting some other, dead graph in the middle of a capture would spoil it."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class GraphedPass:
    """Runs a pass eagerly when a shape is new, captures it when the shape recurs, then replays it.

    The pass may leave its results only in tensors that exist already, such as the gradients. That
    is what lets all graphs share one memory pool and be replayed in any order.
    """

    def __init__(self, run: Pass) -> None:
        self._run = run
        self._stream = torch.cuda.Stream()
        self._start_afresh(with_eal=False)

    def _start_afresh(self, with_eal: bool) -> None:
        self._with_eal = with_eal
        self._pool = torch.cuda.graph_pool_handle()
        self._seen: set[tuple[object, ...]] = set()
        self._graphs: dict[tuple[object, ...], tuple[torch.cuda.CUDAGraph, Batch]] = {}

    def __call__(self, batch: Batch, with_eal: bool) -> None:
        if with_eal != self._with_eal:
            # The warm-up's graphs are never needed again, and their memory is.
            torch.cuda.synchronize()
            self._start_afresh(with_eal)
        key = (batch.source.shape, batch.target.shape)
        if key in self._graphs:
            graph, inputs = self._graphs[key]
            for kept, new in zip(inputs.tensors(), batch.tensors(), strict=True):
                kept.copy_(new)
            graph.replay()
        elif key in self._seen and len(self._graphs) < MOST_GRAPHS:
            graph, inputs = torch.cuda.CUDAGraph(), Batch(*(t.clone() for t in batch.tensors()))
            with (
                _no_garbage_collection(),
                torch.cuda.graph(graph, pool=self._pool, stream=self._stream),
            ):
                self._run(inputs, with_eal)
            self._graphs[key] = graph, inputs
            graph.replay()  # capturing computes nothing
        else:
            # Kernels compile and libraries set up their workspaces now, on the capturing stream.
            self._seen.add(key)
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                self._run(batch, with_eal)
            torch.cuda.current_stream().wait_stream(self._stream)
