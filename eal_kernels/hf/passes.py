"""Run a Hugging Face model on a batch, and again on the batch's mixed source."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from eal_kernels.capture import Captured, NotRunError, capture_attention
from eal_kernels.hf import families, words
from eal_kernels.hf.config import EalConfig
from eal_kernels.layers import mix_over_layers

# With layerdrop at 0.9, all of these fail once in 10**9 batches.
_LAYERDROP_DRAWS = 200

Result = TypeVar("Result")


class Passes(NamedTuple, Generic[Result]):
    first: Result
    second: Result
    mixed: Tensor  # [B, M], true at the tokens that were mixed


def model_inputs(translator: Any, batch: Mapping[str, Any]) -> dict[str, Any]:
    """The batch without its labels and its `source_mask`, and with the decoder's input."""
    if not isinstance(batch.get("labels"), Tensor) or batch["labels"].ndim != 2:
        raise ValueError("the batch must have labels, as a [B, length] tensor")
    inputs = {name: value for name, value in batch.items() if name not in ("labels", words.MASK)}
    if inputs.get("decoder_input_ids") is None and inputs.get("decoder_inputs_embeds") is None:
        inputs["decoder_input_ids"] = families.decoder_inputs(translator, batch["labels"])
    return inputs | {"use_cache": False, "return_dict": True}


def both_passes(
    run: Callable[[], Result],
    translator: Any,
    batch: Mapping[str, Any],
    tokenizer: Any,
    config: EalConfig,
) -> Passes[Result]:
    """Call `run`, which calls the model, for the plain source and then for the mixed one."""
    if not isinstance(batch.get("input_ids"), Tensor) or batch["input_ids"].ndim != 2:
        raise ValueError("the batch must have input_ids, as a [B, length] tensor")
    for name in ("inputs_embeds", "encoder_outputs"):
        if batch.get(name) is not None:
            raise ValueError(f"EAL embeds and encodes input_ids, so the batch cannot have {name}")
    labels, decoder = batch["labels"], translator.get_decoder()
    allowed = words.source_mask(translator.config, tokenizer, batch, config.prefix_length)
    target_mask = words.target_mask(translator.config, tokenizer, labels)
    attentions = families.cross_attentions(translator, config.layer)

    first, layers = _first_pass(run, decoder, attentions, config.detach)
    if (positions := layers[0].key.shape[1]) != allowed.shape[1]:
        raise ValueError(
            f"the decoder attends to {positions} positions for {allowed.shape[1]} source tokens. "
            "EAL cannot align a learned prompt, so use LoRA in place of prompt tuning."
        )
    samples: list[Tensor] = []

    def mix(source: Tensor) -> Tensor:
        # Within the model's call, where FSDP has gathered the table.
        device = source.device
        target = decoder.embed_tokens(labels.clamp(min=0).to(device)).to(source)
        dtype = layers[0].query.dtype if source.dtype == torch.float32 else source.dtype
        attention = [(seen.query.to(device, dtype), seen.key.to(device, dtype)) for seen in layers]
        mixed = mix_over_layers(
            attention, source, target,
            source_mask=allowed.to(device), target_mask=target_mask.to(device),
            ratio=config.ratio, gamma=config.gamma, pooling=config.pooling, backend=config.backend,
        )  # fmt: skip
        samples.append(mixed.sampled)
        return mixed.embeddings

    with _first_output_changed(translator.get_encoder().embed_tokens, mix):
        second = run()
    return Passes(first, second, samples[0])


def _first_pass(
    run: Callable[[], Result], decoder: nn.Module, attentions: list[nn.Module], detach: bool
) -> tuple[Result, list[Captured]]:
    """Run the model, and capture those of the layers that layerdrop spares: again, if none."""
    layerdrop = getattr(decoder, "layerdrop", 0.0) if decoder.training else 0.0
    layers: list[Captured] = []

    @contextmanager
    def captured(attention: nn.Module) -> Iterator[None]:
        with suppress(NotRunError) if layerdrop else nullcontext():
            with capture_attention(attention, detach=detach) as seen:
                yield
            layers.insert(0, seen)

    for _ in range(_LAYERDROP_DRAWS):
        with ExitStack() as stack:
            for attention in attentions:
                stack.enter_context(captured(attention))
            result = run()
        if layers:
            return result, layers
        warnings.warn(
            f"decoder_layerdrop={layerdrop} skipped the layer that EAL aligns with. "
            "Whenever that happens, the first pass is run again.",
            stacklevel=1,
        )
    raise NotRunError(f"the layer that EAL aligns with did not run in {_LAYERDROP_DRAWS} passes.")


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
