"""What stands between the caller and the Hugging Face model: DDP and torch.compile."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

Result = TypeVar("Result")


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
    return _is_compiled(model) or _is_compiled(local(model))


def eagerly(modules: Iterable[nn.Module]) -> AbstractContextManager[Any]:
    """Turn compiled code off if these have any, and else leave it on, as flex attention needs."""
    if any(map(_is_compiled, modules)):
        return torch.compiler.set_stance("force_eager")
    return nullcontext()


def _is_compiled(module: nn.Module) -> bool:
    forward = vars(module).get("_original_forward", vars(module).get("forward"))
    return (
        "_orig_mod" in module._modules
        or module._compiled_call_impl is not None
        or hasattr(forward, "_torchdynamo_orig_callable")
    )
