"""Launches a kernel on the right device and stream, in little Python time."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.runtime import driver

MAX_PROGRAMS = 2**31 - 1  # of a grid's first axis; the other two stop at 65,535
# Fusion of a * b + c is named, since Triton's default for it changes in 3.10.
COMPILE_OPTIONS = {"num_stages": 3, "enable_fp_fusion": True}


class Kernel:
    """A Triton kernel whose parameters are tensors, then numbers, then constants.

    No number's value is compiled in, so the binary follows from the constants and from the dtypes
    and alignment of the tensors. That is a much cheaper look-up than Triton's own.
    """

    def __init__(
        self, function: Callable[..., None], warps: int = 4, registers: int | None = None
    ) -> None:
        self.options = COMPILE_OPTIONS | {"num_warps": warps, "maxnreg": registers}
        parameters = inspect.signature(function).parameters.values()
        numbers = [p.name for p in parameters if isinstance(p.annotation, tl.dtype)]
        # A slice of a mask starts at any byte, and nothing is gained by knowing which.
        masks = [p.name for p in parameters if p.name.endswith("_mask")]
        self.function = triton.jit(function, do_not_specialize=numbers + masks)
        self.interpreted = not isinstance(self.function, triton.JITFunction)
        self.binaries: dict[tuple[Any, ...], Any] = {}

    def launch(
        self,
        device: int,
        programs: int,
        tensors: tuple[Tensor | None, ...],
        numbers: tuple[float, ...],
        constants: tuple[int | str, ...],
    ) -> None:
        if programs > MAX_PROGRAMS:
            raise ValueError(
                f"the batch needs {programs:,} Triton programs, but one launch takes at most "
                f"{MAX_PROGRAMS:,}. Split the batch."
            )
        grid = (programs, 1, 1)
        if self.interpreted:
            self.function[grid](*tensors, *numbers, *constants)
            return
        if device != driver.active.get_current_device():
            with torch.cuda.device(device):
                self._run(device, grid, tensors, numbers, constants)
        else:
            self._run(device, grid, tensors, numbers, constants)

    def _run(
        self,
        device: int,
        grid: tuple[int, int, int],
        tensors: tuple[Tensor | None, ...],
        numbers: tuple[float, ...],
        constants: tuple[int | str, ...],
    ) -> None:
        addresses = [None if tensor is None else tensor.data_ptr() for tensor in tensors]
        key = (
            device,
            constants,
            *[None if tensor is None else tensor.dtype for tensor in tensors],
            *[address % 16 for address in addresses if address],
        )
        binary = self.binaries.get(key)
        if binary is None:
            self.binaries[key] = self.function[grid](*tensors, *numbers, *constants, **self.options)
        else:
            stream = driver.active.get_current_stream(device)
            binary[grid](*addresses, *numbers, *constants, stream=stream)
