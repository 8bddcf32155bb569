"""Hugging Face's format: a pre-norm model is exactly a Pegasus, and a post-norm one a Marian.

With rotary positions, which neither has, `modeling_rotary.py` goes beside the weights.
"""

from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor
from transformers import GenerationConfig, MarianConfig, PegasusConfig, PreTrainedConfig

from eal_nmt.batch import END, PAD, START
from eal_nmt.export import modeling_rotary
from eal_nmt.export.hf_tokenizer import write_tokenizer
from eal_nmt.export.trained import Trained
from eal_nmt.positions import ROTARY_BASE
from eal_nmt.translation.options import Options

_CODE = Path(modeling_rotary.__file__)
_MARKS: dict[str, Any] = {
    "pad_token_id": PAD,
    "bos_token_id": START,
    "decoder_start_token_id": START,
    "eos_token_id": END,
}
# A layer's modules by our names and by theirs. A fused projection is split among several.
_MODULES = {
    "attention.norm": ["self_attn_layer_norm"],
    "attention.query_key_value": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "attention.output": ["self_attn.out_proj"],
    "cross_attention.norm": ["encoder_attn_layer_norm"],
    "cross_attention.query": ["encoder_attn.q_proj"],
    "cross_attention.key_value": ["encoder_attn.k_proj", "encoder_attn.v_proj"],
    "cross_attention.output": ["encoder_attn.out_proj"],
    "feed_forward.norm": ["final_layer_norm"],
    "feed_forward.expand": ["fc1"],
    "feed_forward.output": ["fc2"],
}


def write_hf(trained: Trained, folder: Path) -> None:
    _config(trained).save_pretrained(folder)
    _generation_config(trained).save_pretrained(folder)
    weights = safetensors.torch.save(_weights(trained), metadata={"format": "pt"})
    (folder / "model.safetensors").write_bytes(weights)
    write_tokenizer(trained, folder)
    if trained.is_rotary:
        (folder / _CODE.name).write_bytes(_CODE.read_bytes())


def _config(trained: Trained) -> PreTrainedConfig:
    settings = trained.model.settings
    values: dict[str, Any] = {
        **_MARKS,
        "vocab_size": len(trained.subwords),
        "max_position_embeddings": trained.most_positions,
        "d_model": settings.width,
        "encoder_layers": settings.encoder_layers,
        "decoder_layers": settings.decoder_layers,
        "encoder_ffn_dim": settings.ffn_width,
        "decoder_ffn_dim": settings.ffn_width,
        "encoder_attention_heads": settings.heads,
        "decoder_attention_heads": settings.heads,
        "dropout": float(settings.dropout),
        "activation_function": "relu",
        "scale_embedding": True,
        "forced_eos_token_id": END,
        "dtype": "float32",
    }
    if trained.is_rotary:
        model_type = "rotary_pegasus" if settings.norm == "pre" else "rotary_marian"
        model = modeling_rotary.MODELS[model_type]
        classes = {"AutoConfig": model.config_class, "AutoModelForSeq2SeqLM": model}
        auto_map = {auto: f"{_CODE.stem}.{kind.__name__}" for auto, kind in classes.items()}
        return model.config_class(
            architectures=[model.__name__], auto_map=auto_map, rotary_base=ROTARY_BASE, **values
        )
    if settings.norm == "pre":
        return PegasusConfig(architectures=["PegasusForConditionalGeneration"], **values)
    return MarianConfig(architectures=["MarianMTModel"], **values)


def _generation_config(trained: Trained) -> GenerationConfig:
    search = Options()
    return GenerationConfig(
        num_beams=search.beam,
        length_penalty=search.length_penalty,
        # Both count the start mark. A saved `max_new_tokens` would beat a caller's `max_length`.
        min_length=2,
        max_length=trained.longest,
        suppress_tokens=trained.subwords.unsafe_ids(),
        **_MARKS,
    )


def _weights(trained: Trained) -> dict[str, Tensor]:
    positions = modeling_rotary.NoPositions().weight if trained.is_rotary else trained.sinusoids()
    weights = {
        "model.encoder.embed_positions.weight": positions,
        "model.decoder.embed_positions.weight": positions.clone(),
        "final_logits_bias": torch.zeros(1, len(trained.subwords)),
    }
    for name, weight in trained.model.state_dict().items():
        *module, kind = name.split(".")
        theirs = _their_modules(module)
        for other, part in zip(theirs, weight.chunk(len(theirs)), strict=True):
            weights[f"model.{other}.{kind}"] = part.clone()
    return weights


def _their_modules(path: list[str]) -> list[str]:
    if path == ["embedding"]:
        return ["shared"]
    if path in (["encoder_norm"], ["decoder_norm"]):
        return [path[0].replace("_norm", ".layer_norm")]
    stack, layer, *module = path
    return [f"{stack}.layers.{layer}.{name}" for name in _MODULES[".".join(module)]]
