"""Which architectures the adapter takes, and where each keeps what EAL needs."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn
from transformers import PreTrainedModel

from eal_kernels import method
from eal_kernels.known_attention import forwards, uses_interface

IGNORED = -100  # Hugging Face's label for padding, and for a language model's prompt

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
# After their output layer these apply at most a soft cap. Other language models may scale their
# logits or add a router's loss, so they train with their own loss.
LANGUAGE_MODELS = {
    "llama": "Llama",
    "mistral": "Mistral",
    "smollm3": "SmolLM3",
    "qwen2": "Qwen 2",
    "qwen3": "Qwen 3",
    "qwen3_5_text": "Qwen 3.5",
    "qwen3_5": "Qwen 3.5 with vision",
    "gemma": "Gemma",
    "gemma2": "Gemma 2",
    "gemma3_text": "Gemma 3",
    "gemma3": "Gemma 3 with vision",
    "gemma4_text": "Gemma 4",
    "gemma4": "Gemma 4 with vision",
    "gpt2": "GPT-2",
}


def find_model(model: Any) -> Any:
    """Return the Hugging Face model in `model`, which may be wrapped, if the adapter takes it."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch module, not {type(model).__name__}")
    modules = (module for module in model.modules() if isinstance(module, PreTrainedModel))
    pretrained: Any = next(modules, model)
    if not (
        isinstance(pretrained, PreTrainedModel)
        and isinstance(pretrained.get_output_embeddings(), nn.Module)
        and (_is_language_model(pretrained) if is_causal(pretrained) else _is_seq2seq(pretrained))
    ):
        raise TypeError(
            f"{type(pretrained).__name__} is not a model that eal_kernels.hf knows. It takes "
            f"{', '.join(FAMILIES.values())}, as AutoModelForSeq2SeqLM loads them, and language "
            "models that use transformers' attention interface, as AutoModelForCausalLM loads "
            "them. For any other, use eal_kernels.capture_attention and eal_kernels.align_mixup."
        )
    if _is_t5(pretrained):
        _check_ties(pretrained)
    return pretrained


def find_translator(model: nn.Module) -> Any:
    pretrained = find_model(model)
    if is_causal(pretrained):
        raise TypeError(f"{type(pretrained).__name__} is not an encoder-decoder")
    return pretrained


def is_causal(pretrained: Any) -> bool:
    return not pretrained.config.is_encoder_decoder


def takes_instructions(pretrained: Any) -> bool:
    return is_causal(pretrained) or _is_t5(pretrained)


def _is_t5(pretrained: Any) -> bool:
    return pretrained.config.model_type.endswith("t5")


def _is_seq2seq(pretrained: Any) -> bool:
    # `eal export` writes a rotary_marian or a rotary_pegasus.
    return pretrained.config.model_type.removeprefix("rotary_") in FAMILIES


def _is_language_model(pretrained: Any) -> bool:
    """`loss_function` shifts the labels. A decoder that lacks it, such as BART's, does not."""
    shifts = any("loss_function" in forward.__code__.co_names for forward in forwards(pretrained))
    return (
        (shifts or pretrained.config.model_type in LANGUAGE_MODELS)
        and pretrained.can_generate()
        and any(map(_is_self_attention, pretrained.get_decoder().modules()))
    )


def _is_self_attention(module: nn.Module) -> bool:
    return getattr(module, "is_causal", False) and uses_interface(module)


def _check_ties(t5: Any) -> None:
    """Some releases of transformers load a checkpoint with no `shared.weight` wrongly."""
    source, target = t5.get_encoder().embed_tokens, t5.get_decoder().embed_tokens
    if type(target) is nn.Embedding and source.weight is t5.lm_head.weight is not target.weight:
        raise ValueError(
            "transformers gave this model's encoder the output layer's weights for embeddings, as "
            "some of its releases do with MADLAD's checkpoints, so the model cannot translate. "
            "Run: pip install --upgrade transformers"
        )


def cross_attentions(pretrained: Any, layer: int | str | None) -> list[nn.Module]:
    """Find where the target attends to the source in one layer, from 1, or for "average" in each.

    In a language model that is the self-attention, and layers with none are not counted.
    """
    decoder = pretrained.get_decoder()
    if is_causal(pretrained):
        attentions = list(filter(_is_self_attention, decoder.modules()))
    elif _is_t5(pretrained):
        attentions = [block.layer[1].EncDecAttention for block in decoder.block]
    else:
        attentions = [block.encoder_attn for block in decoder.layers]
    if isinstance(layer, str):
        return attentions
    number = layer or method.default_layer(len(attentions))
    if number > len(attentions):
        raise ValueError(f"layer is {number}, but the decoder has {len(attentions)} layers")
    return [attentions[number - 1]]


def predicted(pretrained: Any, batch: Mapping[str, Any]) -> Tensor:
    """[B, N], the label that each of the decoder's positions predicts."""
    if not isinstance(batch.get("labels"), Tensor) or batch["labels"].ndim != 2:
        raise ValueError("the batch must have labels, as a [B, length] tensor")
    if not is_causal(pretrained):
        return batch["labels"]
    ids, labels = batch.get("input_ids"), batch["labels"]
    if isinstance(ids, Tensor) and ids.shape != labels.shape:
        raise ValueError(
            f"a language model's labels must be shaped like its input_ids, {list(ids.shape)}, not "
            f"{list(labels.shape)}. Join the prompt and its translation in both, with labels of "
            "-100 on the prompt."
        )
    if batch.get("shift_labels") is not None:
        return batch["shift_labels"]
    return nn.functional.pad(labels[:, 1:], (0, 1), value=IGNORED)


def decoder_inputs(translator: Any, labels: Tensor) -> Tensor:
    """Shift the labels, as an encoder-decoder does when it is given them."""
    if hasattr(translator, "prepare_decoder_input_ids_from_labels"):
        return translator.prepare_decoder_input_ids_from_labels(labels)
    # M2M100 has no such method.
    shifted = labels.roll(1, dims=1)
    shifted[:, 0] = translator.config.decoder_start_token_id
    return shifted.masked_fill(shifted < 0, translator.config.pad_token_id)


def softcap(pretrained: Any) -> float | None:
    # Not `get_text_config`: Gemma 3 with vision applies no cap, whatever its text's config says.
    is_gemma_3 = pretrained.config.model_type == "gemma3"
    config = pretrained.config if is_gemma_3 else pretrained.config.get_text_config()
    return getattr(config, "final_logit_softcapping", None)


def save_positions(pretrained: Any) -> None:
    """A loaded Marian trains its position tables, yet leaves them out of its file as constants.

    Frozen ones are saved too, since an earlier run may have trained them.
    """
    if ignored := pretrained._keys_to_ignore_on_save:
        pretrained._keys_to_ignore_on_save = {k for k in ignored if "embed_positions" not in k}


def has_dropout(translator: Any) -> bool:
    """T5 and LoRA keep their rates in `nn.Dropout` modules, and the others in attributes."""
    return any(
        rate > 0
        for module in translator.modules()
        for name, rate in vars(module).items()
        if isinstance(rate, float) and (name.endswith("dropout") or isinstance(module, nn.Dropout))
    )
