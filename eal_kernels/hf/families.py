"""Where each supported architecture keeps what EAL needs."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from transformers import PreTrainedModel

from eal_kernels import method

FAMILIES = {
    "marian": "Marian",
    "pegasus": "Pegasus",
    "bart": "BART",
    "mbart": "mBART",
    "m2m_100": "M2M100 (NLLB)",
    "t5": "T5",
}


@dataclass(frozen=True)
class CrossAttention:
    query: nn.Module
    key: nn.Module
    heads: int
    scale: float


def find_translator(model: nn.Module) -> Any:
    """Return the Hugging Face model in `model`, which may be wrapped, if its family is known."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch module, not {type(model).__name__}")
    found: Any = next((m for m in model.modules() if isinstance(m, PreTrainedModel)), model)
    if not (
        isinstance(found, PreTrainedModel)
        and found.config.model_type in FAMILIES
        and found.config.is_encoder_decoder
        and hasattr(found, "lm_head")
    ):
        raise TypeError(
            f"{type(found).__name__} is not one of the translation models that eal_kernels.hf "
            f"knows: {', '.join(FAMILIES.values())}, as AutoModelForSeq2SeqLM loads them. For any "
            "other encoder-decoder, use eal_kernels.capture_attention and eal_kernels.align_mixup."
        )
    return found


def cross_attention(translator: Any, layer: int | None) -> CrossAttention:
    """Find a decoder layer's cross-attention. `layer` counts from 1."""
    decoder, is_t5 = translator.get_decoder(), translator.config.model_type == "t5"
    layers = decoder.block if is_t5 else decoder.layers
    if layer is None:
        layer = method.default_layer(len(layers))
    if layer > len(layers):
        raise ValueError(f"layer is {layer}, but the decoder has {len(layers)} layers")
    if is_t5:
        found = layers[layer - 1].layer[1].EncDecAttention
        return CrossAttention(found.q, found.k, found.n_heads, 1.0)
    found = layers[layer - 1].encoder_attn
    return CrossAttention(found.q_proj, found.k_proj, found.num_heads, found.scaling)


def decoder_inputs(translator: Any, labels: Tensor) -> Tensor:
    """Shift the labels, as the model does when it is given them."""
    if hasattr(translator, "prepare_decoder_input_ids_from_labels"):
        return translator.prepare_decoder_input_ids_from_labels(labels)
    # M2M100 has no such method.
    shifted = labels.roll(1, dims=1)
    shifted[:, 0] = translator.config.decoder_start_token_id
    return shifted.masked_fill(shifted < 0, translator.config.pad_token_id)
