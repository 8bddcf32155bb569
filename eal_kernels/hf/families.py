"""Where each supported architecture keeps what EAL needs."""

from typing import Any

from torch import Tensor, nn
from transformers import PreTrainedModel

from eal_kernels import method

FAMILIES = {
    "marian": "Marian",
    "pegasus": "Pegasus",
    "bart": "BART",
    "mbart": "mBART",
    "plbart": "PLBart",
    "m2m_100": "M2M100 (NLLB)",
    "t5": "T5",
    "mt5": "mT5",
    "umt5": "UMT5",
    "longt5": "LongT5",
}


def find_translator(model: nn.Module) -> Any:
    """Return the Hugging Face model in `model`, which may be wrapped, if its family is known."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch module, not {type(model).__name__}")
    pretrained = (module for module in model.modules() if isinstance(module, PreTrainedModel))
    translator: Any = next(pretrained, model)
    if not (
        isinstance(translator, PreTrainedModel)
        # `eal export` writes a rotary_marian or a rotary_pegasus.
        and translator.config.model_type.removeprefix("rotary_") in FAMILIES
        and translator.config.is_encoder_decoder
        and hasattr(translator, "lm_head")
    ):
        raise TypeError(
            f"{type(translator).__name__} is not one of the translation models that eal_kernels.hf "
            f"knows: {', '.join(FAMILIES.values())}, as AutoModelForSeq2SeqLM loads them. For any "
            "other encoder-decoder, use eal_kernels.capture_attention and eal_kernels.align_mixup."
        )
    return translator


def cross_attentions(translator: Any, layer: int | str | None) -> list[nn.Module]:
    """Find the cross-attention of one decoder layer, counted from 1, or for "average" of each."""
    decoder = translator.get_decoder()
    if hasattr(decoder, "block"):
        attentions = [block.layer[1].EncDecAttention for block in decoder.block]
    else:
        attentions = [block.encoder_attn for block in decoder.layers]
    if isinstance(layer, str):
        return attentions
    number = layer or method.default_layer(len(attentions))
    if number > len(attentions):
        raise ValueError(f"layer is {number}, but the decoder has {len(attentions)} layers")
    return [attentions[number - 1]]


def decoder_inputs(translator: Any, labels: Tensor) -> Tensor:
    """Shift the labels, as the model does when it is given them."""
    if hasattr(translator, "prepare_decoder_input_ids_from_labels"):
        return translator.prepare_decoder_input_ids_from_labels(labels)
    # M2M100 has no such method.
    shifted = labels.roll(1, dims=1)
    shifted[:, 0] = translator.config.decoder_start_token_id
    return shifted.masked_fill(shifted < 0, translator.config.pad_token_id)


def save_positions(translator: Any) -> None:
    """A loaded Marian trains its position tables, yet leaves them out of its file as constants.

    Frozen ones are saved too, since an earlier run may have trained them.
    """
    if ignored := translator._keys_to_ignore_on_save:
        translator._keys_to_ignore_on_save = {k for k in ignored if "embed_positions" not in k}


def has_dropout(translator: Any) -> bool:
    """T5 and LoRA keep their rates in `nn.Dropout` modules, and the others in attributes."""
    return any(
        rate > 0
        for module in translator.modules()
        for name, rate in vars(module).items()
        if isinstance(rate, float) and (name.endswith("dropout") or isinstance(module, nn.Dropout))
    )
