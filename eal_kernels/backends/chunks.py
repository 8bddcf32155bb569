"""The loss's matrix products, a chunk of tokens at a time, around any backend's row step.

Here `states` is [R, P, E]: each of R tokens in each of P passes. The gradients are those of the
total times `scale`, in fp32, so that the backward pass has only to multiply them.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from eal_kernels.backends.interface import PITCH, Backend, LossOptions

CHUNK_BYTES = 320 * 2**20
# Rows of logits in a chunk, if they fit. Fewer would spend their time on the weight's gradient.
CPU_ROWS, GPU_ROWS = 1024, 2048
CPU_STEP = 32  # tokens are taken in such steps, since oneDNN makes a plan for each shape
# A weight of more elements than this gets no whole copy in another dtype.
LARGE_WEIGHT = 2**26
BLOCK = 2**23  # elements of a temporary, where a product needs one


class Results(NamedTuple):
    """A gradient that was not asked for is empty."""

    summary: Tensor  # [R, P, 4], as `Backend.loss_rows` describes
    scale: Tensor
    grad_states: Tensor
    grad_weight: Tensor
    grad_bias: Tensor


def allocate(states: Tensor, weight: Tensor, needs: Sequence[bool]) -> Results:
    wide = torch.promote_types(states.dtype, torch.float32)
    shapes = zip((states.shape, weight.shape, weight.shape[:1]), needs, strict=True)
    return Results(
        states.new_empty((*states.shape[:2], 4), dtype=wide),
        states.new_ones((), dtype=wide),
        *(states.new_zeros(shape if needed else (0,), dtype=wide) for shape, needed in shapes),
    )


def is_late(weight: Tensor) -> bool:
    """Whether the weight's gradient waits for `late_gradient`, since its fp32 sum is too large."""
    return weight.dtype.itemsize == 2 and weight.numel() > LARGE_WEIGHT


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
        ignore_index: int,
    ) -> None:
        """The products run in `dtype`."""
        self.given, self.kept = len(labels), _worth_computing(labels, ignore_index)
        if self.kept is not None:
            states, labels = states.index_select(0, self.kept), labels[self.kept]
        (tokens, passes, width), entries = states.shape, len(weight)
        self.rows, self.options = backend.loss_rows, options
        ignored = labels == ignore_index
        stray = ((labels < 0) | (labels >= entries)) & ~ignored
        if labels.is_cpu and stray.any():
            raise ValueError(
                f"labels must be from 0 to {entries - 1} or ignore_index ({ignore_index}), "
                f"not {int(labels[stray][0])}"
            )
        self.labels = labels.clamp(0, entries - 1).masked_fill_(ignored, -1).contiguous()
        # Raising would make the host wait for any other device, so there the results are NaN.
        self.states = states.new_empty(states.shape, dtype=dtype).copy_(states)
        self.states.masked_fill_(ignored[:, None, None], 0.0)
        self.states.masked_fill_(stray[:, None, None], torch.nan)
        self.weight = weight if weight.numel() > LARGE_WEIGHT else weight.to(dtype)
        self.bias = None if bias is None else bias.to(dtype, copy=True)  # cuBLASLt needs it aligned
        self.late = is_late(weight)

        pitch = _round_up(entries, PITCH)
        most = min(CPU_ROWS if states.is_cpu else GPU_ROWS, CHUNK_BYTES // dtype.itemsize // pitch)
        self.chunks = _cut(tokens, max(1, most // passes))
        self.tokens = self.chunks[0].stop if self.chunks else 0
        direct = _sums_in_place(states.device, dtype) and self.weight.dtype == dtype
        most = BLOCK // max(width, passes * self.tokens)
        self.blocks = _cut(entries, entries if direct and not self.late else max(PITCH, most))
        if _has_cublas(states.device) and entries % PITCH and self.blocks[-1].start < pitch - PITCH:
            # cuBLAS's fastest kernels need multiples of 8, so a ragged end goes on its own.
            edge = pitch - PITCH
            self.blocks[-1:] = slice(self.blocks[-1].start, edge), slice(edge, entries)

    def forward(self, needs: Sequence[bool]) -> Results:
        needs_states, needs_weight, needs_bias = needs
        results = allocate(self.states, self.weight, needs)
        if any(needs) and self.states.dtype == torch.float16:
            results.scale.copy_(self._fp16_scale())
        scale, entries = results.scale if any(needs) else None, len(self.weight)
        for chunk, states, logits in self._each_chunk(entries):
            flat = logits.flatten(0, 1)
            for block in self.blocks:
                self._project(states, block, flat[:, block])
            summary = results.summary[chunk]
            self.rows(logits, self.labels[chunk], summary, scale, self.options, entries)
            for block in self.blocks:
                gradient = flat[:, block]
                if needs_states:
                    total = results.grad_states[chunk].flatten(0, 1)
                    _add_product(total, gradient, self.weight[block].to(states.dtype))
                if needs_weight:
                    _add_product(results.grad_weight[block], gradient.T, states)
                if needs_bias:
                    results.grad_bias[block] += gradient.sum(0, dtype=results.grad_bias.dtype)
        summary, grad_states = self._spread(results.summary), results.grad_states
        grad_states = self._spread(grad_states) if needs_states else grad_states
        return results._replace(summary=summary, grad_states=grad_states)

    def late_gradient(self, summary: Tensor, grad: Tensor) -> Tensor:
        """Return `grad` times the weight's gradient, making the logits again block by block.

        The products have the forward pass's shapes, so that their results round as those did.
        """
        result = self.weight.new_empty(self.weight.shape)
        summary = summary if self.kept is None else summary[self.kept]
        scale = self._fp16_scale() if self.states.dtype == torch.float16 else grad.new_ones(())
        for block in self.blocks:
            total = grad.new_zeros(result[block].shape)
            for chunk, states, logits in self._each_chunk(len(total)):
                flat = logits.flatten(0, 1)[:, : len(total)]
                self._project(states, block, flat)
                known = self.labels[chunk], summary[chunk], scale, self.options
                self.rows(logits, *known, len(total), block.start)
                _add_product(total, flat.T, states)
            result[block] = total.mul_(grad / scale)
        return result

    def _spread(self, rows: Tensor) -> Tensor:
        if self.kept is None:
            return rows
        return rows.new_zeros(self.given, *rows.shape[1:]).index_copy_(0, self.kept, rows)

    def _each_chunk(self, entries: int) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Yield a chunk's tokens, its states as a matrix, and room for its logits."""
        passes = self.states.shape[1]
        room = self.states.new_empty(self.tokens, passes, _round_up(entries, PITCH))
        for chunk in self.chunks:
            yield chunk, self.states[chunk].flatten(0, 1), room[: chunk.stop - chunk.start]

    def _project(self, states: Tensor, block: slice, out: Tensor) -> None:
        weight = self.weight[block].to(states.dtype).T
        if self.bias is None:
            torch.mm(states, weight, out=out)
        elif self.late:
            # cuBLASLt, which rounds otherwise, would serve only one of the two passes' layouts.
            out.copy_(self.bias[block]).addmm_(states, weight)
        else:
            torch.addmm(self.bias[block], states, weight, out=out)

    def _fp16_scale(self) -> Tensor:
        """Return the largest power of two by which no logit's gradient can overflow.

        The caller's loss scale is not known yet, and with none a rare word's gradient would be
        subnormal. A gradient is at most 1 + kl / 2 * (1 + gap / 2), where `gap` bounds how far a
        logit differs between the passes.
        """
        bound = self.states.new_ones((), dtype=torch.float32)
        if self.states.shape[1] == 2 and self.chunks:
            first, second = self.states.unbind(1)
            longest = [_longest(self.weight[block]) for block in self.blocks]
            gap = _longest(first.float() - second) * torch.stack(longest).max()
            # The logits' own rounding widens the gap by up to 2 ** -10 of their size.
            gap += _longest(self.states) * torch.stack(longest).max() * 2**-10
            bound += self.options.kl / 2 * (1 + gap / 2)
        return torch.exp2(15 - bound.log2().ceil())


def _worth_computing(labels: Tensor, ignore_index: int) -> Tensor | None:
    """On a CPU, where counting costs no wait, return the tokens without most of the padding."""
    if not labels.is_cpu:
        return None
    ignored = labels == ignore_index
    count = _round_up(len(labels) - int(ignored.sum()), CPU_STEP)
    return ignored.argsort(stable=True)[:count] if 0 < count < len(labels) else None


def _longest(rows: Tensor) -> Tensor:
    return torch.linalg.vector_norm(rows, dim=-1, dtype=torch.float32).max()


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


def _add_product(total: Tensor, left: Tensor, right: Tensor) -> None:
    if left.dtype == total.dtype:
        total.addmm_(left, right)
    # Torch would take a single row for a bias, which must have the factors' dtype.
    elif _sums_in_place(total.device, left.dtype) and min(total.shape) > 1:
        torch.addmm(total, left, right, out_dtype=total.dtype, out=total)
    elif left.dtype == torch.float16:
        total.addmm_(left.float(), right.float())  # the scaled product would overflow fp16
    else:
        total += left @ right
