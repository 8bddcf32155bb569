"""The EAL loss of a Hugging Face model."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase

from eal_kernels import checks
from eal_kernels.hf.config import EalConfig
from eal_kernels.hf.passes import both_passes
from eal_kernels.hf.words import IGNORED


def eal_loss(
    model: nn.Module,
    batch: Mapping[str, Any],
    *,
    tokenizer: PreTrainedTokenizerBase | None = None,
    eal: EalConfig | None = None,
    label_smoothing: float = 0.0,
    num_items_in_batch: Tensor | int | None = None,
) -> Tensor:
    """Translate twice, from the source and from the mixed source, and add the cross-entropies.

    Args:
        model: A Marian, Pegasus, BART, mBART, M2M100 (NLLB) or T5 model. Under DDP, the wrapper.
        batch: The model's keyword arguments, with `input_ids` and with `labels` that are -100 at
            padding, as `DataCollatorForSeq2Seq` makes them. It is not changed.
        tokenizer: Tells which ids are special tokens and language tags. Without it, each position
            where a tag can stand is left out, even if a word stands there.
        eal: How to mix. The default is the paper's.
        label_smoothing: As for `torch.nn.functional.cross_entropy`.
        num_items_in_batch: What each pass's summed loss is divided by. The default is the batch's
            number of labels. To accumulate gradients, give the number in all the update's batches.

    Raises:
        TypeError: The architecture is not one of those above.
        ValueError: The batch or a setting does not fit.
        CaptureError: Reentrant checkpointing detached the queries and keys.
    """
    checks.fraction("label_smoothing", label_smoothing)

    def loss_of(outputs: Any) -> Tensor:
        return cross_entropy(outputs, batch["labels"], label_smoothing, num_items_in_batch)

    first, second = both_passes(model, batch, loss_of, tokenizer, eal or EalConfig())
    return first + second


def cross_entropy(
    outputs: Any, labels: Tensor, smoothing: float, count: Tensor | int | None
) -> Tensor:
    """One pass's loss. The models' own has no smoothing, and ignores `num_items_in_batch`."""
    logits = outputs.logits.flatten(0, 1)
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    labels = labels.flatten().to(logits.device)
    total = nn.functional.cross_entropy(
        logits, labels, ignore_index=IGNORED, reduction="sum", label_smoothing=smoothing
    )
    if count is None:
        count = (labels != IGNORED).sum()
    return total / (count.to(total.device).clamp(min=1) if isinstance(count, Tensor) else count)
