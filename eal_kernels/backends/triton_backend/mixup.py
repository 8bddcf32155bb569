"""The mixup's launches: one forward and at most two backward."""

import functools

import torch
from torch import Tensor

from eal_kernels.backends.interface import Gradients, Options, Saved
from eal_kernels.backends.triton_backend import tiles
from eal_kernels.backends.triton_backend.backward_kernels import (
    attention_gradients,
    embedding_gradients,
)
from eal_kernels.backends.triton_backend.forward_kernel import mix_rows
from eal_kernels.backends.triton_backend.support import INTERPRETED

# Arithmetic on Triton's constants is slow in Python.
_SLOTS, _TARGETS, _VECTOR = tiles.SLOTS.value, tiles.TARGETS.value, tiles.VECTOR.value
_ANY, _UNIT, _ALIGNED = tiles.ANY_STRIDES.value, tiles.UNIT_STRIDE.value, tiles.ALIGNED.value


def forward(
    query: Tensor,
    key: Tensor,
    source: Tensor,
    target: Tensor,
    draws: Tensor | None,
    source_mask: Tensor | None,
    target_mask: Tensor | None,
    options: Options,
    saved: Saved,
) -> Tensor:
    batch, targets, heads, head_dim = query.shape
    _, sources, width = source.shape
    ratio, gamma, scale, pooling = options
    device = query.get_device()
    mixed = source.new_empty((batch, sources, width))
    winners = None if pooling == "mean" else saved.winners
    layouts = _layout(query), _layout(key), _layout(source), _layout(target)
    precision = _precision(query.dtype, "fp16")
    mix_rows.launch(
        device,
        batch * -(-sources // _SLOTS),
        (
            query, key, source, target, draws, source_mask, target_mask,
            mixed, saved.weights, winners, saved.rows,
        ),
        (
            *query.stride(), *key.stride(), *source.stride(), *target.stride(),
            *_mask_strides(source_mask), *_mask_strides(target_mask), batch, sources, targets,
            ratio, scale / heads if pooling == "mean" else scale, gamma, 1.0 - gamma,
        ),
        (
            *layouts, pooling, heads, head_dim, width,
            precision, *_tile_widths(device, precision, query.dtype, layouts),
        ),
    )  # fmt: skip
    return mixed


def backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    target: Tensor,
    target_mask: Tensor | None,
    options: Options,
    saved: Saved,
    needs: tuple[bool, ...],
) -> Gradients:
    batch, targets, heads, head_dim = query.shape
    _, sources, width = grad.shape
    _, gamma, scale, pooling = options
    needs_query, needs_key, needs_source, needs_target = needs
    device = query.get_device()
    slot_tiles, target_tiles = -(-sources // _SLOTS), -(-targets // _TARGETS)
    mask_strides = _mask_strides(target_mask)
    # Gradients span more than fp16's range: a loss scale lifts them past 65,504, and a small
    # weight sinks them below 6e-8. TF32 has fp16's precision with fp32's range.
    precision = _precision(query.dtype, "tf32")

    d_logits = torch.empty_like(saved.weights) if needs_query or needs_key else None
    d_target = target.new_empty((batch, targets, width)) if needs_target else None
    d_source = grad.new_empty((batch, sources, width)) if needs_source else None
    roles = (0 if d_logits is None else slot_tiles, target_tiles if needs_target else 0)
    programs = batch * (sum(roles) + (slot_tiles if needs_source else 0))
    if programs:
        layouts = _layout(grad), _layout(target)
        embedding_gradients.launch(
            device,
            programs,
            (grad, target, target_mask, saved.weights, saved.rows, d_logits, d_target, d_source),
            (
                *grad.stride(), *target.stride(), *mask_strides, batch, sources, targets, *roles,
                gamma, 1.0 - gamma,
            ),
            (*layouts, width, precision, *_tile_widths(device, precision, target.dtype, layouts)),
        )  # fmt: skip
    if d_logits is None:
        return Gradients(None, None, d_source, d_target)

    d_query = query.new_empty((batch, targets, heads, head_dim)) if needs_query else None
    d_key = key.new_empty((batch, sources, heads, head_dim)) if needs_key else None
    winners = None if pooling == "mean" else saved.winners
    query_tiles = target_tiles if needs_query else 0
    layouts = _layout(query), _layout(key)
    _, columns = _tile_widths(device, precision, query.dtype, layouts)
    attention_gradients.launch(
        device,
        batch * (query_tiles + (slot_tiles if needs_key else 0)),
        (query, key, target_mask, d_logits, winners, saved.rows, d_query, d_key),
        (
            *query.stride(), *key.stride(), *mask_strides, batch, sources, targets, query_tiles,
            gamma * (scale / heads if pooling == "mean" else scale),
        ),
        (*layouts, heads, head_dim, precision, columns),
    )  # fmt: skip
    return Gradients(d_query, d_key, d_source, d_target)


def _layout(tensor: Tensor) -> int:
    strides = tensor.stride()
    if strides[-1] != 1:
        return _ANY
    steps = strides[0] | strides[1] | strides[-2] | tensor.shape[-1]
    return _UNIT if steps % _VECTOR or tensor.data_ptr() % 16 else _ALIGNED


def _mask_strides(mask: Tensor | None) -> tuple[int, ...]:
    return (0, 0) if mask is None else mask.stride()


def _precision(dtype: torch.dtype, for_fp16: str) -> str:
    """Name the format to which the factors of every product are rounded."""
    if dtype == torch.bfloat16:
        return "bf16"
    if dtype == torch.float16:
        return for_fp16
    # This reflects the older `allow_tf32` too, whereas reading that raises if this one was set.
    return "tf32" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "ieee"


@functools.cache
def _tile_widths(
    device: int, precision: str, dtype: torch.dtype, layouts: tuple[int, ...]
) -> tuple[int, int]:
    """Return how many columns of `dtype` a product sums over at a time, and how many one yields.

    Scalar products and scalar loads need many more registers, so they get narrower tiles.
    """
    matrix_units = INTERPRETED or torch.cuda.get_device_capability(device) >= (8, 0)
    if precision == "ieee" or not matrix_units:
        return 32, 64
    if min(layouts) != _ALIGNED:
        return 64, 64
    return 256 // dtype.itemsize, 128
