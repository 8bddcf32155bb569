"""The EAL loss of a Hugging Face model."""

import warnings
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase

from eal_kernels import checks
from eal_kernels.hf import families, fusing, passes, wrappers
from eal_kernels.hf.config import EalConfig
from eal_kernels.hf.heads import FusedHead, PlainHead, Scoring
from eal_kernels.hf.sides import choose_sides
from eal_kernels.hf.template import Template

_templates: weakref.WeakKeyDictionary[nn.Module, Template] = weakref.WeakKeyDictionary()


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
    fused_loss: bool | None = None,
) -> Tensor:
    """Translate from the source and from the mixed source, and add both losses and the KL term.

    A template that the sources share, such as an instruction, is never mixed. To find it, a batch
    of fewer than 8 prompts is compared with those that this model was given just before.

    Args:
        model: An encoder-decoder of `families.FAMILIES` or a causal language model, or PEFT's
            wrapper. Under DDP, DDP's wrapper.
        batch: The model's keyword arguments, with `input_ids` and with `labels` that are -100 at
            padding, and in a language model on the prompt, which is its source. A `source_mask`,
            shaped like `input_ids`, takes the template's place: it is false at tokens that must
            not be mixed. The batch is not changed.
        tokenizer: Tells which ids are special tokens and language tags. Without it, each position
            where a tag can stand is left out, even if a word stands there.
        eal: How to mix.
        label_smoothing: As for `torch.nn.functional.cross_entropy`.
        num_items_in_batch: What each summed term is divided by. The default is the batch's number
            of labels. To accumulate gradients, give the number in all the update's batches.
        fused_loss: True makes no logits, and skips all that follows the output layer but its bias
            and its soft cap. False takes the model's own loss in both passes. The default fuses
            where that gives the same loss. The first call logs which it is.

    Raises:
        TypeError: The architecture is not one of those above.
        ValueError: The batch or a setting does not fit.
        CaptureError: Reentrant checkpointing detached the queries and keys.
    """
    checks.fraction("label_smoothing", label_smoothing)
    fusing.check_forced(fused_loss)
    scoring = Scoring(num_items_in_batch, label_smoothing, fused_loss)
    return eal_step(model, batch, scoring, eal or EalConfig(), tokenizer).loss


# A compiled graph would skip the hooks, so the model runs eagerly, also within a compiled caller.
@torch.compiler.disable
def eal_step(
    model: nn.Module,
    batch: Mapping[str, Any],
    scoring: Scoring,
    config: EalConfig,
    tokenizer: Any,
    template: Template | None = None,
) -> Step:
    pretrained, inner = families.find_model(model), wrappers.uncompiled(wrappers.local(model))
    template = template or _templates.setdefault(pretrained, Template())
    sides = choose_sides(pretrained, batch, tokenizer, config.prefix_length, template)
    head = _head(inner, pretrained, batch, scoring, config.backend, is_compiled=False)
    if (
        config.kl
        and pretrained.training
        and not families.is_causal(pretrained)  # Few language models have dropout to turn on.
        and not families.has_dropout(pretrained)
    ):
        warnings.warn(
            "this model has no dropout, so its two passes differ by the mixing alone and the KL "
            "term has little to work on. Load it with dropout=0.1, or for T5 dropout_rate=0.1.",
            stacklevel=1,
        )

    def work(**inputs: Any) -> Step:
        first, second, mixed = passes.both_passes(
            lambda: head.run(inner, inputs), pretrained, inputs, sides, config
        )
        losses = head.two(first, second, config.kl)
        terms = {"first_loss": losses.first, "eal_loss": losses.second}
        if config.kl:
            terms["kl_loss"] = config.kl * losses.divergence
        terms = {name: term.detach() for name, term in terms.items()}
        terms |= {"mixed": mixed.sum(), "tokens": torch.tensor(sides.source_tokens)}
        return Step(losses.total, terms, first if scoring.with_outputs else None)

    with wrappers.eagerly(model.modules()):
        return wrappers.as_one_call(model, passes.model_inputs(pretrained, batch), work)


def plain_step(model: nn.Module, batch: Mapping[str, Any], scoring: Scoring, backend: str) -> Step:
    """One pass. A compiled model keeps its graph, in which the output layer cannot be replaced."""
    pretrained, inner = families.find_model(model), wrappers.uncompiled(wrappers.local(model))
    head = _head(inner, pretrained, batch, scoring, backend, wrappers.is_compiled(model))
    inputs = passes.model_inputs(pretrained, batch)
    if isinstance(head, PlainHead):
        outputs = head.run(model, inputs)
        return Step(head.one(outputs), {}, outputs)

    def work(**inputs: Any) -> Step:
        return Step(head.one(head.run(inner, inputs)), {}, None)

    with wrappers.eagerly([model, wrappers.local(model)]):
        return wrappers.as_one_call(model, inputs, work)


def _head(
    model: nn.Module,
    pretrained: Any,
    batch: Mapping[str, Any],
    scoring: Scoring,
    backend: str,
    is_compiled: bool,
) -> FusedHead | PlainHead:
    families.save_positions(pretrained)
    needs_logits = scoring.function is not None or scoring.with_outputs
    if fusing.choose_fused(
        model, scoring.fused, needs_logits=needs_logits, is_compiled=is_compiled
    ):
        return FusedHead(pretrained, batch, scoring, backend)
    return PlainHead(pretrained, batch, scoring)
