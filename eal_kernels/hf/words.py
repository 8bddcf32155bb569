"""Tell words from padding, BOS, EOS and language tags."""

import functools
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from eal_kernels import checks
from eal_kernels.hf import families, languages

MASK = "source_mask"  # of an example or a batch: false at tokens that must not be mixed
UNTOLD = -1  # in a batch's mask, throughout an example that came with none

_TAGS_TARGETS = ("mbart", "plbart", "m2m_100")


def real(pretrained: Any, batch: Mapping[str, Any]) -> Tensor:
    """Shaped like `input_ids`, and false at their padding."""
    ids, attended = batch["input_ids"], batch.get("attention_mask")
    if isinstance(attended, Tensor) and attended.shape == ids.shape:
        return attended.bool()
    if families.is_causal(pretrained):  # Its padding may be its EOS.
        return torch.ones_like(ids, dtype=torch.bool)
    return ids != pretrained.config.pad_token_id


def given_mask(batch: Mapping[str, Any]) -> Tensor:
    """[B * length] integers on the CPU: the batch's `source_mask`, or else `UNTOLD`."""
    ids, given = batch["input_ids"], batch.get(MASK)
    if given is None:
        return torch.full([ids.numel()], UNTOLD)
    checks.mask(MASK, given, len(ids), ids.shape[1], ids.device)
    return given.flatten().cpu().long()


def source_mask(pretrained: Any, tokenizer: Any, batch: Mapping[str, Any]) -> Tensor:
    """Shaped like `input_ids`, and true at words, which are all that may be mixed."""
    languages.check_languages(tokenizer)
    tokens, may_be_tagged = real(pretrained, batch), not families.is_causal(pretrained)
    return _words(batch["input_ids"], tokens, _config(pretrained), tokenizer, may_be_tagged)


def target_mask(pretrained: Any, tokenizer: Any, labels: Tensor) -> Tensor:
    """[B, N], true at the target words, and at EOS for words with no translation."""
    config = _config(pretrained)
    if config.model_type == "marian":
        # Its targets have no tags, and may number their words unlike the tokenizer's sources.
        tokenizer = None
    tokens = labels != families.IGNORED
    words = _words(labels, tokens, config, tokenizer, config.model_type in _TAGS_TARGETS)
    return words | is_eos(pretrained, tokenizer, labels)


def is_eos(pretrained: Any, tokenizer: Any, labels: Tensor) -> Tensor:
    ends = _ids(_config(pretrained), "eos_token_id")
    if families.is_causal(pretrained):  # A chat's turn may end with a token of its own.
        ends |= _ids(pretrained.generation_config, "eos_token_id") | _ids(tokenizer, "eos_token_id")
    return _among(labels, ends)


def _config(pretrained: Any) -> Any:
    config = pretrained.config
    return config.get_text_config() if families.is_causal(pretrained) else config


def _words(ids: Tensor, tokens: Tensor, config: Any, tokenizer: Any, may_be_tagged: bool) -> Tensor:
    special = _ids(config, "pad_token_id", "eos_token_id", "decoder_start_token_id")
    if config.model_type != "marian":  # It has no BOS, whatever its config says.
        special |= _ids(config, "bos_token_id")
    if tokenizer is not None:
        special |= _special_ids(tokenizer, len(tokenizer.added_tokens_decoder))
    words = tokens & ~_among(ids, special)
    if tokenizer is None and may_be_tagged:
        # The tags' ids are unknown, but a tag stands first or just after EOS.
        words &= tokens.cumsum(dim=1) > 1
        words[:, 1:] &= ~_among(ids[:, :-1], _ids(config, "eos_token_id"))
    return words


def _ids(config: Any, *names: str) -> frozenset[int]:
    values = [getattr(config, name, None) for name in names]
    lists = [value if isinstance(value, list) else [value] for value in values]
    return frozenset(number for numbers in lists for number in numbers if number is not None)


@functools.lru_cache(maxsize=8)
def _special_ids(tokenizer: Any, added_tokens: int) -> frozenset[int]:
    """Reading a vocabulary is slow, so it is read again only when `added_tokens` changes."""
    special = languages.tag_ids(tokenizer) | {*tokenizer.all_special_ids}
    special |= {number for number, token in tokenizer.added_tokens_decoder.items() if token.special}
    return frozenset(special - {tokenizer.unk_token_id})  # An unknown word is still a word.


def _among(ids: Tensor, wanted: frozenset[int]) -> Tensor:
    # Unlike torch.isin, this never makes the host wait for the device.
    return (ids[..., None] == _as_tensor(wanted, ids.device)).any(dim=-1)


@functools.lru_cache(maxsize=32)
def _as_tensor(ids: frozenset[int], device: torch.device) -> Tensor:
    return torch.tensor(sorted(ids), dtype=torch.long, device=device)
