"""The harness's checks fire, and its bf16 is torch's."""

import pytest
import torch
import triton
import triton.language as tl

from eal_kernels import backends
from eal_kernels.backends.triton_backend import support
from tests.kernels.cases import assert_same
from tests.kernels.triton.harness import on_cpu


@triton.jit
def copy(source, result, load_shift, store_shift):
    offsets = tl.arange(0, 16)
    tl.store(result + offsets + store_shift, tl.load(source + offsets + load_shift))


@triton.jit
def reverse_through_memory(scratch, result, BARRIER: tl.constexpr):
    offsets = tl.arange(0, 16)
    tl.store(scratch + offsets, offsets)
    if BARRIER:
        tl.debug_barrier()
    tl.store(result + offsets, tl.load(scratch + 15 - offsets))


@triton.jit
def fill_in_first_program(result):
    offsets = tl.arange(0, 16)
    tl.store(result + offsets, 1.0, (offsets < 16) & (tl.program_id(0) == 0))


@triton.jit
def round_and_square(source, result):
    offsets = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    rounded = tl.load(source + offsets).to(tl.bfloat16)
    tl.store(result + offsets, tl.dot(rounded, rounded))


@pytest.mark.parametrize("shift", [-1, 1])
@pytest.mark.parametrize("access", ["load", "store"])
def test_an_access_one_element_outside_a_tensor_is_caught(launches, access, shift):
    source, result = torch.zeros(2, 18)[:, 1:17]
    shifts = (shift, 0) if access == "load" else (0, shift)
    with pytest.raises(triton.TritonError, match=f"out of bounds: a {access}"):
        copy[(1,)](source, result, *shifts)


def test_reading_back_without_a_barrier_is_caught(launches):
    scratch, result = torch.zeros(2, 16)
    reverse_through_memory[(1,)](scratch, result, True)
    assert result.tolist() == list(range(15, -1, -1))
    with pytest.raises(triton.TritonError, match="no barrier since the last store to scratch"):
        reverse_through_memory[(1,)](scratch, result, False)


def test_two_programs_on_one_element_are_caught(launches):
    with pytest.raises(triton.TritonError, match="two programs share an element of result"):
        copy[(2,)](torch.zeros(16), torch.zeros(16), 0, 0)


def test_a_mask_that_the_newest_interpreter_refuses_is_caught_in_any(launches):
    with pytest.raises(triton.TritonError, match="vector & scalar"):
        fill_in_first_program[(1,)](torch.zeros(16))


def test_bytes_are_counted_in_each_tensors_dtype(launches):
    copy[(1,)](torch.zeros(16), torch.zeros(16, dtype=torch.float16), 0, 0)
    assert [(launch.loaded, launch.stored) for launch in launches] == [(64, 32)]


def test_bf16_rounds_and_multiplies_as_in_torch(launches):
    # Integers of 10 bits need rounding, and the sums of their products are exact in fp32.
    source = torch.randint(-1000, 1000, (16, 16), generator=torch.Generator().manual_seed(0))
    rounded, result = source.bfloat16().float(), torch.empty(16, 16)
    round_and_square[(1,)](source.float(), result)
    assert_same(result, rounded @ rounded)


@pytest.mark.skipif(not support.INTERPRETED, reason="needs TRITON_INTERPRET=1")
def test_bf16_is_refused_again_after_the_harness():
    choice = ("triton", torch.device("cpu"), torch.bfloat16)
    with on_cpu():
        backends.choose(*choice)
    with pytest.raises(RuntimeError, match="computes bfloat16 wrongly"):
        backends.choose(*choice)
