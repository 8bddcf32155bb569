"""What stands between the caller and the Hugging Face model: DDP, torch.compile, PEFT and hooks."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from torch import nn
from torch.nn.parallel import DistributedDataParallel

Result = TypeVar("Result")

# These hand a call on as it is. AdaLoRA's own forward, for one, adds a term to the loss.
_PEFT_FORWARDS = ("PeftModel.forward", "PeftModelForSeq2SeqLM.forward", "BaseTuner.forward")


@contextmanager
def shadowed(owner: object, **attributes: Any) -> Iterator[None]:
    """Give an object other attributes for a while."""
    namespace = vars(owner)
    earlier = {name: namespace[name] for name in attributes if name in namespace}
    namespace.update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            del namespace[name]
        namespace.update(earlier)


def uncompiled(model: nn.Module) -> nn.Module:
    return dict(model.named_children()).get("_orig_mod", model)


def local(model: nn.Module) -> nn.Module:
    """Return the model that DDP wraps, if it does."""
    inner = uncompiled(model)
    if isinstance(inner, nn.DataParallel):
        raise TypeError(
            "EAL cannot run under nn.DataParallel, whose replicas share their hooks. "
            "Use DistributedDataParallel."
        )
    return inner.module if isinstance(inner, DistributedDataParallel) else model


def as_one_call(model: nn.Module, inputs: Mapping[str, Any], work: Callable[..., Result]) -> Result:
    """Return `work(**inputs)`, which calls `local(model)` as often as it likes.

    DDP must see that as one call. Otherwise it takes a weight that only the last pass left out for
    unused, and fails when its gradient comes.
    """
    if local(model) is model:
        return work(**inputs)
    with shadowed(uncompiled(model), _run_ddp_forward=work):
        return uncompiled(model)(**inputs)


def is_compiled(model: nn.Module) -> bool:
    return any(
        uncompiled(part) is not part or part._compiled_call_impl is not None
        for part in (model, local(model))
    )


def is_stock(model: nn.Module, translator: Any) -> bool:
    """Whether only transformers' own code makes and sees the logits, by one whole linear layer.

    FSDP shows by its hooks, and a LoRA on the head by the head's class.
    """
    name = next(name for name, module in model.named_modules() if module is translator)
    steps = name.split(".") if name else []
    around = [model.get_submodule(".".join(steps[:depth])) for depth in range(len(steps))]
    head = translator.lm_head
    return (
        all(_untouched(module) for module in (*around, translator, head))
        and all(type(module).forward.__qualname__ in _PEFT_FORWARDS for module in around)
        and type(translator).forward.__module__.startswith("transformers.models.")
        and type(head) is nn.Linear
        and type(head.weight) is nn.Parameter
    )


def _untouched(module: nn.Module) -> bool:
    # accelerate puts its autocast around a forward, and keeps the forward under this name.
    forward = vars(module).get("_original_forward", module.forward)
    hooked = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks
    return getattr(forward, "__func__", None) is type(module).forward and not hooked
