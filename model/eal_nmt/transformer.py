"""The Transformer, with one embedding for source, target and output."""

from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor, nn

from eal_nmt import positions
from eal_nmt.settings import ModelSettings
from eal_nmt.system.primitives import Linear, add_dropped, attend, linear


class Decoded(NamedTuple):
    states: Tensor  # [B, N, E]
    cross_attention: list[tuple[Tensor, Tensor]]  # by layer: query [B, N, H, Dh], key [B, M, H, Dh]
    memory: Tensor  # [B, M, E]


@dataclass
class LayerCache:
    """Keys and values that a decoder layer keeps between the steps of a search."""

    source: Tensor  # [2, B, H, M, Dh]: the beams of a sentence share it
    past: Tensor  # [steps, B * beam, 2, H, Dh]: steps first, so that old ones move as one block
    parents: Tensor  # [B * beam]: the row of `past` that each beam continues

    def extend(self, key_value: Tensor) -> Tensor:
        """Add a step [2, B * beam, H, 1, Dh], and return all steps in that layout."""
        steps = len(self.past)
        # A GPU's allocator keeps each freed block, which a cache one step longer could never reuse.
        room = steps + 1 if key_value.is_cpu else 1 << steps.bit_length()
        past = key_value.new_empty(room, len(self.parents), *self.past.shape[2:])[: steps + 1]
        torch.index_select(self.past, 1, self.parents, out=past[:steps])
        self.past, view = past, past.permute(2, 1, 3, 0, 4)
        view[:, :, :, steps:] = key_value
        return view


class Block(nn.Module):
    """A residual branch, with its layer norm before it or after the sum."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.settings = settings
        self.norm = nn.LayerNorm(settings.width)

    def enter(self, states: Tensor) -> Tensor:
        return self.norm(states) if self.settings.norm == "pre" else states

    def leave(self, states: Tensor, branch: Tensor) -> Tensor:
        states = add_dropped(states, branch, self.settings.dropout if self.training else 0.0)
        return states if self.settings.norm == "pre" else self.norm(states)

    def split_heads(self, projected: Tensor) -> Tensor:
        """Map [B, L, parts * E] to [parts, B, H, L, Dh]."""
        heads = self.settings.heads
        parts = projected.unflatten(2, (-1, heads, self.settings.width // heads))
        return parts.permute(2, 0, 3, 1, 4)


class SelfAttention(Block):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        self.query_key_value = Linear(settings.width, 3 * settings.width)
        self.output = Linear(settings.width, settings.width)

    def forward(
        self,
        states: Tensor,
        rotation: Tensor | None,
        mask: Tensor | None,
        cache: LayerCache | None = None,
    ) -> Tensor:
        """Attend where `mask` [B, 1, 1, L] allows or, with no mask, to the past."""
        projected = self.query_key_value(self.enter(states))
        if rotation is not None:
            projected = positions.rotate(projected, rotation)
        parts = self.split_heads(projected)
        query, key, value = parts
        if cache is not None:
            key, value = cache.extend(parts[1:])
        context = attend(query, key, value, mask, causal=mask is None and cache is None)
        return self.leave(states, self.output(context))


class CrossAttention(Block):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        self.query = Linear(settings.width, settings.width)
        self.key_value = Linear(settings.width, 2 * settings.width)
        self.output = Linear(settings.width, settings.width)

    def project(self, memory: Tensor) -> Tensor:
        return self.split_heads(self.key_value(memory))

    def forward(
        self, states: Tensor, source: Tensor, mask: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        key, value = source
        # In a search, the beams of a sentence stand where its positions stand in training.
        query = self.query(self.enter(states)).view(len(key), -1, key.shape[1], key.shape[3])
        context = attend(query.transpose(1, 2), key, value, mask)
        return self.leave(states, self.output(context).view_as(states)), query, key.transpose(1, 2)


class FeedForward(Block):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        self.expand = Linear(settings.width, settings.ffn_width)
        self.output = Linear(settings.ffn_width, settings.width)

    def forward(self, states: Tensor) -> Tensor:
        # Flat, because autograd copies when the result of an in-place op is a view.
        hidden = self.expand(self.enter(states).flatten(0, 1)).relu_()
        return self.leave(states, self.output(hidden).view_as(states))


class EncoderLayer(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.attention = SelfAttention(settings)
        self.feed_forward = FeedForward(settings)

    def forward(self, states: Tensor, rotation: Tensor | None, mask: Tensor) -> Tensor:
        return self.feed_forward(self.attention(states, rotation, mask))


class DecoderLayer(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.attention = SelfAttention(settings)
        self.cross_attention = CrossAttention(settings)
        self.feed_forward = FeedForward(settings)

    def forward(
        self,
        states: Tensor,
        rotation: Tensor | None,
        memory: Tensor | LayerCache,
        mask: Tensor,
        target_mask: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        if isinstance(memory, LayerCache):
            states, source = self.attention(states, rotation, None, memory), memory.source
        else:
            states = self.attention(states, rotation, target_mask)
            source = self.cross_attention.project(memory)
        states, query, key = self.cross_attention(states, source, mask)
        return self.feed_forward(states), query, key


class Transformer(nn.Module):
    """Takes embeddings and not ids, because EAL changes the source's between its two passes."""

    def __init__(self, settings: ModelSettings, vocabulary: int) -> None:
        super().__init__()
        self.settings = settings
        self.embedding = nn.Embedding(vocabulary, settings.width)
        self.encoder = nn.ModuleList(EncoderLayer(settings) for _ in range(settings.encoder_layers))
        self.decoder = nn.ModuleList(DecoderLayer(settings) for _ in range(settings.decoder_layers))
        final_norm = nn.LayerNorm if settings.norm == "pre" else nn.Identity
        self.encoder_norm = final_norm(settings.width)
        self.decoder_norm = final_norm(settings.width)
        nn.init.normal_(self.embedding.weight, std=settings.width**-0.5)
        for module in self.modules():
            if isinstance(module, Linear):
                nn.init.xavier_uniform_(module.weight)
                nn.init.zeros_(module.bias)

    def embed(self, ids: Tensor) -> Tensor:
        return self.embedding(ids) * self.settings.width**0.5

    def forward(self, source: Tensor, target: Tensor, source_mask: Tensor) -> Decoded:
        """Decode `target` [B, N, E] given `source` [B, M, E], whose real tokens the mask marks."""
        memory = self.encode(source, source_mask)
        states, rotation = self._place(target)
        cross_attention = []
        for layer in self.decoder:
            states, query, key = layer(states, rotation, memory, source_mask[:, None, None])
            cross_attention.append((query, key))
        return Decoded(self.decoder_norm(states), cross_attention, memory)

    def attend_in_full(
        self, memory: Tensor, target: Tensor, source_mask: Tensor, target_mask: Tensor, layer: int
    ) -> tuple[Tensor, Tensor]:
        """Return a layer's query and key from a decoder that sees all of `target_mask` [B, N]."""
        states, rotation = self._place(target)
        masks = source_mask[:, None, None], target_mask[:, None, None]
        for module in islice(self.decoder, layer):
            states, query, key = module(states, rotation, memory, *masks)
        return query, key

    def encode(self, source: Tensor, source_mask: Tensor) -> Tensor:
        states, rotation = self._place(source)
        for layer in self.encoder:
            states = layer(states, rotation, source_mask[:, None, None])
        return self.encoder_norm(states)

    def start_search(self, ids: Tensor, source_mask: Tensor) -> list[LayerCache]:
        """Encode `ids` [B, M], and return the caches for one beam a sentence."""
        memory = self.encode(self.embed(ids), source_mask)
        sources = [
            module.project(memory).contiguous()
            for module in self.decoder.modules()
            if isinstance(module, CrossAttention)
        ]
        no_steps = sources[0].permute(3, 1, 0, 2, 4)[:0]
        parents = torch.arange(len(ids), device=ids.device)
        return [LayerCache(source, no_steps, parents) for source in sources]

    def step(self, ids: Tensor, caches: list[LayerCache], mask: Tensor) -> Tensor:
        """Map each beam's latest token [B * beam] to the logits [B * beam, V] of its next one.

        `mask` [B, 1, 1, M] is the source's, as `attend` takes it.
        """
        states, rotation = self._place(self.embed(ids[:, None]), start=len(caches[0].past))
        for layer, cache in zip(self.decoder, caches, strict=True):
            states, _, _ = layer(states, rotation, cache, mask)
        return linear(self.decoder_norm(states[:, 0]), self.embedding.weight)

    def _place(self, embedded: Tensor, start: int = 0) -> tuple[Tensor, Tensor | None]:
        """Return the first layer's input, and with rotary positions the rotation for all layers."""
        _, length, width = embedded.shape
        settings, device, rotation = self.settings, embedded.device, None
        if settings.positions == "rotary":
            rotation = positions.rows(
                positions.rotations, start, length, width, settings.heads, device
            )
        else:
            sinusoids = positions.rows(positions.sinusoids, start, length, width, device)
            embedded = embedded + sinusoids.to(embedded.dtype)
        return add_dropped(None, embedded, settings.dropout if self.training else 0.0), rotation
