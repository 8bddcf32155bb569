"""Tell words from padding, start marks, end marks and language tags."""

import functools
import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

IGNORED = -100  # Hugging Face's label for padding

# Tokenizers do not always list their tags as special.
_TAG = re.compile(
    r"""
      >>\S+<<                 # Marian: >>deu<<
    | __[a-z]{2,3}(_\w+)?__   # M2M100: __de__
    | [a-z]{2}_[A-Z]{2}       # mBART: de_DE
    | [a-z]{3}_[A-Z][a-z]{3}  # NLLB: deu_Latn
    | ▁?<2[\w-]+>             # MADLAD-400 and `eal export`: <2de>
    """,
    re.VERBOSE,
)
_TAGS_TARGETS = ("mbart", "m2m_100")


def source_mask(config: Any, tokenizer: Any, batch: Mapping[str, Any], prefix: int) -> Tensor:
    """[B, M], true at the source words, which are all that may be mixed."""
    ids, attended = batch["input_ids"], batch.get("attention_mask")
    real = ids != config.pad_token_id if attended is None else attended.bool()
    words = _words(ids, real, config, tokenizer, may_be_tagged=True)
    return words & (real.cumsum(dim=1) > prefix) if prefix else words


def target_mask(config: Any, tokenizer: Any, labels: Tensor) -> Tensor:
    """[B, N], true at the target words, and at the end mark for words with no translation."""
    if config.model_type == "marian":
        # Its targets have no tags, and may number their words unlike the tokenizer's sources.
        tokenizer = None
    real = labels != IGNORED
    words = _words(labels, real, config, tokenizer, config.model_type in _TAGS_TARGETS)
    return words | _among(labels, _ids(config, "eos_token_id"))


def _words(ids: Tensor, real: Tensor, config: Any, tokenizer: Any, may_be_tagged: bool) -> Tensor:
    marks = _ids(config, "pad_token_id", "eos_token_id", "decoder_start_token_id")
    if config.model_type != "marian":  # It has no start mark, whatever its config says.
        marks |= _ids(config, "bos_token_id")
    if tokenizer is not None:
        marks |= _tokenizer_marks(tokenizer, len(tokenizer.added_tokens_decoder))
    words = real & ~_among(ids, marks)
    if tokenizer is None and may_be_tagged:
        # The tags' ids are unknown, but a tag stands first or just after the end mark.
        words &= real.cumsum(dim=1) > 1
        words[:, 1:] &= ~_among(ids[:, :-1], _ids(config, "eos_token_id"))
    return words


def _ids(config: Any, *names: str) -> frozenset[int]:
    values = [getattr(config, name, None) for name in names]
    lists = [value if isinstance(value, list) else [value] for value in values]
    return frozenset(number for numbers in lists for number in numbers if number is not None)


@functools.lru_cache(maxsize=8)
def _tokenizer_marks(tokenizer: Any, added_tokens: int) -> frozenset[int]:
    """Reading a vocabulary is slow, so it is read again only when `added_tokens` changes."""
    marks = {number for token, number in tokenizer.get_vocab().items() if _TAG.fullmatch(token)}
    marks |= {number for number, token in tokenizer.added_tokens_decoder.items() if token.special}
    # M2M100's tags lie past the end of its vocabulary.
    marks |= {*tokenizer.all_special_ids, *getattr(tokenizer, "lang_code_to_id", {}).values()}
    return frozenset(marks - {tokenizer.unk_token_id})  # An unknown word is still a word.


def _among(ids: Tensor, marks: frozenset[int]) -> Tensor:
    # Unlike torch.isin, this never makes the host wait for the device.
    return (ids[..., None] == _as_tensor(marks, ids.device)).any(dim=-1)


@functools.lru_cache(maxsize=32)
def _as_tensor(marks: frozenset[int], device: torch.device) -> Tensor:
    return torch.tensor(sorted(marks), dtype=torch.long, device=device)
