"""Checks of the public functions' arguments. Each error names the argument at fault.

They run on every call of an op that takes microseconds, so no message is built until it is needed.
"""

import numbers
import sys

import torch
from torch import Tensor

MAX_HEADS = 2**15 - 1  # the winning head is saved as an int16

_HALF = (torch.float16, torch.bfloat16)
_FLOATING = (torch.float32, *_HALF, torch.float64)
_INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)
_LARGEST = sys.float_info.max


def attention(query: Tensor, key: Tensor) -> tuple[int, int, int]:
    """Check the queries and keys, and return B, M and N."""
    _check_rank("query", query, 4, "[B, N, H, Dh]")
    _check_rank("key", key, 4, "[B, M, H, Dh]")
    batch, targets, heads, head_width = query.shape
    key_batch, sources, key_heads, key_width = key.shape
    if heads == 0 or heads > MAX_HEADS or head_width == 0:
        raise ValueError(
            f"query must have 1 to {MAX_HEADS} heads of width 1 or more, "
            f"but its shape [B, N, H, Dh] is {list(query.shape)}"
        )
    if key_batch != batch or key_heads != heads or key_width != head_width:
        raise ValueError(
            f"key must be [B, M, H, Dh] = [{batch}, M, {heads}, {head_width}] to match query, "
            f"not {list(key.shape)}"
        )
    if query.dtype not in _FLOATING:
        raise TypeError(f"query must be float32, float16, bfloat16 or float64, not {query.dtype}")
    if key.dtype != query.dtype:
        raise TypeError(f"key must have query's dtype, {query.dtype}, not {key.dtype}")
    _check_device("key", key, query.device)
    return batch, sources, targets


def embeddings(
    source: Tensor, target: Tensor, query: Tensor, batch: int, sources: int, targets: int
) -> None:
    _check_rank("source_emb", source, 3, "[B, M, E]")
    _check_rank("target_emb", target, 3, "[B, N, E]")
    width = source.shape[2]
    if source.shape != (batch, sources, width):
        raise ValueError(
            f"source_emb must be [B, M, E] = [{batch}, {sources}, E] to match key, "
            f"not {list(source.shape)}"
        )
    if target.shape != (batch, targets, width):
        raise ValueError(
            f"target_emb must be [B, N, E] = [{batch}, {targets}, {width}] to match query and "
            f"source_emb, not {list(target.shape)}"
        )
    dtype = source.dtype
    if dtype != query.dtype and not (dtype == torch.float32 and query.dtype in _HALF):
        also = " or be torch.float32," if query.dtype in _HALF else ""
        raise TypeError(f"source_emb must have query's dtype, {query.dtype},{also} not {dtype}")
    if target.dtype != dtype:
        raise TypeError(f"target_emb must have source_emb's dtype, {dtype}, not {target.dtype}")
    device = query.device
    _check_device("source_emb", source, device)
    _check_device("target_emb", target, device)


def mask(
    name: str, value: Tensor | None, batch: int, length: int, device: torch.device
) -> Tensor | None:
    """Check a mask, and return it as bool."""
    if value is None:
        return None
    _check_rank(name, value, 2, "[B, length]")
    if value.shape != (batch, length):
        raise ValueError(
            f"{name} must be [B, length] = [{batch}, {length}], not {list(value.shape)}"
        )
    _check_device(name, value, device)
    if value.dtype == torch.bool:
        return value
    if value.is_floating_point() or value.is_complex():
        # An additive mask is 0 at real tokens, so converting one would invert it.
        raise TypeError(
            f"{name} must be bool or integer, true at the positions to use, not {value.dtype}"
        )
    return value.bool()


def projection(
    passes: dict[str, Tensor],
    weight: Tensor,
    bias: Tensor | None,
    labels: Tensor,
    token_weights: Tensor | None,
) -> torch.dtype:
    """Check a loss's tensors, and return the dtype of its products. `passes` names the states."""
    (name, states), *others = passes.items()
    parameters = {"weight": weight} if bias is None else {"weight": weight, "bias": bias}
    per_token = {"labels": labels}
    if token_weights is not None:
        per_token["token_weights"] = token_weights
    for key, tensor in (passes | parameters | per_token).items():
        _check_tensor(key, tensor)
        _check_device(key, tensor, states.device, name)
    if states.ndim == 0 or states.shape[-1] == 0:
        raise ValueError(f"{name} must be [..., E] with E of 1 or more, not {list(states.shape)}")
    if states.dtype not in _FLOATING:
        raise TypeError(f"{name} must be float32, float16, bfloat16 or float64, not {states.dtype}")
    for key, tensor in others:
        if tensor.shape != states.shape:
            raise ValueError(
                f"{key} must have {name}'s shape, {list(states.shape)}, not {list(tensor.shape)}"
            )
        if tensor.dtype != states.dtype:
            raise TypeError(f"{key} must have {name}'s dtype, {states.dtype}, not {tensor.dtype}")
    if weight.ndim != 2 or weight.shape[0] == 0 or weight.shape[1] != states.shape[-1]:
        raise ValueError(
            f"weight must be [V, E] = [V, {states.shape[-1]}] to match {name}, with V of 1 or "
            f"more, not {list(weight.shape)}"
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(f"bias must be [V] = [{weight.shape[0]}], not {list(bias.shape)}")
    for key, tensor in per_token.items():
        if tensor.shape != states.shape[:-1]:
            raise ValueError(
                f"{key} must be {list(states.shape[:-1])} to match {name}, not {list(tensor.shape)}"
            )
    if token_weights is not None and token_weights.is_complex():
        raise TypeError(f"token_weights must be real numbers or bools, not {token_weights.dtype}")
    if labels.dtype not in _INTEGERS:
        raise TypeError(f"labels must be integers, not {labels.dtype}")

    dtype, allowed = states.dtype, [states.dtype]
    kind = states.device.type
    if dtype != torch.float64 and kind != "meta" and torch.is_autocast_enabled(kind):
        dtype, allowed = torch.get_autocast_dtype(kind), [torch.float32, *_HALF]
    elif dtype in _HALF:
        allowed.append(torch.float32)
    for key, tensor in parameters.items():
        if tensor.dtype not in allowed:
            choices = " or ".join(map(str, allowed))
            raise TypeError(f"{key} must be {choices} to match {name}, not {tensor.dtype}")
    return dtype


def no_second_derivative(op: str) -> None:
    # `once_differentiable` stays silent when the incoming gradient is a constant, and a gradient
    # penalty would then lose this op's part.
    if torch.is_grad_enabled():
        raise RuntimeError(
            f"{op} has no second derivative, so it cannot run under create_graph=True. "
            "Its version in eal_kernels.reference has one."
        )


def integer(name: str, value: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    if not -(2**63) <= value < 2**63:
        raise ValueError(f"{name} must fit 64 bits, not {value}")
    return int(value)


def not_negative(name: str, value: float) -> float:
    value = _as_float(name, value)
    if not 0.0 <= value <= _LARGEST:
        raise ValueError(f"{name} must be finite and 0 or more, not {value}")
    return value


def softcap(value: float) -> float:
    value = _as_float("softcap", value)
    if not 1e-30 <= value <= 1e30:  # the kernels hold it and its inverse in fp32
        raise ValueError(f"softcap must be positive, from 1e-30 to 1e30, or None, not {value}")
    return value


def fraction(name: str, value: float) -> float:
    value = _as_float(name, value)
    if not 0.0 <= value <= 1.0:
        raise ValueError(f"{name} must be between 0 and 1, not {value}")
    return value


def scale(value: float | None, query: Tensor) -> float | None:
    if value is None:
        return None
    value = _as_float("scale", value)
    if not -_LARGEST <= value <= _LARGEST:
        raise ValueError(f"scale must be finite, not {value}")
    if value == getattr(query, "eal_applied_scale", None):
        raise ValueError(
            f"scale={value} would count twice: capture_attention has already put the layer's "
            "scale into these queries. Leave scale out."
        )
    return value


def choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def generator(value: torch.Generator | None, device: torch.device) -> None:
    if value is None:
        return
    if not isinstance(value, torch.Generator):
        raise TypeError(f"generator must be a torch.Generator, not {type(value).__name__}")
    if value.device.type != device.type:
        raise ValueError(f"generator is on {value.device}, but query is on {device}")


def _as_float(name: str, value: float) -> float:
    if type(value) is float:
        return value
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    return float(value)


def _check_tensor(name: str, value: Tensor) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(value).__name__}")


def _check_rank(name: str, value: Tensor, rank: int, layout: str) -> None:
    _check_tensor(name, value)
    if value.ndim != rank:
        raise ValueError(f"{name} must have {rank} dimensions, {layout}, not {list(value.shape)}")


def _check_device(name: str, value: Tensor, device: torch.device, of: str = "query") -> None:
    if value.device != device:
        raise ValueError(f"{name} is on {value.device}, but {of} is on {device}")
