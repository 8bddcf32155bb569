"""CTranslate2's format, written directly: its converters assume other ids for PAD and BOS."""

from pathlib import Path
from typing import Any

import numpy as np
from ctranslate2 import specs  # type: ignore[import-untyped]
from torch import Tensor, nn

from eal_nmt.export.exportable import Exportable
from eal_nmt.positions import ROTARY_BASE

# A model cannot list ids to suppress, so they get this bias. It is finite in fp16 too.
_BANNED = -1e4
_USAGE = """\
import unicodedata
import ctranslate2
import sentencepiece

subwords = sentencepiece.SentencePieceProcessor("subwords.model")
translator = ctranslate2.Translator(".")


def translate_sentences(sentences, tag):
    encoded = subwords.encode([unicodedata.normalize("NFC", s) for s in sentences], out_type=str)
    results = translator.translate_batch(
        [[tag, *pieces] if tag else pieces for pieces in encoded],
        beam_size=4, patience=2, length_penalty=0.6, max_input_length=0, max_decoding_length=512,
    )
    return [subwords.decode(result.hypotheses[0]) for result in results]
"""


def write_ct2(run: Exportable, folder: Path, int8: bool) -> None:
    model, subwords, settings = run.model, run.subwords, run.model.settings
    options: dict[str, Any] = {"num_heads": settings.heads, "pre_norm": settings.norm == "pre"}
    if run.is_rotary:
        # It then adds no position encodings. Interleaved, neighbouring dimensions form a pair.
        width = settings.width // settings.heads
        options |= {"rotary_dim": width, "rotary_base": ROTARY_BASE, "rotary_interleave": True}
    spec = specs.TransformerSpec(
        specs.TransformerEncoderSpec(settings.encoder_layers, **options),
        specs.TransformerDecoderSpec(settings.decoder_layers, **options),
    )
    for stack, layers, norm in (
        (spec.encoder, model.encoder, model.encoder_norm),
        (spec.decoder, model.decoder, model.decoder_norm),
    ):
        if not run.is_rotary:
            # CTranslate2's sinusoids have other rates.
            stack.position_encodings.encodings = _array(run.sinusoids())
        if isinstance(norm, nn.LayerNorm):
            _set_norm(stack.layer_norm, norm)
        for layer_spec, layer in zip(stack.layer, layers, strict=True):
            _set_layer(layer_spec, layer)
    embedding = _array(model.embedding.weight)
    for tied in (spec.encoder.embeddings[0], spec.decoder.embeddings, spec.decoder.projection):
        tied.weight = embedding
    spec.decoder.projection.bias = np.zeros(len(subwords), np.float32)
    spec.decoder.projection.bias[subwords.unsafe_ids()] = _BANNED

    spec.register_source_vocabulary(subwords.pieces)
    spec.register_target_vocabulary(subwords.pieces)
    spec.config.layer_norm_epsilon = next(
        module.eps for module in model.modules() if isinstance(module, nn.LayerNorm)
    )
    spec.config.add_source_eos = True
    if run.only_tag is not None:
        # The decoder's first token is a separate setting, so BOS is free to be the tag.
        spec.config.bos_token, spec.config.add_source_bos = run.only_tag, True
    spec.validate()
    spec.optimize(quantization="int8" if int8 else None)
    spec.save(str(folder))
    (folder / "subwords.model").write_bytes(subwords.model)
    run.write_readme(folder, "ctranslate2 sentencepiece", _USAGE)


def _set_layer(spec: Any, layer: nn.Module) -> None:
    ffn = spec.ffn
    for name, block in layer.named_children():
        if name == "feed_forward":
            norm, linears = ffn.layer_norm, [ffn.linear_0, ffn.linear_1]
        else:
            attention = spec.self_attention if name == "attention" else spec.attention
            norm, linears = attention.layer_norm, attention.linear
        _set_norm(norm, block.get_submodule("norm"))
        # Our blocks fuse their projections as theirs do, and declare them in the same order.
        ours = [module for module in block.children() if isinstance(module, nn.Linear)]
        for linear, module in zip(linears, ours, strict=True):
            linear.weight, linear.bias = _array(module.weight), _array(module.bias)


def _set_norm(spec: Any, norm: nn.Module) -> None:
    spec.gamma, spec.beta = (_array(norm.get_parameter(name)) for name in ("weight", "bias"))


def _array(tensor: Tensor) -> np.ndarray:
    # A copy, because quantisation scales its input in place.
    return tensor.detach().numpy().copy()
