"""Recognise an attention layer of transformers, without importing that."""

from typing import Any, NamedTuple

from torch import nn


class KnownAttention(NamedTuple):
    query: nn.Module
    key: nn.Module
    heads: int
    scale: float


def known_attention(module: Any) -> KnownAttention | None:
    if not any(kind.__module__.startswith("transformers.") for kind in type(module).__mro__):
        return None
    if hasattr(module, "key_value_proj_dim"):  # T5 and its kin, which do not scale
        return KnownAttention(module.q, module.k, module.n_heads, 1.0)
    if all(hasattr(module, name) for name in ("q_proj", "k_proj", "head_dim", "scaling")):
        heads = getattr(module, "num_heads", None) or module.q_proj.out_features // module.head_dim
        return KnownAttention(module.q_proj, module.k_proj, heads, module.scaling)
    return None
