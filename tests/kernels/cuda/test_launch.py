"""What is launched, where, and what happens when a launch fails."""

import contextlib

import pytest
import torch

from eal_kernels.backends import cuda_backend
from eal_kernels.backends.cuda_backend import library
from eal_kernels.backends.interface import Options, allocate_saved
from tests.kernels.cases import GPU, Shape, assert_same, make_case
from tests.kernels.watch import Operations


@pytest.mark.parametrize(
    ("needed", "backward"), [("", 0), ("k", 1), ("x", 1), ("y", 1), ("q", 2), ("qkxy", 2)]
)
def test_there_is_one_forward_launch_and_at_most_two_backward(
    emulated, emulation, needed, backward
):
    before = emulation.launches
    emulated.check(emulated.case(), [name in needed for name in "qkxy"])
    assert emulation.launches - before == 1 + backward


def test_torch_is_asked_only_to_allocate(emulation):
    case = make_case("fp16+fp32").map(lambda t: t.transpose(0, 1).contiguous().transpose(0, 1))
    masks = case.options["source_mask"], case.options["target_mask"]
    options, saved = Options(1.0, 0.1, 1.0, "max"), allocate_saved(case.query, case.key, "max")
    with Operations() as seen:
        cuda_backend.forward(*case.tensors, None, *masks, options, saved)
        cuda_backend.backward(
            case.grad, case.query, case.key, case.target, masks[1], options, saved, (True,) * 4
        )
    assert set(seen.names) == {"aten.empty_like.default"}


def test_a_launch_is_on_the_tensors_device_and_its_stream_and_restores_the_callers(
    emulation, monkeypatch
):
    events = []

    @contextlib.contextmanager
    def guard(device):
        events.append(("enter", device, emulation.launches - before))
        yield
        events.append(("exit", device, emulation.launches - before))

    case, before = make_case(), emulation.launches
    monkeypatch.setattr(torch.cuda, "device", guard)
    monkeypatch.setattr(torch.Tensor, "get_device", lambda tensor: 3)
    library.current_stream.side_effect = lambda device: 2**40 + device
    saved = allocate_saved(case.query, case.key, "mean")
    cuda_backend.forward(*case.tensors, None, None, None, Options(1.0, 0.1, 1.0, "mean"), saved)
    assert events == [("enter", 3, 0), ("exit", 3, 1)]
    assert emulation.stream == 2**40 + 3


def test_a_cuda_error_in_either_pass_raises_with_cudas_message(emulated, emulation):
    case = emulated.case()
    mixed = emulated(*case.leaves())
    emulation.error = 9
    with pytest.raises(RuntimeError, match=r"eal_forward failed.*invalid configuration argument"):
        emulated(*case.tensors)
    with pytest.raises(RuntimeError, match=r"eal_backward failed.*invalid configuration argument"):
        mixed.sum().backward()


@pytest.mark.parametrize("function", ["eal_forward", "eal_backward"])
def test_a_library_with_other_structs_is_refused(emulation, function):
    with pytest.raises(RuntimeError, match="another version"):
        library.launch(function, bytes(8), -1)


@pytest.mark.parametrize(("ratio", "idle_tiles"), [(0.2, 3), (0.4, 2), (1.0, 0)])
def test_the_blocks_that_a_usual_sample_leaves_idle_come_last(
    emulated, emulation, ratio, idle_tiles
):
    case = emulated.case(shape=Shape(batch=2, sources=64), ratio=ratio)
    # Without the queries' and the targets' gradients, both launches are on the source side.
    needs = [False, True, True, False]
    emulation.dropped_blocks = 2 * idle_tiles
    emulated.check(case, needs)
    emulation.dropped_blocks = 2 * (idle_tiles + 1)
    assert emulated.forward(case).isnan().any()


def test_70000_sentences_fit_the_grid(emulated, emulation):
    emulation.dry_run = True
    case = emulated.case(shape=Shape(70_000, 2, 2, 1, 8, 8))
    mixed = emulated(*case.leaves())
    assert emulation.blocks == 140_000
    mixed.backward(case.grad)
    assert emulation.blocks == 140_000


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        (Shape(batch=2**29, sources=32), r"over 2\^31 - 1 blocks"),
        (Shape(targets=2**32 + 5), r"from 1 to 2\^30"),
        (Shape(heads=2**14, head_width=2**17), "too wide"),
    ],
)
def test_sizes_past_the_limits_raise_and_do_not_wrap(emulation, shape, message):
    batch, sources, targets, heads, head_width, width = shape
    query, key = (
        torch.empty(batch, n, heads, head_width, device="meta") for n in (targets, sources)
    )
    source, target = (torch.empty(batch, n, width, device="meta") for n in (sources, targets))
    options, saved = Options(1.0, 0.1, 1.0, "mean"), allocate_saved(query, key, "mean")
    emulation.dry_run = True
    with pytest.raises(RuntimeError, match=message):
        cuda_backend.forward(query, key, source, target, None, None, None, options, saved)


@pytest.mark.skipif(not GPU, reason="needs a GPU")
def test_a_library_that_was_built_runs_on_this_gpu():
    """The suite skips a backend that refuses, which must not pass for a test of the library."""
    if library.read_record().nvcc is None:
        pytest.skip(library.describe())
    assert library.why_unavailable(torch.device("cuda:0"), torch.float16) is None


@pytest.mark.skipif(not GPU, reason="streams need a GPU")
def test_work_is_ordered_on_the_current_stream(backend):
    case = backend.case(ratio=1.0)
    expected = backend.run(case)
    late = torch.zeros_like(case.target)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        actual = backend.run(case.but(target=late.copy_(case.target)))
    torch.cuda.synchronize()
    assert_same(actual, expected)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_tensors_on_a_second_gpu_run_there(backend):
    backend.check(backend.case().map(lambda tensor: tensor.to("cuda:1")))
    assert torch.cuda.current_device() == 0
