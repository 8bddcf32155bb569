"""Compiles the real launches for GPUs that are not there, and inspects the binaries."""

import itertools

import pytest
import torch

from tests.kernels.cases import DTYPES, POOLINGS, sample
from tests.kernels.triton import stub_gpu
from tests.kernels.triton.stub_gpu import Call, LossCall

SHARED_KB = {70: 96, 75: 64, 80: 163, 86: 99, 90: 227, 100: 227}
FEW_WORDS = 64  # bytes that ptxas may choose to spill, off the fast path, to fit one more program
KINDS = ("fp32", "fp16", "bf16", "fp16+fp32", "bf16+fp32")
# Each target with each kind of dtype; the poolings rotate, so they too meet all of both.
PAIRWISE = [
    (arch, kind, POOLINGS[(i + j) % 3])
    for i, arch in enumerate((70, 75, 80, 90, 100))
    for j, kind in enumerate(KINDS)
] + [(86, "bf16+fp32", "mean")]


def count(binary, *parts):
    return sum(all(part in name for part in parts) for name in binary.instructions)


@pytest.mark.parametrize(
    ("arch", "kind", "pooling"), sample(itertools.product(SHARED_KB, KINDS, POOLINGS), PAIRWISE)
)
def test_width_1024_fits_each_gpu_and_uses_the_right_instructions(compiler, arch, kind, pooling):
    dtype, emb_dtype = DTYPES[kind]
    call = Call(heads=16, width=1024, dtype=dtype, emb_dtype=emb_dtype, pooling=pooling)
    binaries = compiler(stub_gpu.binaries, arch, call)
    matrix_units = arch >= 80 and kind != "fp32"
    assert len(binaries) == 3
    for binary in binaries:
        assert binary.shared <= SHARED_KB[arch] * 1024, binary.name
        assert binary.spilled <= (0 if matrix_units else FEW_WORDS), binary.name
        assert count(binary, "st.global") > 0, binary.name
        assert not any(name.startswith(("atom.", "red.")) for name in binary.instructions)
        assert bool(count(binary, "mma")) == matrix_units, binary.name
        if kind == "fp32":
            assert count(binary, "tf32") == 0, binary.name


def test_torchs_tf32_setting_gives_tf32_instructions(compiler):
    for binary in compiler(stub_gpu.binaries, 86, Call(dtype=torch.float32, tf32=True)):
        assert count(binary, "mma", "tf32") > 0, binary.name
        assert binary.shared <= SHARED_KB[86] * 1024, binary.name
        assert binary.spilled == 0, binary.name


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_the_common_case_moves_all_wide_tiles_16_bytes_at_a_time(compiler, dtype):
    """The other accesses are to masks, slots and [B, M, N] buffers, whose rows are not aligned."""
    for binary in compiler(stub_gpu.binaries, 90, Call(dtype=dtype)):
        # Only a 16-byte copy can be `.cg`. A thread moves 16 or more elements of a wide tile, so
        # one such tile moved by elements would break the bounds below.
        assert count(binary, "cp.async.cg") > 0, binary.name
        assert count(binary, "st.global.v4") > 0, binary.name
        assert count(binary, "global", "b16") == count(binary, "global.v2") == 0, binary.name
        assert count(binary, "st.global.b32") < 16, binary.name
        assert count(binary, "ld.global.b32") + count(binary, "cp.async.ca") < 48, binary.name


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_three_programs_of_the_common_case_share_an_h100_multiprocessor(compiler, dtype):
    for binary in compiler(stub_gpu.binaries, 90, Call(dtype=dtype)):
        print(f"\n{binary.name}: {binary.registers} registers, {binary.shared} bytes", end="")
        assert 3 * 128 * -(-binary.registers // 8) * 8 <= 65_536, binary.name
        assert 3 * (binary.shared + 1024) <= 228 * 1024, binary.name


UNUSUAL = {
    "width-50": Call(heads=2, head_dim=25, width=50),
    "no-masks": Call(masks=False, needs=(False, True, True, False), pooling="min"),
    "strided": Call(layout="every-other"),
    "width-1": Call(heads=1, head_dim=1, width=1, pooling="max"),
    "offset": Call(layout="offset", dtype=torch.float16),
    "one-wide-head": Call(heads=1, head_dim=1024, pooling="max"),
    "heads-of-96": Call(heads=8, head_dim=96, width=768, layout="head-major"),
    "query-and-target": Call(needs=(True, False, False, True)),
    "detached": Call(needs=(False, False, True, True)),
}


@pytest.mark.parametrize(
    ("arch", "name"),
    sample(
        itertools.product([86, 90], UNUSUAL),
        [(90, name) for name in ("width-50", "no-masks", "strided", "width-1", "detached")],
    ),
)
def test_unusual_calls_compile_and_fit(compiler, arch, name):
    binaries = compiler(stub_gpu.binaries, arch, UNUSUAL[name])
    assert len(binaries) == (2 if name == "detached" else 3)
    for binary in binaries:
        assert binary.shared <= SHARED_KB[arch] * 1024, binary.name
        assert binary.spilled <= FEW_WORDS, binary.name


LOSS_CALLS = {
    "bf16": LossCall(),
    "fp16": LossCall(torch.float16),
    "fp32": LossCall(torch.float32),
    "one-pass": LossCall(passes=1),
    "no-gradient": LossCall(gradient=False),
    "softcap": LossCall(softcap=30.0),
}


@pytest.mark.parametrize(
    ("arch", "name"),
    sample(
        itertools.product(SHARED_KB, LOSS_CALLS),
        [
            (90, "bf16"),
            (70, "fp16"),
            (80, "fp32"),
            (86, "one-pass"),
            (75, "softcap"),
            (100, "no-gradient"),
        ],
    ),
)
def test_the_losss_kernel_fits_each_gpu_and_moves_16_bytes_at_a_time(compiler, arch, name):
    call = LOSS_CALLS[name]
    [binary] = compiler(stub_gpu.binaries, arch, call)
    print(f"\n{arch}, {name}: {binary.registers} registers, {binary.shared} bytes", end="")
    assert binary.spilled == 0
    assert binary.shared <= 1024
    assert 2 * 512 * binary.registers <= 65_536  # two programs on each multiprocessor
    assert count(binary, "ld.global.v4") >= call.passes
    assert bool(count(binary, "st.global.v4")) == call.gradient
    # Only the label's logit is read alone.
    assert count(binary, "global", "b16") <= call.passes
    assert count(binary, "ld.global.b32") <= 4 * call.passes
    assert not any(name.startswith(("atom.", "red.")) for name in binary.instructions)
