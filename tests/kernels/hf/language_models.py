"""Very small language models, with batches of prompts and translations for them."""

import pytest
import tokenizers
import torch
import transformers
from transformers.models.auto.configuration_auto import CONFIG_MAPPING

from tests.kernels.hf.support import BOS, EOS, PAD, VOCABULARY

BEFORE, AFTER, FIRST_WORD = [BOS, 4, 5], [6], 8  # the template around each source
_CAP = {"final_logit_softcapping": 2.0}
_SCALED = {"query_pre_attn_scalar": 3}
_PARTICULAR = {
    "gemma2": _CAP | _SCALED | {"attn_logit_softcapping": 2.0},
    "gemma3_text": _CAP | _SCALED,
    "gemma4_text": _CAP | {
        "vocab_size_per_layer_input": VOCABULARY, "hidden_size_per_layer_input": 4,
        "global_head_dim": 8,
    },
    "qwen3_5_text": {
        "layer_types": ["full_attention", "linear_attention", "full_attention", "full_attention"],
        "num_hidden_layers": 4, "linear_key_head_dim": 4, "linear_value_head_dim": 4,
        "linear_num_key_heads": 1, "linear_num_value_heads": 1,
    },
    "gpt2": {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0},
    "mixtral": {"num_local_experts": 3, "output_router_logits": True, "router_aux_loss_coef": 1.0},
}  # fmt: skip
_SMALL = {"hidden_size": 4, "intermediate_size": 4}
_VISION = {
    "gemma3": {
        "vision_config": _SMALL
        | {"image_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1},
        "mm_tokens_per_image": 1,
    },
    "gemma4": {},
    "qwen3_5": {
        "vision_config": _SMALL
        | {"depth": 1, "num_heads": 1, "out_hidden_size": 16, "num_position_embeddings": 4}
    },
}  # fmt: skip


def language_model(family, attention="sdpa", **changes):
    """Three layers of attention with no dropout, in which two queries share each key."""
    if family not in CONFIG_MAPPING:
        pytest.skip(f"transformers {transformers.__version__} has no {family}")
    text = f"{family}_text" if family in _VISION else family
    settings = {"vocab_size": VOCABULARY, "hidden_size": 16, "num_hidden_layers": 3}
    settings |= {"num_attention_heads": 4, "initializer_range": 0.3}
    settings |= {"pad_token_id": PAD, "bos_token_id": BOS, "eos_token_id": EOS}
    if family != "gpt2":
        settings |= {"num_key_value_heads": 2, "head_dim": 8, "intermediate_size": 16}
    config = transformers.AutoConfig.for_model(
        text, **settings | _PARTICULAR.get(text, {}) | changes
    )
    if family in _VISION:
        config = transformers.AutoConfig.for_model(
            family, text_config=config.to_dict(), **_VISION[family]
        )
    if family == "gemma2":  # Only eager attention can cap its scores.
        attention = "eager"
    torch.manual_seed(0)
    kind = "AutoModelForImageTextToText" if family in _VISION else "AutoModelForCausalLM"
    return getattr(transformers, kind).from_config(config, attn_implementation=attention).train()


def word_tokenizer():
    """Its words are their own ids, but for the special tokens and a chat's two roles."""
    words = ["<s>", "<pad>", "</s>", "<unk>", "4", "5", "6", "7", "u", "a"]
    words += map(str, range(len(words), VOCABULARY))
    model = tokenizers.models.WordLevel({word: n for n, word in enumerate(words)}, "<unk>")
    backend = tokenizers.Tokenizer(model)
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.TokenizersBackend(
        tokenizer_object=backend, bos_token="<s>", pad_token="<pad>", eos_token="</s>"
    )


def example(source, target, before=BEFORE, after=AFTER):
    prompt = [*before, *source, *after]
    return {"input_ids": [*prompt, *target, EOS], "labels": [-100] * len(prompt) + [*target, EOS]}


def sentence_pairs(count):
    generator = torch.Generator().manual_seed(0)

    def sentence(length):
        return torch.randint(FIRST_WORD, VOCABULARY, (length,), generator=generator).tolist()

    return [(sentence(2 + n % 3), sentence(1 + n % 4)) for n in range(count)]


def examples(count):
    return [example(*pair) for pair in sentence_pairs(count)]


def pad(rows, side="right"):
    def padded(name, value):
        tensors = [torch.tensor(row[name]) for row in rows]
        return torch.nn.utils.rnn.pad_sequence(tensors, True, value, side)

    ids = padded("input_ids", PAD)
    return {
        "input_ids": ids,
        "attention_mask": (ids != PAD).long(),
        "labels": padded("labels", -100),
    }


def tokens_of(model, embedded, mask):
    """Map [T, length, E] embeddings back to each row's tokens."""
    table = model.get_input_embeddings()(torch.arange(VOCABULARY))
    ids = torch.cdist(embedded, table[None]).argmin(2)
    return [row[keep].tolist() for row, keep in zip(ids, mask, strict=True)]


def mixed_pairs(model, call):
    """The tokens that a call of the op could mix, and those that it could mix them with."""
    (_, _, source, target), options = call
    sources = tokens_of(model, source, options["source_mask"])
    return list(zip(sources, tokens_of(model, target, options["target_mask"]), strict=True))
