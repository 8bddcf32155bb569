"""The losses' batches, and their baselines: in plain PyTorch, and as other libraries offer them.

Each runs under autocast on fp32 tensors. Those that loop over chunks are handed the weight already
cast, so that none of them casts it again for each chunk.
"""

import functools
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from eal_kernels import linear_cross_entropy, two_pass_loss
from eal_kernels.method import KL

# For two passes. One pass has none: torch's chunked loss and Cut Cross-Entropy cannot smooth.
SMOOTHING = 0.1
# Chunks this large keep the products compute-bound. The libraries' defaults save memory instead.
CHUNKS = 4
_PADDING = 0.1  # about what batches that are sorted by length have

# each pass's states, weight, labels
Loss = Callable[[list[Tensor], Tensor, Tensor], Tensor]


class Shape(NamedTuple):
    tokens: int  # padding included
    entries: int
    width: int


SHAPES = {
    "4k": Shape(2048, 4096, 128),
    "32k": Shape(4096, 32_000, 512),
    "256k": Shape(4096, 256_206, 1024),
}
# Those that each device runs unless others are named.
JUDGED = {"cpu": ("4k", "32k"), "cuda": ("32k", "256k")}
CALLS = ("two_pass_loss", "linear_cross_entropy")
OPTIONS = {
    "two_pass_loss": ("token_weights", "softcap"),
    "linear_cross_entropy": ("token_weights", "softcap", 'reduction="none"'),
}


class Batch(NamedTuple):
    states: list[Tensor]  # [R, E] for each pass
    weight: Tensor
    labels: Tensor


def make_batch(shape: Shape, call: str, device: torch.device) -> Batch:
    """Make fp32 tensors, as a model under autocast has. The passes differ as dropout makes them."""
    generator = torch.Generator(device).manual_seed(0)

    def randn(rows: int) -> Tensor:
        return torch.randn(rows, shape.width, device=device, generator=generator)

    states = [randn(shape.tokens)]
    if call == "two_pass_loss":
        states.append(states[0] + 0.3 * randn(shape.tokens))
    weight = randn(shape.entries).mul_(shape.width**-0.5)
    labels = torch.randint(shape.entries, (shape.tokens,), device=device, generator=generator)
    labels[:: round(1 / _PADDING)] = -100
    return Batch([side.requires_grad_() for side in states], weight.requires_grad_(), labels)


def product_dtype(device: torch.device) -> torch.dtype:
    """Return fp16, which every GPU has, and on a CPU bf16 if it has the instructions."""
    if device.type == "cuda":
        return torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def ours(states: list[Tensor], weight: Tensor, labels: Tensor, **options: Any) -> Tensor:
    if len(states) == 1:
        losses = linear_cross_entropy(states[0], weight, labels, **options)
        return losses.sum() if losses.dim() else losses
    first, second = states
    return two_pass_loss(first, second, weight, labels, label_smoothing=SMOOTHING, **options).total


def eager(states: list[Tensor], weight: Tensor, labels: Tensor) -> Tensor:
    if len(states) == 1:
        logits = functional.linear(states[0], weight)
        return functional.cross_entropy(logits, labels, reduction="sum")
    # One `log_softmax` for each pass serves its cross-entropy, the smoothing and the KL term.
    first, second = (functional.linear(side, weight).float().log_softmax(1) for side in states)
    right = labels.clamp(min=0)[:, None]
    rows = [-log.gather(1, right)[:, 0].lerp(log.mean(1), SMOOTHING) for log in (first, second)]
    divergence = ((first.exp() - second.exp()) * (first - second)).sum(1) / 2
    return ((rows[0] + rows[1] + KL * divergence) * (labels >= 0)).sum()


@functools.cache
def _compile_eager() -> Loss:
    torch._dynamo.config.recompile_limit = 64  # each shape of each call has a graph
    return torch.compile(eager, fullgraph=True, dynamic=False)


def compiled(states: list[Tensor], weight: Tensor, labels: Tensor) -> Tensor:
    return _compile_eager()(states, weight, labels)


class _OverChunks(torch.autograd.Function):
    """Makes each chunk's gradients along with its loss, so that its logits need not be kept."""

    @staticmethod
    def forward(ctx: Any, loss: Loss, labels: Tensor, weight: Tensor, *states: Tensor) -> Tensor:
        cast = _cast(weight).detach().requires_grad_()
        totals, state_grads, weight_grad = [], [], None
        for chunk_labels, *sides in zip(*(t.chunk(CHUNKS) for t in (labels, *states)), strict=True):
            leaves = [side.detach().requires_grad_() for side in sides]
            with torch.enable_grad():
                total = loss(leaves, cast, chunk_labels)
            grad, *grads = torch.autograd.grad(total, [cast, *leaves])
            weight_grad = grad.to(weight.dtype) if weight_grad is None else weight_grad.add_(grad)
            totals.append(total.detach())
            state_grads.append(grads)
        ctx.save_for_backward(weight_grad, *map(torch.cat, zip(*state_grads, strict=True)))
        return torch.stack(totals).sum()

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(grad.mul_(incoming) for grad in ctx.saved_tensors)


def over_chunks(loss: Loss, states: list[Tensor], weight: Tensor, labels: Tensor) -> Tensor:
    return _OverChunks.apply(loss, labels, weight, *states)


def torch_chunked(states: list[Tensor], weight: Tensor, labels: Tensor, *, large: bool) -> Tensor:
    # Its own choice for bf16 on a CPU multiplies in fp32, which no other contender does.
    size = {"batch_chunk_size": len(labels) // CHUNKS, "chunking_method": None}
    tuning: dict[str, Any] = size | {"acc_policy": "compact"} if large else {}
    options = torch.nn.LinearCrossEntropyOptions(**tuning)
    tensors = _cast(states[0]), _cast(weight), labels
    with torch.autocast(weight.device.type, enabled=False):  # it chooses its dtypes itself
        return functional.linear_cross_entropy(*tensors, reduction="sum", options=options)


def liger(states: list[Tensor], weight: Tensor, labels: Tensor, *, large: bool) -> Tensor:
    from liger_kernel.ops.fused_linear_cross_entropy import LigerFusedLinearCrossEntropyFunction

    entries, width = weight.shape
    # Only the Function takes a chunk's size, as its last argument and in units of the states' size.
    budget = [False, None, False, False, False, None, None, -(-entries // (CHUNKS * width))]
    arguments = _cast(states[0]), _cast(weight), labels, None, None, -100, 0.0, 0.0, "sum", None
    return LigerFusedLinearCrossEntropyFunction.apply(*arguments, *(budget if large else []))[0]


def cut(states: list[Tensor], weight: Tensor, labels: Tensor, *, exact: bool) -> Tensor:
    """By default it skips the gradient wherever a block of probabilities is small."""
    from cut_cross_entropy import linear_cross_entropy as cut_loss

    options = {"filter_eps": None} if exact else {}
    return cut_loss(_cast(states[0]), _cast(weight), labels, reduction="sum", **options)


def _cast(tensor: Tensor) -> Tensor:
    device = tensor.device.type
    autocast = torch.is_autocast_enabled(device)
    return tensor.to(torch.get_autocast_dtype(device)) if autocast else tensor


class Baseline(NamedTuple):
    kind: str  # the fastest of a kind stands for it
    loss: Loss
    two_passes: bool = False
    package: str | None = None  # each is written in Triton, and so needs a GPU

    def why_unavailable(self) -> str | None:
        if self.package and not find_spec(self.package):
            return f"{self.package} is not installed"
        if self.kind == "torch chunks" and not hasattr(torch.nn, "LinearCrossEntropyOptions"):
            return f"torch {torch.__version__} has no chunked `F.linear_cross_entropy`"
        return None


_liger = functools.partial(Baseline, "liger", package="liger_kernel")
_cut = functools.partial(Baseline, "cut", package="cut_cross_entropy")
BASELINES = {
    "PyTorch": Baseline("eager", eager, two_passes=True),
    "PyTorch on the whole batch": Baseline("compiled", compiled, two_passes=True),
    "PyTorch over chunks": Baseline(
        "compiled chunks", functools.partial(over_chunks, compiled), two_passes=True
    ),
    "torch's chunked loss": Baseline("torch chunks", functools.partial(torch_chunked, large=False)),
    "torch's chunked loss, large chunks": Baseline(
        "torch chunks", functools.partial(torch_chunked, large=True)
    ),
    "Liger-Kernel": _liger(functools.partial(liger, large=False)),
    "Liger-Kernel, large chunks": _liger(functools.partial(liger, large=True)),
    "Cut Cross-Entropy": _cut(functools.partial(cut, exact=False)),
    "Cut Cross-Entropy, exact": _cut(functools.partial(cut, exact=True)),
}
