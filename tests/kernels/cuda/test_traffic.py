"""Every access to global memory, as the compiler's hooks report them in the emulation."""

import pytest
import torch

from tests.kernels.cases import Backend, Shape, sampled_rows
from tests.kernels.cuda.harness import on_cpu

CUDA = Backend("cuda", torch.device("cpu"))


@pytest.mark.parametrize(
    ("dtypes", "pooling"),
    [("fp16+fp32", "mean"), ("bf16+fp32", "max"), ("fp16", "mean"), ("fp32", "mean")],
)
def test_the_headline_shape_moves_at_most_half_again_the_least(dtypes, pooling):
    """Eight unpadded sentences stand for the batch. `pytest -s` prints the figures."""
    case = CUDA.case(dtypes, shape=Shape(8, 30, 30, 8, 64, 512), ratio=0.2, pooling=pooling)
    for name in ("source_mask", "target_mask"):
        case.options[name].fill_(True)
    inputs = case.query.nbytes + case.key[sampled_rows(case)].nbytes + case.target.nbytes
    least = {
        "forward": inputs + 2 * case.source.nbytes,
        "backward": inputs + case.grad.nbytes + sum(tensor.nbytes for tensor in case.tensors),
    }
    with on_cpu("traffic") as state:
        state.loaded = state.stored = 0
        mixed = CUDA(*case.leaves(), **case.options, generator=torch.Generator().manual_seed(0))
        moved = {"forward": state.loaded + state.stored}
        mixed.backward(case.grad)
        moved["backward"] = state.loaded + state.stored - moved["forward"]
    ratios = {name: moved[name] / least[name] for name in least}
    ratios["both"] = sum(moved.values()) / sum(least.values())
    print(f"\n{dtypes}, {pooling}:", *(f"{name} {ratio:.3f}" for name, ratio in ratios.items()))
    assert all(1.0 <= ratio <= 1.5 for ratio in ratios.values())


@pytest.mark.parametrize("dtypes", ["fp16+fp32", "fp32"])
def test_copies_and_the_target_side_give_a_thread_16_bytes_in_a_row_and_no_more(dtypes):
    """A thread stores 32 bytes with two instructions, each of which half fills its sectors."""
    case = CUDA.case(dtypes, shape=Shape(1, 5, 5, 2, 64, 256), ratio=1.0)
    with on_cpu("traffic") as state:
        state.whole_sectors = 0
        CUDA.check(case.but(source_mask=torch.zeros(1, 5, dtype=torch.bool)))
        assert state.whole_sectors == 0
        CUDA.forward(case)  # mixed rows are stored in packs, which shows that the count counts
        assert state.whole_sectors == case.source.nbytes // 32


@pytest.mark.parametrize(("dtypes", "pooling"), [("bf16+fp32", "max"), ("fp32", "mean")])
def test_no_block_touches_what_another_writes_in_the_same_launch(dtypes, pooling):
    with on_cpu("traffic") as state:
        state.races = 0
        CUDA.check(CUDA.case(dtypes, shape=Shape(3, 50, 35, 3, 90, 264), pooling=pooling))
        assert state.races == 0
