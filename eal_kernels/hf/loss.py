"""The EAL loss of a Hugging Face model."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase

from eal_kernels import checks
from eal_kernels.hf import families, passes, words, wrappers
from eal_kernels.hf.config import EalConfig
from eal_kernels.hf.heads import FusedHead, LossFunction, PlainHead, Scoring


class Step(NamedTuple):
    loss: Tensor
    terms: dict[str, Tensor]  # for the log
    outputs: Any  # the model's own, for the plain source, if they were asked for


def eal_loss(
    model: nn.Module,
    batch: Mapping[str, Any],
    *,
    tokenizer: PreTrainedTokenizerBase | None = None,
    eal: EalConfig | None = None,
    label_smoothing: float = 0.0,
    num_items_in_batch: Tensor | int | None = None,
) -> Tensor:
    """Translate from the source and from the mixed source, and add both losses and the KL term.

    A stock model makes no logits. One whose code adds terms to its loss has them in both passes.

    Args:
        model: A model of one of `families.FAMILIES`, or PEFT's wrapper. Under DDP, DDP's wrapper.
        batch: The model's keyword arguments, with `input_ids` and with `labels` that are -100 at
            padding, as `DataCollatorForSeq2Seq` makes them. A `source_mask`, shaped like
            `input_ids`, is false at tokens that must not be mixed. The batch is not changed.
        tokenizer: Tells which ids are special tokens and language tags. Without it, each position
            where a tag can stand is left out, even if a word stands there.
        eal: How to mix.
        label_smoothing: As for `torch.nn.functional.cross_entropy`.
        num_items_in_batch: What each summed term is divided by. The default is the batch's number
            of labels. To accumulate gradients, give the number in all the update's batches.

    Raises:
        TypeError: The architecture is not one of those above.
        ValueError: The batch or a setting does not fit.
        CaptureError: Reentrant checkpointing detached the queries and keys.
    """
    checks.fraction("label_smoothing", label_smoothing)
    config = eal or EalConfig()
    return eal_step(model, batch, tokenizer, config, label_smoothing, num_items_in_batch).loss


# A compiled graph would skip the hooks, so the model runs eagerly, also within a compiled caller.
@torch.compiler.disable
def eal_step(
    model: nn.Module,
    batch: Mapping[str, Any],
    tokenizer: Any,
    config: EalConfig,
    smoothing: float,
    count: Tensor | int | None,
    function: LossFunction | None = None,
    with_outputs: bool = False,
) -> Step:
    translator, inner = families.find_translator(model), wrappers.uncompiled(wrappers.local(model))
    inputs, scoring = _prepare(translator, batch, smoothing, count)
    if config.kl and translator.training and not families.has_dropout(translator):
        warnings.warn(
            "this model has no dropout, so its two passes differ by the mixing alone and the KL "
            "term has little to work on. Load it with dropout=0.1, or for T5 dropout_rate=0.1.",
            stacklevel=1,
        )
    head = _head(inner, translator, scoring, config.backend, function, with_outputs)

    def work(**inputs: Any) -> Step:
        first, second, mixed = passes.both_passes(
            lambda: head.run(inner, inputs), translator, batch, tokenizer, config
        )
        losses = head.two(first, second, config.kl)
        terms = {"first_loss": losses.first, "eal_loss": losses.second}
        if config.kl:
            terms["kl_loss"] = config.kl * losses.divergence
        terms = {name: term.detach() for name, term in terms.items()}
        terms |= {"mixed": mixed.sum(), "tokens": words.real(translator.config, batch).sum()}
        return Step(losses.total, terms, first if with_outputs else None)

    with torch.compiler.set_stance("force_eager"):
        return wrappers.as_one_call(model, inputs, work)


def plain_step(
    model: nn.Module,
    batch: Mapping[str, Any],
    backend: str,
    smoothing: float,
    count: Tensor | int | None,
    function: LossFunction | None = None,
    with_outputs: bool = False,
) -> Step:
    """One pass. A compiled model keeps its graph, in which the output layer cannot be replaced."""
    translator, inner = families.find_translator(model), wrappers.local(model)
    inputs, scoring = _prepare(translator, batch, smoothing, count)
    if wrappers.is_compiled(model):
        plain = PlainHead(scoring, function)
        outputs = plain.run(model, inputs)
        return Step(plain.one(outputs), {}, outputs)
    head = _head(inner, translator, scoring, backend, function, with_outputs)

    def work(**inputs: Any) -> Step:
        result = head.run(inner, inputs)
        return Step(head.one(result), {}, result if with_outputs else None)

    return wrappers.as_one_call(model, inputs, work)


def _prepare(
    translator: Any, batch: Mapping[str, Any], smoothing: float, count: Tensor | int | None
) -> tuple[dict[str, Any], Scoring]:
    families.save_positions(translator)
    inputs, labels = passes.model_inputs(translator, batch), batch["labels"]
    if count is None:
        count = (labels != words.IGNORED).sum()
    if isinstance(count, Tensor):
        count = count.to(translator.lm_head.weight.device).clamp(min=1)
    return inputs, Scoring(labels, count, smoothing)


def _head(
    model: nn.Module,
    translator: Any,
    scoring: Scoring,
    backend: str,
    function: LossFunction | None,
    with_outputs: bool,
) -> FusedHead | PlainHead:
    if function is None and not with_outputs and wrappers.is_stock(model, translator):
        return FusedHead(translator, scoring, backend)
    return PlainHead(scoring, function)
