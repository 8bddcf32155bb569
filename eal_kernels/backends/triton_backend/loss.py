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
_TILE = tl.constexpr(LANES.value * VECTOR.value)
_LOWEST = tl.constexpr(-3.0e38)  # not -inf, since a lane that has seen no entry subtracts it


class Sums(NamedTuple):
    """What each lane has seen of one pass."""

    top: tl.tensor  # the largest logit
    total: tl.tensor  # of exp(logit - top)
    gaps: tl.tensor  # of exp(logit - top) * (the first pass's logit - the second's)
    logits: tl.tensor


class Softmax(NamedTuple):
    top: tl.tensor
    inverse: tl.tensor  # of the sum of exp(logit - top)
    mean_gap: tl.tensor


@triton.jit
def tile(start: tl.tensor, entries: tl.tensor) -> tl.tuple:
    """Return a tile's columns, and which lie in a vector that holds an entry.

    A mask that ended within a vector would turn all wide loads into narrow ones.
    """
    starts = start + tl.arange(0, LANES)[:, None] * VECTOR
    columns = starts + tl.arange(0, VECTOR)[None, :]
    return columns, tl.broadcast_to(starts < entries, (LANES, VECTOR))


@triton.jit
def capped(logits: tl.tensor, softcap: tl.tensor) -> tl.tensor:
    """Return softcap * tanh(logits / softcap). The interpreter lacks libdevice's tanh."""
    z = logits * (1.0 / softcap)
    square, decay = z * z, tl.exp(-2.0 * tl.abs(z))
    # Near 0, where 1 - decay cancels, five steps of tanh's continued fraction are as exact as fp32.
    near = square < 1.0
    far_above = tl.where(z < 0.0, decay - 1.0, 1.0 - decay) * softcap
    above = tl.where(near, logits * (945.0 + square * (105.0 + square)), far_above)
    return above / tl.where(near, 945.0 + square * (420.0 + square * 15.0), 1.0 + decay)


@triton.jit
def load(
    addresses: tl.tensor, present: tl.tensor, softcap: tl.tensor, CAPPED: tl.constexpr
) -> tl.tensor:
    logits = tl.load(addresses, present).to(tl.float32)
    if CAPPED:
        logits = capped(logits, softcap)
    return logits


@triton.jit
def gap_between(logits: tl.tensor, others: tl.tensor) -> tl.tensor:
    # A word that a logit of -inf bans has no probability, and must not make a sum NaN.
    gap = logits - others
    return tl.where(tl.abs(gap) < float("inf"), gap, 0.0)


@triton.jit
def no_sums() -> Sums:
    zeros = tl.zeros((LANES,), tl.float32)
    return Sums(zeros + _LOWEST, zeros, zeros, zeros)


@triton.jit
def add_tile(sums: Sums, logits: tl.tensor, gap: tl.tensor, exists: tl.tensor) -> Sums:
    masked = tl.where(exists, logits, float("-inf"))
    top = tl.maximum(sums.top, tl.max(masked, 1))
    shrink, weights = tl.exp(sums.top - top), tl.exp(masked - top[:, None])
    gaps = sums.gaps
    if gap is not None:
        gaps = gaps * shrink + tl.sum(weights * gap, 1)
    total = sums.total * shrink + tl.sum(weights, 1)
    return Sums(top, total, gaps, sums.logits + tl.sum(tl.where(exists, logits, 0.0), 1))


@triton.jit
def summarise(
    sums: Sums,
    term: tl.tensor,
    right: tl.tensor,
    stray: tl.tensor,
    on_label: tl.tensor,
    on_each: tl.tensor,
) -> Softmax:
    """Store a pass's cross-entropy in `term`. `right` is the label's logit."""
    top = tl.max(sums.top, 0)
    shrink = tl.exp(sums.top - top)
    total = tl.where(stray, float("nan"), tl.sum(sums.total * shrink, 0))  # reaches every result
    # With no smoothing, a logit of -inf must not give NaN.
    smoothed = tl.where(on_each > 0, on_each * tl.sum(sums.logits, 0), 0.0)
    tl.store(term, tl.log(total) + (top - (on_label * right + smoothed)))
    return Softmax(top, 1.0 / total, tl.sum(sums.gaps * shrink, 0) / total)


@triton.jit
def uncapped(
    gradient: tl.tensor, logits: tl.tensor, softcap: tl.tensor, CAPPED: tl.constexpr
) -> tl.tensor:
    """Carry the gradient of capped `logits` back through the cap."""
    if CAPPED:
        tanh = logits * (1.0 / softcap)
        gradient *= 1.0 - tanh * tanh
    return gradient


def _loss_rows(
    logits: tl.tensor,
    labels: tl.tensor,
    terms: tl.tensor,
    factors: tl.tensor,
    entries: tl.int32,
    pitch: tl.int64,
    token_stride: tl.int64,
    term_stride: tl.int64,
    ignore_index: tl.int64,
    on_label: tl.float32,
    on_each: tl.float32,
    half_kl: tl.float32,
    softcap: tl.float32,
    PASSES: tl.constexpr,
    CAPPED: tl.constexpr,
) -> None:
    token = tl.program_id(0).to(tl.int64)
    # This changes no value. It lets the compiler prove that 16-byte loads are aligned.
    pitch = tl.cast(pitch, tl.int64) // VECTOR * VECTOR
    first_row = logits + token * PASSES * pitch
    second_row = first_row + pitch
    terms += token * (2 * PASSES - 1)
    label = tl.load(labels + token)

    if label == ignore_index:
        for term in tl.static_range(2 * PASSES - 1):
            tl.store(terms + term, 0.0)
        if factors is not None:
            for start in range(0, entries, _TILE):
                columns, present = tile(start, entries)
                zeros = tl.zeros((LANES, VECTOR), tl.float32)
                tl.store(first_row + columns, zeros, present)
                if PASSES == 2:
                    tl.store(second_row + columns, zeros, present)
        return

    stray = (label < 0) | (label >= entries)
    place = tl.where(stray, 0, label).to(tl.int32)
    first_sums, second_sums = no_sums(), no_sums()
    for start in range(0, entries, _TILE):
        columns, present = tile(start, entries)
        x = load(first_row + columns, present, softcap, CAPPED)
        if PASSES == 2:
            y = load(second_row + columns, present, softcap, CAPPED)
            gap = gap_between(x, y)
            first_sums = add_tile(first_sums, x, gap, columns < entries)
            second_sums = add_tile(second_sums, y, gap, columns < entries)
        else:
            first_sums = add_tile(first_sums, x, None, columns < entries)
    right = load(first_row + place, None, softcap, CAPPED)
    first = summarise(first_sums, terms, right, stray, on_label, on_each)
    if PASSES == 2:
        right = load(second_row + place, None, softcap, CAPPED)
        second = summarise(second_sums, terms + 1, right, stray, on_label, on_each)
        tl.store(terms + 2, (first.mean_gap - second.mean_gap) * 0.5)

    if factors is not None:
        tl.debug_barrier()  # the label's logit is about to be overwritten
        factors += token * token_stride
        first_factor = tl.load(factors)
        if PASSES == 2:
            second_factor = tl.load(factors + term_stride)
            pull = tl.load(factors + 2 * term_stride) * half_kl
        # From the row's end, since what the first sweep read last is likeliest to be in the cache.
        last = (entries - 1) // _TILE * _TILE
        for done in range(0, entries, _TILE):
            columns, present = tile(last - done, entries)
            wanted = tl.where(columns == place, on_label + on_each, on_each)
            x = load(first_row + columns, present, softcap, CAPPED)
            p = tl.exp(x - first.top) * first.inverse
            of_x = first_factor * (p - wanted)
            if PASSES == 2:
                y = load(second_row + columns, present, softcap, CAPPED)
                q = tl.exp(y - second.top) * second.inverse
                gap = gap_between(x, y)
                of_x += pull * ((p - q) + p * (gap - first.mean_gap))
                of_y = second_factor * (q - wanted) + pull * ((q - p) + q * (second.mean_gap - gap))
                tl.store(second_row + columns, uncapped(of_y, y, softcap, CAPPED), present)
            tl.store(first_row + columns, uncapped(of_x, x, softcap, CAPPED), present)


row_kernel = Kernel(_loss_rows, warps=_WARPS, registers=64)  # two programs to a multiprocessor


def loss_rows(
    logits: Tensor,
    labels: Tensor,
    terms: Tensor,
    factors: Tensor | None,
    options: LossOptions,
    entries: int,
) -> None:
    tokens, passes, pitch = logits.shape
    row_kernel.launch(
        logits.get_device(),
        tokens,
        (logits, labels, terms, factors),
        (
            entries, pitch, *((0, 0) if factors is None else factors.stride()),
            options.ignore_index,
            options.on_label, options.on_each, options.kl / 2, options.softcap or 0.0,
        ),
        (passes, options.softcap is not None),
    )  # fmt: skip
