"""Tables that tell the model where a token stands: sinusoids to add, or rotations to apply."""

import functools
import math
from collections.abc import Callable

import torch
from torch import Tensor

ROTARY_BASE = 100.0  # sentences are short, so the slowest rotation need not be slow


def sinusoids(length: int, width: int, device: torch.device) -> Tensor:
    """Return positions [length, width] as a sine half and then a cosine half."""
    angles = _angles(length, width, 10_000.0, device)
    return torch.cat([angles.sin(), angles.cos()], dim=1)


def rotations(length: int, width: int, heads: int, device: torch.device) -> Tensor:
    """Return the cosine and sine [length, 3 * width / 2, 2] for each two neighbouring dimensions.

    They cover queries, keys and values, so that one product serves. Values turn by an angle of 0.
    """
    angles = _angles(length, width // heads, ROTARY_BASE, device).repeat(1, heads)
    angles = torch.cat([angles, angles, torch.zeros_like(angles)], dim=1)
    return torch.stack([angles.cos(), angles.sin()], dim=2)


def rotate(projected: Tensor, rotation: Tensor) -> Tensor:
    """Turn queries, keys and values [B, L, 3 * E] by L rows of `rotations`."""
    pairs = projected.unflatten(2, (-1, 2)).to(torch.promote_types(projected.dtype, rotation.dtype))
    if torch.compiler.is_compiling():  # the compiler has no code for complex numbers
        (x, y), (cos, sin) = pairs.unbind(3), rotation.unbind(2)
        turned = torch.stack([x * cos - y * sin, x * sin + y * cos], dim=3)
    else:
        turned = torch.view_as_real(torch.view_as_complex(pairs) * torch.view_as_complex(rotation))
    return turned.flatten(2).to(projected.dtype)


def rows(table: Callable[..., Tensor], start: int, length: int, *arguments: object) -> Tensor:
    """Return `length` rows of a table, which is built once for each doubling of the length."""
    end = start + length
    if torch.compiler.is_compiling():
        return table(end, *arguments)[start:]
    return _built(table, 1 << end.bit_length(), *arguments)[start:end]


@functools.cache  # A table is never freed, since a CUDA graph may read it.
def _built(table: Callable[..., Tensor], *arguments: object) -> Tensor:
    with torch.inference_mode(False):  # training may use a table that a search has built
        return table(*arguments)


def _angles(length: int, width: int, base: float, device: torch.device) -> Tensor:
    rates = torch.exp(torch.arange(0, width, 2, device=device) * (-math.log(base) / width))
    return torch.arange(length, device=device)[:, None] * rates
