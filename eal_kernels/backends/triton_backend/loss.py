"""The loss's row kernel. A program takes one token: its row of logits in each pass."""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from eal_kernels.backends.interface import LossOptions
from eal_kernels.backends.triton_backend.launch import Kernel
from eal_kernels.backends.triton_backend.tiles import VECTOR

# A tile is [LANES, VECTOR]. Each lane keeps sums of its own, so the sweep's loop has no barrier.
LANES = tl.constexpr(512)
_WARPS = 16
_LOWEST = tl.constexpr(-3.0e38)  # not -inf, since a lane that has seen no entry subtracts it


class Sums(NamedTuple):
    """What each lane has seen of one pass."""

    top: tl.tensor  # the largest logit
    total: tl.tensor  # of exp(logit - top)
    gaps: tl.tensor  # of exp(logit - top) * (logit - the other pass's)
    logits: tl.tensor


class Softmax(NamedTuple):
    top: tl.tensor
    total: tl.tensor
    mean_gap: tl.tensor


@triton.jit
def tile(start: tl.tensor, entries: tl.tensor) -> tl.tuple:
    """Return a tile's columns, and which lie in a vector that holds an entry."""
    starts = start + tl.arange(0, LANES)[:, None] * VECTOR
    columns = starts + tl.arange(0, VECTOR)[None, :]
    return columns, tl.broadcast_to(starts < entries, (LANES, VECTOR))


@triton.jit
def load(row: tl.tensor, columns: tl.tensor, present: tl.tensor, entries: tl.tensor) -> tl.tensor:
    # A mask that ended within a vector would turn all wide loads into narrow ones.
    return tl.where(columns < entries, tl.load(row + columns, present).to(tl.float32), 0.0)


@triton.jit
def no_sums() -> Sums:
    zeros = tl.zeros((LANES,), tl.float32)
    return Sums(zeros + _LOWEST, zeros, zeros, zeros)


@triton.jit
def add_tile(sums: Sums, own: tl.tensor, other: tl.tensor, exists: tl.tensor) -> Sums:
    masked = tl.where(exists, own, float("-inf"))
    top = tl.maximum(sums.top, tl.max(masked, 1))
    shrink, weights = tl.exp(sums.top - top), tl.exp(masked - top[:, None])
    gaps = sums.gaps
    if other is not None:
        gaps = gaps * shrink + tl.sum(weights * (own - other), 1)
    return Sums(top, sums.total * shrink + tl.sum(weights, 1), gaps, sums.logits + tl.sum(own, 1))


@triton.jit
def summarise(
    sums: Sums, summary: tl.tensor, right: tl.tensor, on_label: tl.tensor, on_each: tl.tensor
) -> Softmax:
    top = tl.max(sums.top, 0)
    shrink = tl.exp(sums.top - top)
    total = tl.sum(sums.total * shrink, 0)
    mean_gap = tl.sum(sums.gaps * shrink, 0) / total
    # With no smoothing, a logit of -inf must not give NaN.
    smoothed = tl.where(on_each > 0, on_each * tl.sum(sums.logits, 0), 0.0)
    tl.store(summary, top)
    tl.store(summary + 1, total)
    tl.store(summary + 2, mean_gap)
    tl.store(summary + 3, tl.log(total) + (top - (on_label * right + smoothed)))
    return Softmax(top, total, mean_gap)


@triton.jit
def recall(summary: tl.tensor) -> Softmax:
    return Softmax(tl.load(summary), tl.load(summary + 1), tl.load(summary + 2))


def _loss_rows(
    logits: tl.tensor,
    labels: tl.tensor,
    summary: tl.tensor,
    scale: tl.tensor,
    entries: tl.int32,
    pitch: tl.int64,
    first_entry: tl.int32,
    on_label: tl.float32,
    on_each: tl.float32,
    half_kl: tl.float32,
    PASSES: tl.constexpr,
    KNOWN: tl.constexpr,
) -> None:
    token = tl.program_id(0).to(tl.int64)
    # This changes no value. It lets the compiler prove that 16-byte loads are aligned.
    pitch = tl.cast(pitch, tl.int64) // VECTOR * VECTOR
    first_row = logits + token * PASSES * pitch
    second_row = first_row + pitch
    summary += token * PASSES * 4
    label = tl.load(labels + token)

    if label < 0:
        if not KNOWN:
            tl.store(summary + tl.arange(0, PASSES * 4), 0.0)
        if scale is not None:
            for start in range(0, entries, LANES * VECTOR):
                columns, present = tile(start, entries)
                zeros = tl.zeros((LANES, VECTOR), tl.float32)
                tl.store(first_row + columns, zeros, present)
                if PASSES == 2:
                    tl.store(second_row + columns, zeros, present)
        return

    if KNOWN:
        first = recall(summary)
        if PASSES == 2:
            second = recall(summary + 4)
    else:
        first_sums, second_sums = no_sums(), no_sums()
        for start in range(0, entries, LANES * VECTOR):
            columns, present = tile(start, entries)
            x = load(first_row, columns, present, entries)
            if PASSES == 2:
                y = load(second_row, columns, present, entries)
                first_sums = add_tile(first_sums, x, y, columns < entries)
                second_sums = add_tile(second_sums, y, x, columns < entries)
            else:
                first_sums = add_tile(first_sums, x, None, columns < entries)
        right = tl.load(first_row + label, label < entries, float("nan")).to(tl.float32)
        first = summarise(first_sums, summary, right, on_label, on_each)
        if PASSES == 2:
            right = tl.load(second_row + label, label < entries, float("nan")).to(tl.float32)
            second = summarise(second_sums, summary + 4, right, on_label, on_each)
        tl.debug_barrier()  # the label's logit is about to be overwritten

    if scale is not None:
        factor = tl.load(scale)
        place = (label - first_entry).to(tl.int32)
        for start in range(0, entries, LANES * VECTOR):
            columns, present = tile(start, entries)
            wanted = tl.where(columns == place, on_label + on_each, on_each)
            x = load(first_row, columns, present, entries)
            p = tl.exp(x - first.top) * (1.0 / first.total)
            if PASSES == 2:
                y = load(second_row, columns, present, entries)
                q = tl.exp(y - second.top) * (1.0 / second.total)
                pull = (p - q) + p * ((x - y) - first.mean_gap)
                tl.store(first_row + columns, (p - wanted + half_kl * pull) * factor, present)
                pull = (q - p) + q * ((y - x) - second.mean_gap)
                tl.store(second_row + columns, (q - wanted + half_kl * pull) * factor, present)
            else:
                tl.store(first_row + columns, (p - wanted) * factor, present)


row_kernel = Kernel(_loss_rows, warps=_WARPS)


def loss_rows(
    logits: Tensor,
    labels: Tensor,
    summary: Tensor,
    scale: Tensor | None,
    options: LossOptions,
    entries: int,
    first_entry: int | None = None,
) -> None:
    tokens, passes, pitch = logits.shape
    row_kernel.launch(
        logits.get_device(),
        tokens,
        (logits, labels, summary, scale),
        (
            entries, pitch, first_entry or 0,
            options.on_label, options.on_each, options.kl / 2,
        ),
        (passes, first_entry is not None),
    )  # fmt: skip
