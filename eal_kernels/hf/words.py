"""Tell words from padding, BOS, EOS and language tags."""

import functools
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from eal_kernels import checks
from eal_kernels.hf import languages

IGNORED = -100  # Hugging Face's label for padding
MASK = "source_mask"  # of an example or a batch: false at tokens that must not be mixed

_TAGS_TARGETS = ("mbart", "plbart", "m2m_100")


def real(config: Any, batch: Mapping[str, Any]) -> Tensor:
    """[B, M], true at the source's tokens and false at its padding."""
    attended = batch.get("attention_mask")
    return batch["input_ids"] != config.pad_token_id if attended is None else attended.bool()


def source_mask(config: Any, tokenizer: Any, batch: Mapping[str, Any], prefix: int) -> Tensor:
    """[B, M], true at the source words, which are all that may be mixed."""
    languages.check_languages(tokenizer)
    ids, tokens = batch["input_ids"], real(config, batch)
    words = _words(ids, tokens, config, tokenizer, may_be_tagged=True)
    given = checks.mask(MASK, batch.get(MASK), len(ids), ids.shape[1], ids.device)
    if given is not None:
        words &= given
    if prefix >= ids.shape[1]:
        warnings.warn(f"prefix_length={prefix} leaves no token of a batch to mix.", stacklevel=1)
    return words & (tokens.cumsum(dim=1) > prefix) if prefix else words


def collate_with_masks(collator: Callable[..., Any], rows: Any) -> Any:
    """Pad the examples' masks as `collator` pads their `input_ids`."""
    if not (isinstance(rows, list) and any(isinstance(r, Mapping) and MASK in r for r in rows)):
        return collator(rows)
    batch = collator([{name: row[name] for name in row if name != MASK} for row in rows])
    masks = [torch.as_tensor(row.get(MASK, [1] * len(row["input_ids"]))) for row in rows]
    tokens = batch["attention_mask"].bool()
    if {len(mask) for mask in masks} == {tokens.shape[1]}:  # They may be padded already.
        batch[MASK] = torch.stack(masks).bool()
    elif [len(mask) for mask in masks] == tokens.sum(1).tolist():
        batch[MASK] = tokens.masked_scatter(tokens, torch.cat(masks).bool())
    else:
        raise ValueError(f"an example's {MASK} must have one entry for each of its input_ids")
    return batch


def target_mask(config: Any, tokenizer: Any, labels: Tensor) -> Tensor:
    """[B, N], true at the target words, and at EOS for words with no translation."""
    if config.model_type == "marian":
        # Its targets have no tags, and may number their words unlike the tokenizer's sources.
        tokenizer = None
    words = _words(labels, labels != IGNORED, config, tokenizer, config.model_type in _TAGS_TARGETS)
    return words | _among(labels, _ids(config, "eos_token_id"))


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
