"""Makes Triton's interpreter a fair stand-in for a GPU: right in bf16, and strict about memory."""

import contextlib
import dataclasses
from unittest import mock

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from eal_kernels import backends
from eal_kernels.backends.triton_backend import support


class MemoryFault(Exception):
    pass


class Buffer:
    """A tensor argument, with the program and the barrier count of each element's last store."""

    def __init__(self, name, tensor):
        self.name = name
        self.item = tensor.element_size()
        last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
        self.start = tensor.data_ptr()
        self.stop = self.start + (last + 1) * self.item
        self.stores = None

    def access(self, addresses, program, barriers, store):
        if self.stores is None:
            if not store:
                return
            self.stores = np.full((2, (self.stop - self.start) // self.item), -1)
        elements = (addresses - self.start) // self.item
        writer, moment = self.stores[:, elements]
        if ((writer >= 0) & (writer != program)).any():
            raise MemoryFault(f"race: two programs share an element of {self.name}")
        if (moment == barriers).any():
            raise MemoryFault(f"race: no barrier since the last store to {self.name}")
        if store:
            self.stores[:, elements] = [[program], [barriers]]


@dataclasses.dataclass
class Launch:
    kernel: str
    programs: int
    buffers: list
    loaded: int = 0
    stored: int = 0
    barriers: int = 0
    touched: set = dataclasses.field(default_factory=set)

    def access(self, pointers, mask, program, store):
        if mask.data.dtype != bool:
            raise MemoryFault("Triton 3.9 refuses `vector & scalar` as a mask; use tl.where")
        used = np.broadcast_to(mask.data, pointers.data.shape)
        addresses = pointers.data[used].astype(np.int64)
        if addresses.size == 0:
            return
        low, high = addresses.min(), addresses.max()
        owner = next((b for b in self.buffers if b.start <= low and high < b.stop), None)
        if owner is None:
            raise MemoryFault(f"out of bounds: a {'store' if store else 'load'} in {self.kernel}")
        owner.access(addresses, program, self.barriers, store)
        self.touched.add(owner.name)
        if store:
            self.stored += addresses.size * owner.item
        else:
            self.loaded += addresses.size * owner.item


@contextlib.contextmanager
def on_cpu():
    """Run the Triton backend on CPU tensors. Yields a list that gains each `Launch`."""
    launches = []
    with contextlib.ExitStack() as stack:
        stack.callback(backends.choose.cache_clear)

        def wrap(owner, name, wrapper):
            original = getattr(owner, name)
            stack.enter_context(
                mock.patch.object(owner, name, lambda *a, **k: wrapper(original, *a, **k))
            )

        _watch_memory(wrap, launches)
        _skip_repeated_set_up(wrap)
        wrap(InterpreterBuilder, "create_dot", _dot)
        wrap(InterpreterBuilder, "cast_impl", _cast)
        stack.enter_context(mock.patch.object(support, "INTERPRETER_DTYPES", support.DTYPES))
        # These checks only feed assertions that are off, and double the time of integer sums.
        options = dataclasses.replace(interpreter.InterpreterOptions(), sanitize_overflow=False)
        stack.enter_context(mock.patch.object(interpreter.interpreter_builder, "options", options))
        stack.enter_context(np.errstate(all="ignore"))  # a GPU does not warn of NaN either
        yield launches


def _watch_memory(wrap, launches):
    def launch(original, executor, *args, **kwargs):
        named = zip(executor.arg_names, args, strict=False)
        buffers = [Buffer(name, arg) for name, arg in named if isinstance(arg, torch.Tensor)]
        launches.append(Launch(executor.fn.__name__, executor.grid[0], buffers))
        return original(executor, *args, **kwargs)

    def load(original, builder, pointers, mask, *args, **kwargs):
        launches[-1].access(pointers, mask, builder.grid_idx[0], store=False)
        return original(builder, pointers, mask, *args, **kwargs)

    def store(original, builder, pointers, values, mask, *args, **kwargs):
        launches[-1].access(pointers, mask, builder.grid_idx[0], store=True)
        return original(builder, pointers, values, mask, *args, **kwargs)

    def barrier(original, builder):
        launches[-1].barriers += 1

    wrap(interpreter.GridExecutor, "__call__", launch)
    wrap(InterpreterBuilder, "create_masked_load", load)
    wrap(InterpreterBuilder, "create_masked_store", store)
    wrap(InterpreterBuilder, "create_barrier", barrier)


def _skip_repeated_set_up(wrap):
    """The interpreter patches all of `tl` at each call of a helper; once in a launch is enough."""
    scopes = {}

    def launch(original, *args, **kwargs):
        scopes.clear()
        return original(*args, **kwargs)

    def patch_language(original, function):
        sees_core = function.__module__.startswith("triton.")
        if sees_core not in scopes:
            scopes[sees_core] = original(function)
        return scopes[sees_core]

    wrap(interpreter.GridExecutor, "__call__", launch)
    wrap(interpreter, "_patch_lang", patch_language)


def _widen(handle):
    """The interpreter holds a bf16 as its 16 bits in an integer, and would compute with that."""
    if handle.dtype.scalar != tl.bfloat16:
        return handle
    return TensorHandle((handle.data.astype(np.uint32) << 16).view(np.float32), tl.float32)


def _dot(original, builder, left, right, total, precision, *args):
    if precision.name == "TF32" and left.dtype == tl.float32:
        # A matrix unit ignores the low 13 bits of each factor.
        left, right = (
            TensorHandle((h.data.view(np.uint32) >> 13 << 13).view(np.float32), tl.float32)
            for h in (left, right)
        )
    return original(builder, _widen(left), _widen(right), total, precision, *args)


def _cast(original, builder, source, dtype):
    source = _widen(source)
    if dtype.scalar != tl.bfloat16:
        return original(builder, source, dtype)
    rounded = torch.from_numpy(source.data.astype(np.float32)).bfloat16()
    return TensorHandle(rounded.view(torch.uint16).numpy(), tl.bfloat16)
