"""Pegasus and Marian with rotary positions in place of their sinusoids.

Each self-attention turns its queries and keys: dimensions 2i and 2i + 1 of a head, by the angle
position * rotary_base ** (-2i / head_dim). All else is transformers' code.

`eal export` copies this file beside the weights, so it imports only torch and transformers.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from transformers import (
    Cache,
    MarianConfig,
    MarianMTModel,
    PegasusConfig,
    PegasusForConditionalGeneration,
)
from transformers.models.marian.modeling_marian import MarianAttention
from transformers.models.pegasus.modeling_pegasus import PegasusAttention


class Rotating:
    """Stands for an attention module during one call, and turns what its projections return.

    So the stock `forward` serves, whose cache and kernels change from release to release.
    """

    def __init__(self, attention: Any, states: Tensor, arguments: Iterable[object]) -> None:
        self.attention, width, device = attention, attention.head_dim, states.device
        positions = torch.arange(states.shape[1], device=device)
        for argument in arguments:
            if isinstance(argument, Cache):  # its keyword differs between releases
                positions = positions + argument.get_seq_length(attention.layer_idx)
        rates = attention.config.rotary_base ** (torch.arange(0, width, 2, device=device) / -width)
        angles = positions[:, None, None] * rates
        self.cos, self.sin = angles.cos(), angles.sin()  # [length, 1, head_dim / 2]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.attention, name)

    def q_proj(self, states: Tensor) -> Tensor:
        return self.rotate(self.attention.q_proj(states))

    def k_proj(self, states: Tensor) -> Tensor:
        return self.rotate(self.attention.k_proj(states))

    def rotate(self, projected: Tensor) -> Tensor:
        x, y = projected.unflatten(2, (self.attention.num_heads, -1, 2)).unbind(4)
        turned = torch.stack([x * self.cos - y * self.sin, x * self.sin + y * self.cos], dim=4)
        return turned.flatten(2).to(projected.dtype)


class RotaryPegasusAttention(PegasusAttention):
    def forward(self, hidden_states: Tensor, *arguments: Any, **options: Any) -> Any:
        rotating: Any = Rotating(self, hidden_states, [*arguments, *options.values()])
        return PegasusAttention.forward(rotating, hidden_states, *arguments, **options)


class RotaryMarianAttention(MarianAttention):
    def forward(self, hidden_states: Tensor, *arguments: Any, **options: Any) -> Any:
        rotating: Any = Rotating(self, hidden_states, [*arguments, *options.values()])
        return MarianAttention.forward(rotating, hidden_states, *arguments, **options)


class NoPositions(nn.Module):
    """Adds a zero. It is saved under the sinusoids' name, so a stock class refuses the weights."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Buffer(torch.zeros(1, 1))

    def forward(self, *_: Any, **__: Any) -> Tensor:
        return self.weight


def make_rotary(model: Any, attention: type[nn.Module]) -> None:
    for stack in (model.encoder, model.decoder):
        stack.embed_positions = NoPositions()
        for layer in stack.layers:
            layer.self_attn.__class__ = attention


class RotaryPegasusConfig(PegasusConfig):
    model_type = "rotary_pegasus"


class RotaryPegasusForConditionalGeneration(PegasusForConditionalGeneration):
    config: RotaryPegasusConfig
    config_class = RotaryPegasusConfig

    def __init__(self, config: RotaryPegasusConfig) -> None:
        super().__init__(config)
        make_rotary(self.model, RotaryPegasusAttention)

    def resize_position_embeddings(self, new_num_position_embeddings: int) -> None:
        """There is no table to resize, and Pegasus would bring its sinusoids back."""
        self.config.max_position_embeddings = new_num_position_embeddings


class RotaryMarianConfig(MarianConfig):
    model_type = "rotary_marian"


class RotaryMarianMTModel(MarianMTModel):
    config: RotaryMarianConfig
    config_class = RotaryMarianConfig
    _keys_to_ignore_on_save: Any = None  # Marian would leave out `embed_positions`

    def __init__(self, config: RotaryMarianConfig) -> None:
        super().__init__(config)
        make_rotary(self.model, RotaryMarianAttention)


MODELS: dict[str, Any] = {
    RotaryPegasusConfig.model_type: RotaryPegasusForConditionalGeneration,
    RotaryMarianConfig.model_type: RotaryMarianMTModel,
}
