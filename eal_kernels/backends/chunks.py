"""The loss's matrix products, a chunk of tokens at a time, around any backend's row step.

Here `states` is [R, P, E]: each of R tokens in each of P passes. The gradients are in fp32 and
carry a factor, `scale`, so that the backward pass has only to multiply them.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from eal_kernels.backends.interface import PITCH, Backend, LossOptions

CPU_STEP = 32  # tokens are taken in such steps, since oneDNN makes a plan for each shape
BLOCK = 2**23  # elements of a temporary, where a product needs one
_FP16_ROOM = 2.0**15  # half of fp16's range, which leaves a margin for the bound's own rounding
_EXPONENT_BITS = 0x7F800000  # of an fp32


class Limits(NamedTuple):
    """What a device may spend on speed."""

    rows: int  # of logits in a chunk
    chunk_bytes: int
    largest_cast: float  # a weight of more elements is cast a block at a time, for each product


LEAN = Limits(rows=1024, chunk_bytes=320 * 2**20, largest_cast=2**26)


def gpu_limits(memory: int) -> Limits:
    """Each chunk reads and writes the weight's whole gradient, which only a long chunk hides."""
    return Limits(rows=8192, chunk_bytes=min(2**30, memory // 32), largest_cast=math.inf)


@functools.cache
def limits_of(device: torch.device) -> Limits:
    # Not the free memory: other chunks would round otherwise, and results must repeat.
    if device.type == "cuda":
        return gpu_limits(torch.cuda.get_device_properties(device).total_memory)
    return LEAN


class Results(NamedTuple):
    """A gradient that was not asked for is empty."""

    terms: Tensor  # [R, 2 * P - 1], as `Backend.loss_rows` describes
    scale: Tensor
    grad_states: Tensor
    grad_weight: Tensor
    grad_bias: Tensor


def allocate(states: Tensor, weight: Tensor, needs: Sequence[bool]) -> Results:
    tokens, passes, _ = states.shape
    wide = torch.promote_types(states.dtype, torch.float32)
    gradients = zip((states.shape, weight.shape, weight.shape[:1]), needs, strict=True)
    shapes = (tokens, 2 * passes - 1), (), *(shape if needed else 0 for shape, needed in gradients)
    return Results(*(states.new_empty(shape, dtype=wide) for shape in shapes))


class Chunks:
    def __init__(
        self,
        backend: Backend,
        states: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        labels: Tensor,
        dtype: torch.dtype,
        options: LossOptions,
    ) -> None:
        """The products run in `dtype`."""
        self.rows, self.options = backend.loss_rows, options
        self.all_tokens, self.computed = len(labels), None
        ignored = labels == options.ignore_index
        if labels.is_cpu:  # any other device would make the host wait
            _check_labels(labels[~ignored], len(weight), options.ignore_index)
            self.computed = _worth_computing(ignored)
        states, ignored = self._take(states), self._take(ignored)
        self.labels = self._take(labels).contiguous()
        self.states = states.new_empty(states.shape, dtype=dtype).copy_(states)
        self.states.masked_fill_(ignored.view(-1, 1, 1), 0.0)

        (tokens, passes, width), entries, device = states.shape, len(weight), states.device
        limits = limits_of(device)
        self.weight = weight if weight.numel() > limits.largest_cast else weight.to(dtype)
        self.bias = None if bias is None else bias.to(dtype, copy=True)  # cuBLASLt needs it aligned
        self.pitch = _round_up(entries, PITCH)
        rows = min(limits.rows, limits.chunk_bytes // dtype.itemsize // self.pitch)
        self.chunks = _cut(tokens, max(1, rows // passes))
        self.tokens = self.chunks[0].stop if self.chunks else 0
        direct = _sums_in_place(device, dtype) and self.weight.dtype == dtype
        most = BLOCK // max(width, passes * self.tokens)
        self.blocks = _cut(entries, entries if direct else max(PITCH, most))
        edge = self.pitch - PITCH
        if _has_cublas(device) and entries % PITCH and self.blocks[-1].start < edge:
            # cuBLAS's fastest kernels need multiples of 8, so a ragged end goes on its own.
            self.blocks[-1:] = slice(self.blocks[-1].start, edge), slice(edge, entries)

    def run(self, factors: Tensor | None, needs: Sequence[bool]) -> Results:
        """Return each token's terms, and the gradients of their sum.

        `factors` is [R, 1] or has the terms' shape, and is 0 at ignored tokens. It multiplies the
        terms of that sum, as `kl` does the divergence.
        """
        results = allocate(self.states, self.weight, needs)
        terms, scale, grad_states, grad_weight, grad_bias = results
        needs_states, needs_weight, needs_bias = needs
        if self.states.dtype == torch.float16 and any(needs) and self.chunks:
            self._fill_fp16_scale(scale, factors)
        else:
            scale.fill_(1.0)
        if not self.chunks:
            grad_weight.zero_()
            grad_bias.zero_()
        factors = (scale if factors is None else self._take(factors) * scale).expand_as(terms)

        passes, entries = self.states.shape[1], len(self.weight)
        room = self.states.new_empty(self.tokens, passes, self.pitch)
        for chunk in self.chunks:
            states, logits = self.states[chunk].flatten(0, 1), room[: chunk.stop - chunk.start]
            parts = [(block, logits.flatten(0, 1)[:, block]) for block in self.blocks]
            for block, part in parts:
                self._project(states, block, part)
            wanted = factors[chunk] if any(needs) else None
            self.rows(logits, self.labels[chunk], terms[chunk], wanted, self.options, entries)
            for block, gradient in parts:
                if needs_states:
                    total, weight = grad_states[chunk].flatten(0, 1), self._cast(block)
                    _product(total, gradient, weight, add=block.start > 0)
                if needs_weight:
                    _product(grad_weight[block], gradient.T, states, add=chunk.start > 0)
                if needs_bias:
                    _put(grad_bias[block], gradient.sum(0, dtype=scale.dtype), add=chunk.start > 0)
        grad_states = self._spread(grad_states) if needs_states else grad_states
        return Results(self._spread(terms), scale, grad_states, grad_weight, grad_bias)

    def _take(self, rows: Tensor) -> Tensor:
        return rows if self.computed is None else rows.index_select(0, self.computed)

    def _spread(self, rows: Tensor) -> Tensor:
        if self.computed is None:
            return rows
        return rows.new_zeros(self.all_tokens, *rows.shape[1:]).index_copy_(0, self.computed, rows)

    def _cast(self, block: slice) -> Tensor:
        return self.weight[block].to(self.states.dtype)

    def _project(self, states: Tensor, block: slice, out: Tensor) -> None:
        if self.bias is None:
            torch.mm(states, self._cast(block).T, out=out)
        else:
            torch.addmm(self.bias[block], states, self._cast(block).T, out=out)

    def _fill_fp16_scale(self, scale: Tensor, factors: Tensor | None) -> None:
        """Take the largest power of two by which no logit's gradient can overflow.

        The caller's loss scale is not known yet, and with none a rare word's gradient would be
        subnormal. A gradient is at most 1 + kl / 2 * (1 + gap / 2) times the largest of `factors`.
        """
        half_kl = self.options.kl / 2
        if factors is None and not half_kl:
            scale.fill_(_FP16_ROOM)
            return
        scale.fill_((1 + half_kl) / _FP16_ROOM)
        if half_kl:
            scale.addcmul_(*self._gap_bound(), value=half_kl / 2 / _FP16_ROOM)
        if factors is not None:
            scale.mul_(factors.abs().max().clamp_(min=1e-30))
        scale.reciprocal_().view(torch.int32).bitwise_and_(_EXPONENT_BITS)

    def _gap_bound(self) -> tuple[Tensor, Tensor]:
        """Return two lengths whose product bounds how far a logit differs between the passes."""
        first, second = self.states.unbind(1)
        # The logits' own rounding widens the gap by up to 2 ** -10 of their size.
        apart = _lengths(first - second).add_(_lengths(first), alpha=2**-10)
        longest = (_lengths(self.weight[block]).max() for block in self.blocks)
        return apart.max(), functools.reduce(torch.maximum, longest)


def _check_labels(real: Tensor, entries: int, ignore_index: int) -> None:
    stray = real[(real < 0) | (real >= entries)]
    if len(stray):
        raise ValueError(
            f"labels must be from 0 to {entries - 1} or ignore_index ({ignore_index}), "
            f"not {int(stray[0])}"
        )


def _worth_computing(ignored: Tensor) -> Tensor | None:
    """Return the tokens without most of the padding, or None for all of them."""
    count = _round_up(len(ignored) - int(ignored.sum()), CPU_STEP)
    return ignored.argsort(stable=True)[:count] if 0 < count < len(ignored) else None


def _lengths(rows: Tensor) -> Tensor:
    return torch.linalg.vector_norm(rows, dim=-1, dtype=torch.float32)


def _round_up(size: int, step: int) -> int:
    return -(-size // step) * step


def _cut(size: int, most: int) -> list[slice]:
    """Cut a range into nearly equal parts of `most` or less, at multiples of 8 if it can."""
    unit = PITCH if most >= PITCH else 1
    if size > most:
        most = _round_up(-(-size // -(-size // (most // unit * unit))), unit)
    return list(itertools.starmap(slice, itertools.pairwise([*range(0, size, most), size])))


def _has_cublas(device: torch.device) -> bool:
    return device.type == "cuda" and torch.version.cuda is not None


def _sums_in_place(device: torch.device, dtype: torch.dtype) -> bool:
    """Whether a product in `dtype` can add into fp32 with no temporary."""
    if dtype.itemsize > 2 or not _has_cublas(device):
        return dtype.itemsize > 2
    if dtype == torch.float16:
        return not torch.backends.cuda.matmul.allow_fp16_accumulation  # torch refuses both at once
    return _capability(device) >= (8, 0)


_capability = functools.cache(torch.cuda.get_device_capability)


def _product(total: Tensor, left: Tensor, right: Tensor, add: bool) -> None:
    """Add `left @ right` to `total`, or write it there, which spares a gradient its zero-fill."""
    if left.dtype == total.dtype:
        total.addmm_(left, right, beta=int(add))
    # Torch would take a single row for a bias, which must have the factors' dtype.
    elif _sums_in_place(total.device, left.dtype) and min(total.shape) > 1:
        torch.addmm(total, left, right, beta=int(add), out_dtype=total.dtype, out=total)
    elif left.dtype == torch.float16:  # the scaled product would overflow fp16
        total.addmm_(left.float(), right.float(), beta=int(add))
    else:
        _put(total, left @ right, add)


def _put(total: Tensor, part: Tensor, add: bool) -> None:
    if add:
        total.add_(part)
    else:
        total.copy_(part)
