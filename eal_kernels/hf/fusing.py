"""Decide whether a model's loss can be fused, and say so."""

import logging
import weakref
from typing import Any

import torch
from torch import nn
from transformers.loss.loss_utils import ForCausalLMLoss

from eal_kernels.hf import families

# These hand a call on as it is. AdaLoRA's own forward, for one, adds a term to the loss.
_PEFT_FORWARDS = (
    "PeftModel.forward",
    "PeftModelForSeq2SeqLM.forward",
    "PeftModelForCausalLM.forward",
    "BaseTuner.forward",
)
_said: weakref.WeakKeyDictionary[nn.Module, set[str]] = weakref.WeakKeyDictionary()


def choose_fused(
    model: nn.Module, forced: bool | None, *, needs_logits: bool, is_compiled: bool = False
) -> bool:
    """Fuse where only transformers' own code would see the logits, or else as `forced` says."""
    pretrained = families.find_model(model)
    obstacle = _obstacle(model, pretrained, needs_logits)
    if forced and obstacle:
        raise ValueError(f"fused_loss=True cannot be followed, since {obstacle}")
    if forced is None:
        reason = obstacle or _doubt(model, pretrained, is_compiled)
    else:
        reason = None if forced else "fused_loss is False"
    if reason is None:
        _say_once(pretrained, "the loss is fused, so the model makes no logits.")
    else:
        remedy = "" if obstacle or forced is False else " fused_loss=True would overrule that."
        _say_once(pretrained, f"the loss is not fused, since {reason}.{remedy}")
    return reason is None


def check_forced(forced: bool | None) -> None:
    if forced is not None and type(forced) is not bool:
        raise TypeError(f"fused_loss must be True, False or None, not {forced!r}")


def _obstacle(model: nn.Module, pretrained: Any, needs_logits: bool) -> str | None:
    """Say why the fused loss cannot run."""
    head = pretrained.get_output_embeddings()
    classes = (kind for part in (model, pretrained, head) for kind in type(part).__mro__)
    if needs_logits:
        return "a loss function or the caller needs the model's outputs"
    if any(kind.__module__.startswith("torch.distributed.fsdp") for kind in classes):
        return "FSDP shards the model"
    if type(head) is not nn.Linear or type(head.weight) is not nn.Parameter or head.weight.is_meta:
        return "the output layer is adapted, quantised, offloaded or sharded"
    if getattr(getattr(model, "active_peft_config", None), "is_prompt_learning", False):
        return "a learned prompt moves the positions"
    return None


def _doubt(model: nn.Module, pretrained: Any, is_compiled: bool) -> str | None:
    """Say what the fused loss might leave out or undo."""
    name = next(name for name, module in model.named_modules() if module is pretrained)
    steps = name.split(".") if name else []
    around = [model.get_submodule(".".join(steps[:depth])) for depth in range(len(steps))]
    for module in (*around, pretrained, pretrained.get_output_embeddings()):
        if module._forward_hooks or module._forward_pre_hooks or module._backward_hooks:
            return f"a hook on {type(module).__name__} may need the logits"
        if _is_patched(module):
            return f"the forward of {type(module).__name__} was replaced, and may change the loss"
    for module in around:
        if type(module).forward.__qualname__ not in _PEFT_FORWARDS:
            return f"{type(module).__name__} wraps the model, and may change the loss"
    if not type(pretrained).forward.__module__.startswith("transformers.models."):
        return f"{type(pretrained).__name__} has its own forward, which may change the loss"
    kind = pretrained.config.model_type
    if families.is_causal(pretrained) and kind not in families.LANGUAGE_MODELS:
        return f"a {kind} model may scale its logits or add to its loss"
    if families.is_causal(pretrained) and pretrained.loss_function is not ForCausalLMLoss:
        return "the model has a loss_function of its own"
    return "a plain update keeps the model's compiled graph" if is_compiled else None


def _is_patched(module: nn.Module) -> bool:
    # accelerate puts its autocast around a forward, and keeps the forward under this name.
    forward = vars(module).get("_original_forward", module.forward)
    while getattr(forward, "__globals__", {}).get("__name__", "").startswith("trl."):
        # TRL's forward hands on any call that does not ask for TRL's own loss.
        cells = dict(zip(forward.__code__.co_freevars, forward.__closure__ or (), strict=True))
        forward = getattr(cells.get("original_forward"), "cell_contents", None)
    return getattr(forward, "__func__", None) is not type(module).forward


def _say_once(pretrained: nn.Module, message: str) -> None:
    said = _said.setdefault(pretrained, set())
    is_first_rank = not torch.distributed.is_initialized() or torch.distributed.get_rank() == 0
    if message not in said and is_first_rank:
        # Python shows nothing below a warning until logging is set up.
        logging.getLogger("eal_kernels.hf").warning("EAL: %s", message)
    said.add(message)
