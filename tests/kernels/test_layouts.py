"""Strides, alignment and offsets."""

import contextlib
import itertools
import mmap

import pytest
import torch
from filelock import FileLock, Timeout

from tests.kernels.cases import TENSORS, Shape, assert_matches_reference, sample


def padded(tensor, *size):
    """Return a buffer for a view, filled so that a read outside the view spoils the result."""
    return tensor.new_full(size, torch.nan if tensor.is_floating_point() else True)


def fused(tensor):
    """The second half of each row, as keys are of a fused key-value projection."""
    batch, length, *rest = tensor.shape
    return padded(tensor, batch, length, 2, *rest)[:, :, 1].copy_(tensor)


def time_major(tensor):
    return tensor.transpose(0, 1).contiguous().transpose(0, 1)


def head_major(tensor):
    """[B, H, length, Dh] in memory, and [B, E, length] for embeddings."""
    return tensor if tensor.ndim == 2 else tensor.transpose(1, 2).contiguous().transpose(1, 2)


def offset_by_one(tensor):
    return padded(tensor, tensor.numel() + 1)[1:].view(tensor.shape).copy_(tensor)


def every_other(tensor):
    return padded(tensor, *tensor.shape, 2)[..., 0].copy_(tensor)


def odd_rows(tensor):
    """An aligned start, with later rows that are not aligned."""
    *rest, width = tensor.shape
    return padded(tensor, *rest, width + 1)[..., :width].copy_(tensor)


def broadcast(tensor):
    return tensor[:1].expand_as(tensor)


LAYOUTS = (fused, time_major, head_major, offset_by_one, every_other, odd_rows, broadcast)


@pytest.mark.parametrize(
    ("layout", "dtypes", "pooling"),
    sample(
        itertools.product(LAYOUTS, ("fp32", "fp16", "fp16+fp32"), ("mean", "max")),
        [
            (fused, "fp16+fp32", "mean"),
            (time_major, "fp32", "mean"),
            (head_major, "fp16+fp32", "mean"),
            (head_major, "fp32", "max"),
            (offset_by_one, "fp16", "mean"),
            (offset_by_one, "fp32", "max"),
            (every_other, "fp16", "max"),
            (odd_rows, "fp16+fp32", "mean"),
            (broadcast, "fp32", "mean"),
        ],
    ),
)
def test_any_layout_is_right(backend, layout, dtypes, pooling):
    actual = backend.check(backend.case(dtypes, pooling=pooling).map(layout))
    assert all(result.is_contiguous() for result in actual.values())


def test_each_tensor_is_read_with_its_own_strides(backend):
    case = backend.case("fp16+fp32", shape=Shape(sources=11))
    backend.check(
        case.but(
            query=head_major(case.query),
            key=fused(case.key),
            source=time_major(case.source),
            target=odd_rows(case.target),
            grad=every_other(case.grad),
            source_mask=time_major(case.options["source_mask"]),
            target_mask=every_other(case.options["target_mask"]),
        )
    )


@pytest.mark.parametrize("name", [*TENSORS, "grad"])
def test_one_unaligned_tensor_among_aligned_ones_is_right(backend, name):
    case = backend.case("fp16+fp32")
    backend.check(case.but(**{name: offset_by_one(getattr(case, name))}))


def test_the_gradient_of_a_sum_has_stride_zero_and_is_right(backend):
    case = backend.case()
    backend.check(case.but(grad=case.grad.new_ones(()).expand_as(case.grad)))


@contextlib.contextmanager
def vast_memory(size, device, lock):
    """Lend `size` halves. On a GPU one worker at a time has them, and gives them back."""
    if device.type == "cpu":
        # Only the pages that are touched take memory.
        yield torch.frombuffer(mmap.mmap(-1, 2 * size), dtype=torch.float16)
        return
    with FileLock(lock):
        memory = torch.empty(size, dtype=torch.float16, device=device)
        try:
            yield memory
        finally:
            memory.untyped_storage().resize_(0)  # views of it outlive this block
            torch.cuda.empty_cache()


def test_a_gpus_memory_is_given_back_before_the_next_worker_takes_it(tmp_path, monkeypatch):
    held = []

    def empty_cache():
        with pytest.raises(Timeout):
            FileLock(tmp_path / "lock").acquire(blocking=False)
        held.append(view.untyped_storage().nbytes())

    monkeypatch.setattr(torch.cuda, "empty_cache", empty_cache)
    with vast_memory(2**31, torch.device("meta"), tmp_path / "lock") as memory:
        view = memory[1:]
    assert held == [0]


@pytest.mark.parametrize("axis", [0, 1], ids=["batch", "length"])
def test_offsets_past_two_to_the_31_do_not_overflow(backend, axis, tmp_path_factory):
    case = backend.case("fp16", shape=Shape(3, 3, 3), ratio=1.0, source_mask=None, target_mask=None)
    # The stride itself fits 32 bits and twice the stride does not.
    stride, room = 2**30 + 1024, 1024
    offsets = itertools.count(0, room)

    def spread(tensor):
        strides = list(tensor.stride())
        strides[axis] = stride
        return memory.as_strided(tensor.shape, strides, next(offsets)).copy_(tensor)

    lock = tmp_path_factory.getbasetemp().parent / "vast-memory.lock"  # all workers' folder
    with vast_memory(2 * stride + 5 * room, backend.device, lock) as memory:
        actual = backend.run(case.map(spread))
    assert_matches_reference(actual, case)
