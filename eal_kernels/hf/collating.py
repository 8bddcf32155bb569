"""Carry each example's `source_mask` through a collator that knows nothing of it."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from eal_kernels.hf.words import MASK, UNTOLD


def collate_with_masks(collator: Callable[..., Any], args: Any, rows: Any) -> Any:
    """Pad or pack the masks as `collator` does the `input_ids`. `args` are the trainer's."""
    if not (isinstance(rows, list) and any(isinstance(r, Mapping) and MASK in r for r in rows)):
        return collator(rows)
    masks = [_mask_of(row, args) for row in rows]
    batch = collator([{name: row[name] for name in row if name != MASK} for row in rows])
    tokens = batch.get("attention_mask")
    if tokens is None or tokens.sum(1).tolist() != [len(mask) for mask in masks]:
        tokens = _find_rows(batch["input_ids"], rows)
    batch[MASK] = torch.zeros_like(tokens).long().masked_scatter(tokens.bool(), torch.cat(masks))
    return batch


def _mask_of(row: Mapping[str, Any], args: Any) -> Tensor:
    length = len(row["input_ids"])
    if row.get(MASK) is None:
        return torch.full([length], UNTOLD)
    mask = torch.as_tensor(row[MASK]).long()
    if length == getattr(args, "max_length", None):  # TRL may have truncated the ids alone.
        keeps_end = getattr(args, "truncation_mode", None) == "keep_end"
        mask = mask[-length:] if keeps_end else mask[:length]
    if len(mask) != length:
        raise ValueError(f"an example's {MASK} must have one entry for each of its input_ids")
    return mask


def _find_rows(ids: Tensor, rows: list[Any]) -> Tensor:
    """Return a mask of where the rows' own ids stand, one row after another, in a batch's."""
    tokens, start = ids.flatten().tolist(), 0
    mask = torch.zeros(len(tokens), dtype=torch.bool)
    for row in rows:
        wanted = torch.as_tensor(row["input_ids"]).tolist()
        while tokens[start : start + len(wanted)] != wanted:
            if (start := start + 1) > len(tokens):
                raise ValueError(f"the collator changes input_ids, so it must make the {MASK} too")
        mask[start : start + len(wanted)] = True
        start += len(wanted)
    return mask.view_as(ids)
