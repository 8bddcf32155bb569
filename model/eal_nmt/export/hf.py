"""Hugging Face's format: a pre-norm model is exactly a Pegasus, and a post-norm one a Marian.

With rotary positions, which neither has, `modeling_rotary.py` goes beside the weights.
"""

from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor
from transformers import GenerationConfig, MarianConfig, PegasusConfig, PreTrainedConfig

from eal_nmt.batch import BOS, EOS, PAD
from eal_nmt.export import modeling_rotary
from eal_nmt.export.exportable import Exportable
from eal_nmt.export.hf_tokenizer import write_tokenizer
from eal_nmt.positions import ROTARY_BASE
from eal_nmt.translation.options import Options

_CODE = Path(modeling_rotary.__file__)
_SPECIAL_IDS: dict[str, Any] = {
    "pad_token_id": PAD,
    "bos_token_id": BOS,
    "decoder_start_token_id": BOS,
    "eos_token_id": EOS,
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
_USAGE = """\
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(".", trust_remote_code=True)
model = AutoModelForSeq2SeqLM.from_pretrained(".", trust_remote_code=True)


def translate_sentences(sentences, tag):
    sources = [f"{tag} {sentence}" if tag else sentence for sentence in sentences]
    output = model.generate(**tokenizer(sources, padding=True, return_tensors="pt"))
    return tokenizer.batch_decode(output, skip_special_tokens=True)
"""


def write_hf(run: Exportable, folder: Path) -> None:
    _config(run).save_pretrained(folder)
    _generation_config(run).save_pretrained(folder)
    weights = safetensors.torch.save(_weights(run), metadata={"format": "pt"})
    (folder / "model.safetensors").write_bytes(weights)
    write_tokenizer(run, folder)
    run.write_readme(folder, "torch transformers", _USAGE)
    if run.is_rotary:
        (folder / _CODE.name).write_bytes(_CODE.read_bytes())


def _config(run: Exportable) -> PreTrainedConfig:
    settings = run.model.settings
    values: dict[str, Any] = {
        **_SPECIAL_IDS,
        "vocab_size": len(run.subwords),
        "max_position_embeddings": run.most_positions,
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
        "forced_eos_token_id": EOS,
        "dtype": "float32",
    }
    if run.is_rotary:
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


def _generation_config(run: Exportable) -> GenerationConfig:
    return GenerationConfig(
        num_beams=Options.beam,
        length_penalty=Options.length_penalty,
        # Both count BOS. A saved `max_new_tokens` would beat a caller's `max_length`.
        min_length=2,
        max_length=run.longest,
        suppress_tokens=run.subwords.unsafe_ids(),
        **_SPECIAL_IDS,
    )


def _weights(run: Exportable) -> dict[str, Tensor]:
    positions = modeling_rotary.NoPositions().weight if run.is_rotary else run.sinusoids()
    weights = {
        "model.encoder.embed_positions.weight": positions,
        "model.decoder.embed_positions.weight": positions.clone(),
        "final_logits_bias": torch.zeros(1, len(run.subwords)),
    }
    for name, weight in run.model.state_dict().items():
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
