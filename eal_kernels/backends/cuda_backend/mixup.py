"""Lays the mixup's tensors out as the structs of csrc/eal_kernels.h."""

import struct

import torch
from torch import Tensor

from eal_kernels.backends.cuda_backend import library
from eal_kernels.backends.interface import Gradients, Options, Saved

_POOLINGS = {"mean": 0, "max": 1, "min": 2}

# One `pack` takes a fraction of the time that filling a ctypes.Structure does.
_HEADS, _EMBEDDINGS, _MASK = "P4q", "Pq3q", "P2q"
_PROBLEM = f"8q 3d {_HEADS} {_HEADS} {_EMBEDDINGS} {_MASK} 3P"
_FORWARD = struct.Struct(f"{_PROBLEM} {_EMBEDDINGS} {_MASK} 2P")
_BACKWARD = struct.Struct(f"{_PROBLEM} {_EMBEDDINGS} 5P")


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
    mixed = _like(source)
    call = _FORWARD.pack(
        *_problem(query, key, target, target_mask, options, saved),
        *_embeddings(source),
        *_mask(source_mask),
        _pointer(draws),
        mixed.data_ptr(),
    )
    library.launch("eal_forward", call, query.get_device())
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
    inputs = query, key, grad, target
    gradients = [
        _like(tensor) if need else None for tensor, need in zip(inputs, needs, strict=True)
    ]
    grad_logits = _like(saved.weights) if needs[0] or needs[1] else None
    call = _BACKWARD.pack(
        *_problem(query, key, target, target_mask, options, saved),
        *_embeddings(grad),
        _pointer(grad_logits),
        *map(_pointer, gradients),
    )
    library.launch("eal_backward", call, query.get_device())
    return Gradients(*gradients)


def _problem(
    query: Tensor,
    key: Tensor,
    target: Tensor,
    target_mask: Tensor | None,
    options: Options,
    saved: Saved,
) -> tuple[float, ...]:
    batch, sources, heads, head_width = key.shape
    _, targets, width = target.shape
    return (
        *(batch, sources, targets, heads, head_width, width),
        *(library.DTYPES[query.dtype], _POOLINGS[options.pooling]),
        *(options.ratio, options.gamma, options.scale),
        *(query.data_ptr(), *query.stride()),
        *(key.data_ptr(), *key.stride()),
        *_embeddings(target),
        *_mask(target_mask),
        *(saved.weights.data_ptr(), saved.winners.data_ptr(), saved.rows.data_ptr()),
    )


def _embeddings(tensor: Tensor) -> tuple[int, ...]:
    return tensor.data_ptr(), library.DTYPES[tensor.dtype], *tensor.stride()


def _mask(mask: Tensor | None) -> tuple[int, ...]:
    return (0, 0, 0) if mask is None else (mask.data_ptr(), *mask.stride())


def _pointer(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def _like(tensor: Tensor) -> Tensor:
    return torch.empty_like(tensor, memory_format=torch.contiguous_format)
