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
from eal_kernels.hf.sides import Sides
from eal_kernels.layers import mix_over_layers

# With layerdrop at 0.9, all of these fail once in 10**9 batches.
_LAYERDROP_DRAWS = 200

Result = TypeVar("Result")


class Passes(NamedTuple, Generic[Result]):
    first: Result
    second: Result
    mixed: Tensor  # true at the source tokens that were mixed


def model_inputs(pretrained: Any, batch: Mapping[str, Any]) -> dict[str, Any]:
    """The batch without its labels and its `source_mask`, and with the decoder's input."""
    left_out = "labels", "logits_to_keep", words.MASK
    inputs = {name: value for name, value in batch.items() if name not in left_out}
    given = inputs.get("decoder_input_ids"), inputs.get("decoder_inputs_embeds")
    if not families.is_causal(pretrained) and all(value is None for value in given):
        inputs["decoder_input_ids"] = families.decoder_inputs(pretrained, batch["labels"])
    return inputs | {"use_cache": False, "return_dict": True}


def both_passes(
    run: Callable[[], Result],
    pretrained: Any,
    inputs: Mapping[str, Any],
    sides: Sides,
    config: EalConfig,
) -> Passes[Result]:
    """Call `run`, which calls the model, for the plain source and then for the mixed one."""
    for name in ("inputs_embeds", "encoder_outputs"):
        if inputs.get(name) is not None:
            raise ValueError(f"EAL embeds and encodes input_ids, so the batch cannot have {name}")
    is_causal, decoder = families.is_causal(pretrained), pretrained.get_decoder()
    attentions = families.cross_attentions(pretrained, config.layer)
    first, layers = _first_pass(run, decoder, attentions, config.detach)
    if (positions := layers[0].key.shape[1]) != (tokens := inputs["input_ids"].shape[1]):
        raise ValueError(
            f"the decoder attends to {positions} positions for {tokens} tokens. "
            "EAL cannot align a learned prompt, so use LoRA in place of prompt tuning."
        )
    samples: list[Tensor] = []

    def mix(embedded: Tensor) -> Tensor:
        source, device = sides.source.take(embedded), embedded.device
        if is_causal:  # Each position predicts the token that is embedded at the next one.
            target = sides.target.take(embedded.roll(-1, dims=1))
        else:  # Within the model's call, where FSDP has gathered the table.
            target = decoder.embed_tokens(sides.labels.clamp(min=0).to(device)).to(source)
        dtype = layers[0].query.dtype if source.dtype == torch.float32 else source.dtype
        taken = [(sides.target.take(seen.query), sides.source.take(seen.key)) for seen in layers]
        attention = [(query.to(device, dtype), key.to(device, dtype)) for query, key in taken]
        mixed = mix_over_layers(
            attention, source, target,
            source_mask=sides.source.mask.to(device), target_mask=sides.target.mask.to(device),
            ratio=config.ratio, gamma=config.gamma, pooling=config.pooling, backend=config.backend,
        )  # fmt: skip
        samples.append(mixed.sampled)
        return sides.source.put(embedded, mixed.embeddings)

    embedder = pretrained if is_causal else pretrained.get_encoder()
    with _first_output_changed(embedder.get_input_embeddings(), mix):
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
    """Change the source's token embeddings, though the same module may go on to embed more.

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
        raise NotRunError("the model did not call its embedding module, so nothing was mixed.")
