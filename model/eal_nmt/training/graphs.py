"""CUDA graphs of a forward and backward pass, one for each batch shape, and of the step."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch

from eal_nmt.batch import Batch
from eal_nmt.system.devices import pinned
from eal_nmt.system.progress import counted, say

MOST_GRAPHS = 256
# Left free beside one eager pass: for the next graph, NCCL's buffers and validation's search.
SPARE_BYTES = 2**30

Pass = Callable[[Batch, bool], None]
Shape = tuple[torch.Size, torch.Size]


def has_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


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
    is what lets all graphs share one memory pool and be replayed in any order. Every call must give
    the same `run`, which is not stored, so that its owner is freed when it is dropped.
    """

    def __init__(self, device: torch.device) -> None:
        self._device, self._stream = device, torch.cuda.Stream()
        self._step: torch.cuda.CUDAGraph | None = None
        self._has_stepped = False
        self._with_eal: bool | None = None
        self._graphs: dict[Shape, tuple[torch.cuda.CUDAGraph, Batch]] = {}

    def begin(self, run: Pass, largest: Batch, with_eal: bool) -> None:
        """If this kind of pass is new, run and capture it on `largest`, which adds to its results.

        Smaller shapes reuse the pool's blocks, but a larger one that came later would add more.
        """
        if with_eal != self._with_eal:
            self(run, largest, with_eal)
            self(run, largest, with_eal)

    def drop(self) -> None:
        """Free all graphs. One may never go alone: it takes their cuBLAS workspace with it."""
        torch.cuda.synchronize()
        self._with_eal = self._step = None
        self._has_stepped = False
        self._graphs.clear()
        gc.collect()  # a failed pass leaves its tensors in the cycles of its traceback
        torch.cuda.empty_cache()

    def __call__(self, run: Pass, batch: Batch, with_eal: bool) -> None:
        if with_eal != self._with_eal:
            # The warm-up's graphs are never needed again, and their memory is.
            self.drop()
            self._with_eal, self._pool = with_eal, torch.cuda.graph_pool_handle()
            self._seen: set[Shape] = set()
            self._full = False
        key = (batch.source.shape, batch.target.shape)
        if key in self._seen and key not in self._graphs and self._has_room():
            inputs = Batch(*(t.to(self._device, copy=True) for t in batch.tensors()))
            self._graphs[key] = self._capture(partial(run, inputs, with_eal)), inputs
        if key in self._graphs:
            graph, inputs = self._graphs[key]
            for static, new in zip(inputs.tensors(), batch.tensors(), strict=True):
                static.copy_(pinned(new, self._device), non_blocking=True)
            graph.replay()
        else:
            self._seen.add(key)
            self._warm_up(partial(run, batch, with_eal))

    def capture_step(self, step: Callable[[], None]) -> None:
        """Capture the optimiser's step once it has run. A failure here has changed no weight."""
        if self._step is None and self._has_stepped and self._graphs:
            self._step = self._capture(step)

    def step(self, step: Callable[[], None]) -> None:
        if self._step is None:
            self._warm_up(step)
            self._has_stepped = True
        else:
            self._step.replay()

    def _warm_up(self, run: Callable[[], None]) -> None:
        """Run eagerly on the capturing stream, where kernels compile and workspaces are set up."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            run()
        torch.cuda.current_stream().wait_stream(self._stream)

    def _has_room(self) -> bool:
        """Whether an eager pass will still fit beside one more graph.

        Only the driver can tell: each graph holds memory there that torch does not count.
        """
        if self._full or len(self._graphs) == MOST_GRAPHS:
            return False
        reserved = torch.cuda.memory_reserved()
        torch.cuda.empty_cache()
        if not self._graphs:
            self._pass_bytes = reserved - torch.cuda.memory_reserved()
        passes = 1 if self._graphs else 2  # the first graph brings the pool
        self._full = torch.cuda.mem_get_info()[0] < passes * self._pass_bytes + SPARE_BYTES
        if self._full:
            say(
                f"note: the GPU has memory for {counted(len(self._graphs), 'CUDA graph')} "
                f"{'with' if self._with_eal else 'without'} EAL. Other batch shapes run eagerly."
            )
        return not self._full

    def _capture(self, run: Callable[[], None]) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        with (
            _no_garbage_collection(),
            # A capture that fails at its end does not switch back from its stream.
            torch.cuda.stream(self._stream),
            # In the default mode, a query by NCCL's watchdog thread would spoil the capture.
            torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"),
        ):
            run()
        return graph
