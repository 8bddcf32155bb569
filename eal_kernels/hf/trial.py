"""Try one EAL step before training, so that a set-up that cannot work fails at once."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy
import torch
from torch import Tensor, nn

_TRAINER_CHECKPOINTING_OPTIONS = {"every_n_layers", "offload", "selective"}  # kept from torch


def try_step(loss_of: Callable[[], Tensor], model: nn.Module, args: Any) -> None:
    """Leave the weights, their gradients, the buffers and the random state as they were."""
    try:
        with no_trace(model, args.device):
            loss = loss_of()
            # Unlike `backward`, this wakes no optimiser's hook. Reentrant checkpoints refuse it.
            if not is_reentrant(model, args):
                weights = [weight for weight in model.parameters() if weight.requires_grad]
                torch.autograd.grad(loss, weights, allow_unused=True)
    except Exception as error:
        # The class stays, since `auto_find_batch_size` waits for one that says out of memory.
        error.add_note("This was a trial EAL step before training: EAL cannot train this set-up.")
        raise


def is_reentrant(model: Any, args: Any) -> bool:
    """Whether the arguments, or else the model itself, ask for reentrant checkpointing."""
    for name in ("activation_checkpointing", "gradient_checkpointing"):  # new and old
        if getattr(args, name, False):
            options = getattr(args, f"{name}_kwargs", None) or {}
            # With any option for torch, its default applies and not that of transformers.
            return options.get("use_reentrant", bool({*options} - _TRAINER_CHECKPOINTING_OPTIONS))
    return any(
        getattr(module._gradient_checkpointing_func, "keywords", {}).get("use_reentrant", True)
        for module in model.modules()
        if getattr(module, "gradient_checkpointing", False)
    )


@contextmanager
def no_trace(model: nn.Module, device: torch.device) -> Iterator[None]:
    buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
    states = random.getstate(), numpy.random.get_state()
    gpus = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(gpus, device_type=device.type):
        yield
    random.setstate(states[0])
    numpy.random.set_state(states[1])
    for name, saved in buffers.items():
        model.get_buffer(name).copy_(saved)
