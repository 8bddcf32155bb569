"""Recognise and watch an attention layer of transformers, without importing that."""

import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from torch import Tensor, nn

_INTERFACE, _EAGER = "ALL_ATTENTION_FUNCTIONS", "eager_attention_forward"


class KnownAttention(NamedTuple):
    query: nn.Module
    key: nn.Module
    heads: int
    scale: float


def known_attention(module: Any) -> KnownAttention | None:
    """Return the projections of a layer of transformers, and what it multiplies their dots by."""
    if not any(kind.__module__.startswith("transformers.") for kind in type(module).__mro__):
        return None
    if hasattr(module, "key_value_proj_dim"):  # T5 and its kin, which do not scale
        return KnownAttention(module.q, module.k, module.n_heads, 1.0)
    if all(hasattr(module, name) for name in ("q_proj", "k_proj", "head_dim", "scaling")):
        heads = getattr(module, "num_heads", None) or module.q_proj.out_features // module.head_dim
        return KnownAttention(module.q_proj, module.k_proj, heads, module.scaling)
    return None


def forwards(module: object) -> list[Any]:
    """Return the `forward` functions of a module's class and its bases, without decorators."""
    kinds = type(module).__mro__
    functions = (inspect.unwrap(vars(kind)["forward"]) for kind in kinds if "forward" in vars(kind))
    return [function for function in functions if inspect.isfunction(function)]


def rotates_or_normalises(module: nn.Module) -> bool:
    """Whether a layer's code names a step that would come between its projections and its dots."""
    names = (name for forward in forwards(module) for name in forward.__code__.co_names)
    return any(re.search(r"rotary|rope|^(q|k|qk|query|key)_.*norm", name) for name in names)


def uses_interface(module: object) -> bool:
    """Whether a layer hands its queries and keys to transformers' attention interface."""
    return _interface_scope(module) is not None


@contextmanager
def watch_interface(
    module: Any, keep: Callable[[Tensor, Tensor, float | None], None]
) -> Iterator[None]:
    """Call `keep` with the [B, H, length, Dh] queries and keys and the scale that a layer uses.

    A function that is registered under a new name would not do, since layers and masks branch on
    the name. So the function that the layer already calls is wrapped, in the layer's own file.
    """
    scope, name = _interface_scope(module), module.config._attn_implementation
    eager = name in (None, "eager")
    attend = scope[_EAGER] if eager else scope[_INTERFACE][name]

    def watched(layer: nn.Module, query: Tensor, key: Tensor, *args: Any, **kwargs: Any) -> Any:
        if layer is module:
            keep(query, key, _scale(layer, query, kwargs, eager))
        return attend(layer, query, key, *args, **kwargs)

    replaced = _EAGER if eager else _INTERFACE
    original = scope[replaced]
    if eager:
        scope[replaced] = watched
    else:
        scope[replaced] = type(original)()
        scope[replaced].update(original, **{name: watched})
    try:
        yield
    finally:
        scope[replaced] = original


def _interface_scope(module: object) -> Any:
    """Return the globals of the code by which a layer calls the interface, if it does."""
    calling = (f for f in forwards(module) if _INTERFACE in f.__code__.co_names)
    return next((forward.__globals__ for forward in calling), None)


def _scale(layer: Any, query: Tensor, options: dict[str, Any], eager: bool) -> float | None:
    if "scaling" in options or not (eager and hasattr(layer, "scale_attn_weights")):
        return options.get("scaling")
    # In transformers 5.0, GPT-2's eager function takes its scale from the layer.
    scale = query.shape[3] ** -0.5 if layer.scale_attn_weights else 1.0
    return scale / (layer.layer_idx + 1) if layer.scale_attn_by_inverse_layer_idx else scale
