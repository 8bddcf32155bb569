"""What reaches Triton's cache and the driver."""

import random

import pytest
import torch

from eal_kernels.backends.triton_backend.forward_kernel import mix_rows
from tests.kernels.triton import stub_gpu
from tests.kernels.triton.stub_gpu import Call, LossCall

SMALL = {"heads": 2, "head_dim": 16, "width": 32}


@pytest.mark.parametrize("layout", ["contiguous", "time-major", "head-major", "every-other"])
@pytest.mark.parametrize("width", [32, 24, 50])
def test_200_random_shapes_compile_each_kernel_once(compiler, layout, width):
    rng = random.Random(0)

    def size():
        return rng.choice([1, 2, 16, 32, 64, rng.randint(1, 80), rng.randint(1, 80)])

    calls = [Call(size(), size(), size(), 2, width // 2, width, layout=layout) for _ in range(200)]
    keys = compiler(stub_gpu.cache_keys, calls)
    assert len(keys) == 600
    assert len({tritons for _, tritons in keys}) == 3


def test_the_losss_kernel_is_compiled_once_for_all_vocabularies_and_batches(compiler):
    calls = [LossCall(tokens=n, entries=v) for n in (1, 16, 33) for v in (1, 16, 77, 2**18)]
    seen = compiler(stub_gpu.launches, calls).launches
    assert [launch.grid[0] for launch in seen] == [call.tokens for call in calls]
    assert len({launch.binary for launch in seen}) == 1


def test_the_backends_cache_tells_apart_all_that_tritons_does(compiler):
    rng = random.Random(0)
    calls = [
        Call(
            *(rng.choice([1, 3, 16]) for _ in range(3)),
            **SMALL,
            dtype=rng.choice([torch.float16, torch.bfloat16, torch.float32]),
            pooling=rng.choice(["mean", "max", "min"]),
            layout=rng.choice(["contiguous", "offset", "every-other", "padded-rows"]),
            masks=rng.random() < 0.5,
            needs=(True, *(rng.random() < 0.5 for _ in range(3))),
            tf32=rng.random() < 0.5,
        )
        for _ in range(1000)
    ]
    keys = set(compiler(stub_gpu.cache_keys, calls))
    assert len({tritons for _, tritons in keys}) > 100
    assert len({ours for ours, _ in keys}) == len(keys)


def test_fusion_does_not_follow_tritons_default(compiler):
    assert compiler(stub_gpu.fusion_where_it_is_off_by_default, Call(**SMALL)) == [True] * 4


def test_a_cached_launch_gives_the_driver_what_tritons_own_gives(compiler):
    seen = compiler(stub_gpu.repeated_launches, Call(**SMALL))
    assert len(seen) == 6
    assert seen[1::2] == seen[::2]


def test_launches_go_to_the_tensors_device_and_its_current_stream(compiler):
    devices = [1, 0, 1, 0]
    outcome = compiler(stub_gpu.launches, [Call(**SMALL, device=device) for device in devices])
    expected = [(device, device, 100 + device) for device in devices for _ in range(3)]
    assert [(each.current, each.loaded_on, each.stream) for each in outcome.launches] == expected
    assert outcome.devices_after == [0, 0, 0, 0]


def test_70000_sentences_use_only_the_grids_long_axis(compiler):
    seen = compiler(stub_gpu.launches, [Call(70_000, 2, 2, **SMALL)]).launches
    assert [launch.grid for launch in seen] == [(70_000, 1, 1), (210_000, 1, 1), (140_000, 1, 1)]


def test_a_grid_past_the_long_axis_is_refused():
    with pytest.raises(ValueError, match="Split the batch"):
        mix_rows.launch(0, 2**31, (), (), ())


@pytest.mark.parametrize("layout", ["contiguous", "offset", "every-other"])
def test_torch_is_asked_only_for_empty_buffers(compiler, layout):
    """So there is no other launch (a fill, a copy, a cast) and no wait for the device."""
    assert compiler(stub_gpu.torch_calls, Call(**SMALL, layout=layout)) == {
        "aten.new_empty.default": 5,
        "aten.empty_like.default": 1,
    }
