"""Take the queries and keys of one attention layer from a model whose code stays as it is."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

from eal_kernels.known_attention import (
    known_attention,
    rotates_or_normalises,
    uses_interface,
    watch_interface,
)


class CaptureError(RuntimeError):
    """The forward pass did not give one usable set of queries and keys."""


class NotRunError(CaptureError):
    """The watched layer was never called."""


class Captured:
    """The result of `capture_attention`, which can be read once its block has ended."""

    def __init__(self) -> None:
        self._tensors: tuple[Tensor, Tensor] | None = None

    @property
    def query(self) -> Tensor:
        """[B, N, H, Dh], with its bias, such that the layer's logits are `scale` * query . key."""
        return self._finished()[0]

    @property
    def key(self) -> Tensor:
        """[B, M, H, Dh], with its bias. A head that several queries share is repeated."""
        return self._finished()[1]

    @property
    def scale(self) -> float:
        """Dh ** -0.5, the ops' default. Where a layer has another, `query` makes up for it."""
        return self.query.shape[3] ** -0.5

    def _finished(self) -> tuple[Tensor, Tensor]:
        if self._tensors is None:
            raise CaptureError(
                "the queries and keys can be read only after the `with capture_attention(...)` "
                "block has ended without an error. Read them below the block."
            )
        return self._tensors


@contextmanager
def capture_attention(
    module: nn.Module,
    key_projection: nn.Module | None = None,
    *,
    heads: int | None = None,
    batch_first: bool | None = None,
    stepwise: bool = False,
    detach: bool = False,
) -> Iterator[Captured]:
    """Record an attention layer's queries and keys during the one forward pass in the block.

    ::

        with capture_attention(model.decoder.layers[3].multihead_attn) as seen:
            logits = model(source_emb, decoder_input)
        mixed = align_mixup(seen.query, seen.key, source_emb, target_emb)

    The model's results, gradients and random draws do not change, and no hook outlives the block.

    Args:
        module: An `nn.MultiheadAttention`, an attention layer of transformers, or the module that
            projects the queries. A layer of transformers gives what it attends with, after any
            rotation and norm. The extra keys of `add_bias_kv` and `add_zero_attn` belong to no
            source position and are left out.
        key_projection: The module that projects the keys, if `module` projects the queries.
        heads: The number of query heads. Required with two projections.
        batch_first: With two projections, whether they give [B, length, H * Dh], the default, or
            [length, B, H * Dh].
        stepwise: The decoder attends once for each target position, as recurrent ones do. The
            steps' queries, which may be [B, H * Dh], are joined. The keys must not change.
        detach: Return tensors with no gradient, which holds the alignment fixed. The pass may then
            run under `torch.no_grad` or reentrant checkpointing.

    Raises:
        CaptureError: At the block's end, if the layer did not run, ran more than once, or was cut
            off from the gradient.
        TypeError, ValueError: The arguments do not describe an attention layer.
    """
    recorder = _recorder(module, key_projection, heads, batch_first)
    needs_gradient = torch.is_grad_enabled() and not detach
    captured = Captured()
    with ExitStack() as hooks:
        recorder.attach(hooks)
        yield captured
    recorder.check(stepwise, needs_gradient)
    with torch.set_grad_enabled(needs_gradient):
        query, key = recorder.results(stepwise)
    if not needs_gradient:
        query, key = query.detach(), key.detach()
    captured._tensors = _for_the_default_scale(query, recorder.scale), key


def _for_the_default_scale(query: Tensor, scale: float | None) -> Tensor:
    """Put a layer's unusual scale into the queries' values, where no slice or cast can lose it."""
    default = query.shape[3] ** -0.5
    if scale is None or math.isclose(scale, default):
        return query
    with torch.set_grad_enabled(query.requires_grad):
        query = query * (scale / default)
    vars(query)["eal_applied_scale"] = scale  # only so that the ops can refuse it a second time
    return query


class _Recorder:
    """Keeps what the hooks of two projections see.

    A hook saves nothing for the backward pass. Checkpointing runs the layer again when the hooks
    are gone, and both runs must save the same tensors.
    """

    def __init__(
        self, modules: tuple[nn.Module, ...], heads: int, batch_first: bool, scale: float | None
    ) -> None:
        """Without a `scale`, it is that of the layer of transformers that calls them, if any."""
        self.modules, self.heads, self.batch_first, self.scale = modules, heads, batch_first, scale
        self.queries: list[Tensor] = []
        self.keys: list[Tensor] = []
        self.key_calls, self.detached = 0, False

    def attach(self, hooks: ExitStack) -> None:
        for module, keep in zip(self.modules, (self.keep_query, self.keep_key), strict=True):
            hooks.enter_context(module.register_forward_hook(self._output_hook(keep)))
        if self.scale is None:
            # A module does not know its parent, so watch which one is called.
            hooks.enter_context(register_module_forward_pre_hook(self._find_owner))

    def _find_owner(self, module: nn.Module, _: Any) -> None:
        if self.modules[0] in module.children() and (known := known_attention(module)):
            _refuse_later_steps(module)
            self.scale = known.scale

    def _output_hook(self, keep: Callable[[Tensor], None]) -> Callable[..., None]:
        def hook(module: nn.Module, _: Any, output: Any) -> None:
            if not isinstance(output, Tensor):
                raise CaptureError(
                    f"a projection must return a tensor, but {type(module).__name__} returned "
                    f"a {type(output).__name__}."
                )
            # A frozen layer over frozen inputs has no gradient to lose.
            if not output.requires_grad and any(p.requires_grad for p in module.parameters()):
                self.detached = True
            keep(output)

        return hook

    def keep_query(self, query: Tensor) -> None:
        self.detached |= not torch.is_grad_enabled()
        # A copy, since models such as fairseq's go on to scale the queries in place.
        self.queries.append(query.clone())

    def keep_key(self, key: Tensor) -> None:
        self.detached |= not torch.is_grad_enabled()
        self.key_calls += 1
        # The first and the last are enough to tell whether a stepwise decoder's keys change.
        self.keys[1:] = [key.clone()]

    def check(self, stepwise: bool, needs_gradient: bool) -> None:
        for name, calls in (("query", len(self.queries)), ("key", self.key_calls)):
            if calls == 0:
                raise NotRunError(
                    f"the {name} projection did not run in the `with capture_attention(...)` "
                    "block. Check that it belongs to the model that you call, and that the model "
                    "calls it as a module. Layer dropout, a key cache, or a torch.compile graph "
                    "made before the block can also skip it."
                )
            if calls > 1 and not stepwise:
                raise CaptureError(
                    f"the {name} projection ran {calls} times in the `with capture_attention(...)` "
                    "block. Keep the second pass and the backward pass out of the block. For a "
                    "decoder that attends once for each target position, pass stepwise=True."
                )
        if self.detached and needs_gradient:
            raise CaptureError(
                "the queries or keys were detached, so no gradient would flow through the "
                "alignment. Reentrant checkpointing and torch.no_grad do that. Checkpoint with "
                "use_reentrant=False, or pass detach=True to hold the alignment fixed."
            )

    def results(self, stepwise: bool) -> tuple[Tensor, Tensor]:
        first, last = self.keys[0], self.keys[-1]
        if self.key_calls > 1 and not _same(first, last):
            raise CaptureError(
                "the keys changed between the steps. With stepwise=True every step must attend "
                "to the same source, so the block can hold only one batch."
            )
        steps = [self.batch_major("query", query, stepwise) for query in self.queries]
        key = self.batch_major("key", first, False)
        if any(len(step) != len(key) for step in steps):
            raise CaptureError(
                f"the keys are of {len(key)} sentences, but the queries of "
                f"{sorted({len(step) for step in steps})}. Check batch_first, and that every step "
                "runs the whole batch."
            )
        if len(steps) > 1 and any(step.shape[1] != 1 for step in steps):
            raise CaptureError(
                "with stepwise=True each call must give one target position, but they gave "
                f"{sorted({step.shape[1] for step in steps})}."
            )
        query, key = self.project(steps[0] if len(steps) == 1 else torch.cat(steps, dim=1), key)
        width, key_width = query.shape[2], key.shape[2]
        if width % self.heads or key_width % (width // self.heads) or width % key_width:
            raise CaptureError(
                f"queries of width {width} and keys of width {key_width} do not split into "
                f"{self.heads} equal heads, and as many key heads or a divisor of that."
            )
        query, key = (side.unflatten(2, (-1, width // self.heads)) for side in (query, key))
        return query, key if key_width == width else key.repeat_interleave(width // key_width, 2)

    def batch_major(self, name: str, states: Tensor, stepwise: bool) -> Tensor:
        if states.ndim == 2 and stepwise:
            return states[:, None]
        if states.ndim != 3:
            raise CaptureError(
                f"the {name} projection must give 3 dimensions, the last of them H * Dh, "
                f"not {list(states.shape)}."
            )
        return states if self.batch_first else states.transpose(0, 1)

    def project(self, query: Tensor, key: Tensor) -> tuple[Tensor, Tensor]:
        return query, key


class _MultiheadRecorder(_Recorder):
    """`nn.MultiheadAttention` hides its projections, so this keeps their inputs and redoes them."""

    def __init__(self, attention: nn.MultiheadAttention) -> None:
        scale = attention.head_dim**-0.5
        super().__init__((attention,), attention.num_heads, attention.batch_first, scale)
        self.attention = attention
        self.autocast: torch.dtype | None = None

    def attach(self, hooks: ExitStack) -> None:
        def hook(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            inputs = dict(zip(("query", "key"), args, strict=False)) | kwargs
            self.keep_query(inputs["query"])
            self.keep_key(inputs["key"])
            # The model may turn autocast on itself, in which case it is off at the block's end.
            device = inputs["query"].device.type
            if torch.is_autocast_enabled(device):
                self.autocast = torch.get_autocast_dtype(device)

        hooks.enter_context(self.attention.register_forward_pre_hook(hook, with_kwargs=True))

    def batch_major(self, name: str, states: Tensor, stepwise: bool) -> Tensor:
        # Two dimensions are one sentence with no batch.
        return states[None] if states.ndim == 2 else super().batch_major(name, states, stepwise)

    def project(self, query: Tensor, key: Tensor) -> tuple[Tensor, Tensor]:
        layer = self.attention
        fused, bias = layer.in_proj_weight, layer.in_proj_bias
        weights = (layer.q_proj_weight, layer.k_proj_weight) if fused is None else fused.chunk(3)
        biases = (None, None) if bias is None else bias.chunk(3)
        with torch.autocast(query.device.type, self.autocast, enabled=self.autocast is not None):
            query = nn.functional.linear(query, weights[0], biases[0])
            return query, nn.functional.linear(key, weights[1], biases[1])


class _InterfaceRecorder(_Recorder):
    """Keeps what a layer of transformers hands to its attention function."""

    def __init__(self, attention: Any) -> None:
        super().__init__((attention,), 1, True, None)
        eager = attention.config._attn_implementation == "eager"
        if eager and getattr(attention, "reorder_and_upcast_attn", False):
            raise CaptureError(
                "with reorder_and_upcast_attn, eager attention hides its queries and keys. Load "
                'the model with attn_implementation="sdpa".'
            )

    def attach(self, hooks: ExitStack) -> None:
        hooks.enter_context(watch_interface(self.modules[0], self._keep))

    def _keep(self, query: Tensor, key: Tensor, scale: float | None) -> None:
        self.heads, self.scale = query.shape[1], scale
        self.keep_query(query.transpose(1, 2).flatten(2))
        self.keep_key(key.transpose(1, 2).flatten(2))


def _refuse_later_steps(attention: nn.Module) -> None:
    if rotates_or_normalises(attention):
        remedy = "Pass that layer itself." if uses_interface(attention) else "They cannot be read."
        raise CaptureError(
            f"{type(attention).__name__} rotates or normalises its queries and keys after their "
            f"projections, so it attends with others than these. {remedy}"
        )


def _same(first: Tensor, second: Tensor) -> bool:
    # NaN counts as equal, or an fp16 overflow that the loss scaler would skip would stop the run.
    return first.shape == second.shape and torch.allclose(first, second, equal_nan=True)


def _recorder(
    module: nn.Module, key_projection: nn.Module | None, heads: int | None, batch_first: bool | None
) -> _Recorder:
    if isinstance(module, nn.MultiheadAttention):
        if key_projection is not None or heads is not None or batch_first is not None:
            raise ValueError(
                "an nn.MultiheadAttention has its own keys, heads and batch_first: pass it alone"
            )
        return _MultiheadRecorder(module)
    if key_projection is None and uses_interface(module):
        return _InterfaceRecorder(module)
    if key_projection is None and (known := known_attention(module)):
        _refuse_later_steps(module)
        return _Recorder((known.query, known.key), known.heads, True, known.scale)
    if not isinstance(module, nn.Module) or not isinstance(key_projection, nn.Module):
        raise TypeError(
            "capture_attention takes an nn.MultiheadAttention, an attention layer of transformers, "
            "or a query projection and a key projection that are modules, not "
            f"{type(module).__name__} and {type(key_projection).__name__}"
        )
    if module is key_projection:
        raise ValueError("the query projection and the key projection must be two modules")
    if type(heads) is not int or heads < 1:
        raise ValueError(f"heads must be the layer's number of heads, 1 or more, not {heads!r}")
    return _Recorder((module, key_projection), heads, batch_first is None or batch_first, None)
