"""Run a Hugging Face model on a batch, and again on the batch's mixed source."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from eal_kernels.capture import Captured, NotRunError, capture_attention
from eal_kernels.hf import families, words
from eal_kernels.hf.config import EalConfig
from eal_kernels.mixup import align_mixup

# With layerdrop at 0.9, all of these fail once in 10**9 batches.
_LAYERDROP_DRAWS = 200


def model_inputs(translator: Any, batch: Mapping[str, Any]) -> dict[str, Any]:
    """The batch without its labels, from which the model would compute a loss that nobody reads."""
    for name in ("input_ids", "labels"):
        if not isinstance(batch.get(name), Tensor) or batch[name].ndim != 2:
            raise ValueError(f"the batch must have {name}, as a [B, length] tensor")
    for name in ("inputs_embeds", "encoder_outputs"):
        if batch.get(name) is not None:
            raise ValueError(f"EAL embeds and encodes input_ids, so the batch cannot have {name}")
    inputs = {name: value for name, value in batch.items() if name != "labels"}
    if inputs.get("decoder_input_ids") is None and inputs.get("decoder_inputs_embeds") is None:
        inputs["decoder_input_ids"] = families.decoder_inputs(translator, batch["labels"])
    return inputs | {"use_cache": False, "return_dict": True}


def both_passes(
    model: nn.Module,
    batch: Mapping[str, Any],
    loss_of: Callable[[Any], Tensor],
    tokenizer: Any,
    config: EalConfig,
) -> tuple[Tensor, Tensor]:
    """Return `loss_of` the model's outputs, for the plain source and for the mixed one."""
    translator = families.find_translator(model)
    inputs = model_inputs(translator, batch)
    attention = families.cross_attention(translator, config.layer)
    labels, decoder = batch["labels"], translator.get_decoder()
    source_mask = words.source_mask(translator.config, tokenizer, batch, config.prefix_length)
    target_mask = words.target_mask(translator.config, tokenizer, labels)
    inner = _unwrap(model)
    forward = inner.forward

    def twice(**inputs: Any) -> tuple[Tensor, Tensor]:
        def run() -> Tensor:
            # The logits are the largest tensor, so they are let go before the next pass.
            return loss_of(forward(**inputs))

        first, seen = _first_pass(run, decoder, attention, config.detach)
        target = decoder.embed_tokens(labels.clamp(min=0).to(inputs["input_ids"].device))

        def mix(source: Tensor) -> Tensor:
            device = source.device
            dtype = seen.query.dtype if source.dtype == torch.float32 else source.dtype
            return align_mixup(
                seen.query.to(device, dtype), seen.key.to(device, dtype), source, target.to(source),
                source_mask=source_mask.to(device), target_mask=target_mask.to(device),
                ratio=config.ratio, gamma=config.gamma, scale=attention.scale,
                pooling=config.pooling, backend=config.backend,
            )  # fmt: skip

        with _first_output_changed(translator.get_encoder().embed_tokens, mix):
            return first, run()

    # DDP must see both passes as one call. Otherwise it takes a layer that only the second pass
    # dropped for unused, and fails when its gradient comes. A compiled graph would skip the hooks.
    with _forward_replaced(inner, twice), torch.compiler.set_stance("force_eager"):
        return model(**inputs)


def _first_pass(
    run: Callable[[], Tensor], decoder: nn.Module, attention: families.CrossAttention, detach: bool
) -> tuple[Tensor, Captured]:
    """Run the model and capture the layer. Drawing again exempts it alone from layerdrop."""
    layerdrop = getattr(decoder, "layerdrop", 0.0)
    draws_left = _LAYERDROP_DRAWS if decoder.training and layerdrop else 0
    while True:
        try:
            with capture_attention(
                attention.query, attention.key, heads=attention.heads, detach=detach
            ) as seen:
                loss = run()
            return loss, seen
        except NotRunError:
            if draws_left == 0:
                raise
        draws_left -= 1
        warnings.warn(
            f"decoder_layerdrop={layerdrop} skipped the layer that EAL aligns with. "
            "Whenever that happens, the first pass is run again.",
            stacklevel=1,
        )


@contextmanager
def _first_output_changed(module: nn.Module, change: Callable[[Tensor], Tensor]) -> Iterator[None]:
    """Change the encoder's token embeddings, though the decoder may go on to use the same module.

    `inputs_embeds` would not do: Marian and Pegasus scale it otherwise than the other families,
    and M2M100 needs the ids to number the positions under left padding.
    """
    calls = 0

    def hook(_: nn.Module, __: Any, output: Tensor) -> Tensor:
        nonlocal calls
        calls += 1
        return change(output) if calls == 1 else output

    with module.register_forward_hook(hook):
        yield
    if calls == 0:
        raise NotRunError("the encoder did not call its embed_tokens, so nothing was mixed.")


@contextmanager
def _forward_replaced(module: nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    attributes = vars(module)
    earlier = attributes.get("forward")  # accelerate puts its autocast here
    attributes["forward"] = forward
    try:
        yield
    finally:
        if earlier is None:
            del attributes["forward"]
        else:
            attributes["forward"] = earlier


def _unwrap(model: nn.Module) -> nn.Module:
    """Look through DDP and torch.compile."""
    if isinstance(model, nn.DataParallel):
        raise TypeError(
            "EAL cannot run under nn.DataParallel, whose replicas share their hooks. "
            "Use DistributedDataParallel."
        )
    children = dict(model.named_children())
    wrapped = children.get("module", children.get("_orig_mod"))
    return model if wrapped is None else _unwrap(wrapped)
