"""The pytest-benchmark cases. `python -m bench.op` runs them, and gives them their parameters."""

import functools
import time
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import pytest
import torch
from torch import Tensor

from bench.op import loss_rivals, loss_shapes, mixup_shapes, probes
from bench.op.mixup_rivals import GAMMA, RATIO, RIVALS, Mixup
from eal_kernels import align_mixup, backends, linear_cross_entropy, two_pass_loss

_ROUND_SECONDS = 0.02
_failures: dict[Callable[..., Tensor], str] = {}


def test_mixup(
    benchmark: Any, shape: str, kind: str, name: str, device: torch.device, seconds: float
) -> None:
    """Time the forward and backward pass of one contender at one shape."""
    batch = _batch(mixup_shapes.make_batch, mixup_shapes.SHAPES[shape], device)
    arguments, leaves, grad = batch[:6], batch[:4], batch.grad

    def step_of(mixup: Mixup) -> probes.Step:
        return lambda: torch.autograd.grad(mixup(*arguments), leaves, grad)

    if kind == "copy":
        # Its read and its write together equal the op's least traffic.
        source = torch.ones(batch.least_traffic() // 8, device=device)
        step: probes.Step = functools.partial(torch.empty_like(source).copy_, source)
    elif kind == "ours":
        _require(name, device, batch.query.dtype)
        step = step_of(_our_mixup(name))
    elif kind == "eager":
        step = step_of(RIVALS[name])
    else:
        # The targets get the compiler at its best. Other shapes share a graph, as in real training.
        step = _compiled(RIVALS[name], step_of, dynamic=shape != mixup_shapes.HEADLINE)
    sentences, length, heads, head_width = batch.query.shape
    size = f"{sentences} × {length} tokens, {heads} heads of {head_width}"
    least = round(batch.least_traffic() / 1e6, 1)
    row = {"shape": shape, "size": size, "kind": kind, "name": name, "least_mb": least}
    _measure(benchmark, step, device, seconds, row)


def test_loss(
    benchmark: Any, shape: str, call: str, kind: str, name: str, device: torch.device,
    seconds: float,
) -> None:  # fmt: skip
    sizes, dtype = loss_shapes.SHAPES[shape], loss_shapes.product_dtype(device)
    batch = _batch(loss_shapes.make_batch, sizes, call, device)

    def step_of(loss: loss_rivals.Loss) -> probes.Step:
        def step() -> object:
            with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
                total = loss(*batch)
            return torch.autograd.grad(total, [*batch.states, batch.weight])

        return step

    size = f"{sizes.tokens:,} tokens, {sizes.entries:,} × {sizes.width:,}"
    row = {"shape": f"{shape} {call}", "size": size, "kind": kind, "name": name}
    try:
        if kind == "ours":
            _require(name, device, dtype)
            step = step_of(_our_loss(name))
        elif kind == "library":
            if not find_spec("liger_kernel"):
                pytest.skip("liger-kernel is not installed")
            step = _tried(step_of(loss_rivals.liger), loss_rivals.liger, "Liger-Kernel")
        elif kind == "eager":
            step = step_of(loss_rivals.eager)
        else:
            step = _compiled(loss_rivals.eager, step_of, dynamic=False)
        _measure(benchmark, step, device, seconds, row)
    except torch.OutOfMemoryError:
        if kind == "ours":
            raise
        pytest.skip(f"`{row['shape']}`: the {kind} rival runs out of memory")


@functools.lru_cache(maxsize=1)
def _batch(make: Callable[..., Any], *arguments: object) -> Any:
    return make(*arguments)


def _require(backend: str, device: torch.device, dtype: torch.dtype) -> None:
    if reason := backends.refusal(backend, device, dtype):
        pytest.skip(f"{backend}: {reason}")


def _our_mixup(backend: str) -> Mixup:
    def mixup(q: Tensor, k: Tensor, x: Tensor, y: Tensor, x_mask: Tensor, y_mask: Tensor) -> Tensor:
        return align_mixup(
            q, k, x, y,
            source_mask=x_mask, target_mask=y_mask, ratio=RATIO, gamma=GAMMA, backend=backend,
        )  # fmt: skip

    return mixup


def _our_loss(backend: str) -> loss_rivals.Loss:
    options: dict[str, Any] = {"label_smoothing": loss_rivals.SMOOTHING, "backend": backend}

    def loss(states: list[Tensor], weight: Tensor, labels: Tensor) -> Tensor:
        if len(states) == 1:
            return linear_cross_entropy(states[0], weight, labels, **options)
        first, second = states
        return two_pass_loss(first, second, weight, labels, kl=loss_rivals.KL, **options).total

    return loss


_compile = functools.cache(torch.compile)


def _compiled(
    rival: Callable[..., Tensor], step_of: Callable[[Any], probes.Step], *, dynamic: bool
) -> probes.Step:
    step = step_of(_compile(rival, fullgraph=True, dynamic=dynamic))
    return _tried(step, rival, f"torch.compile of {rival.__name__}")


def _tried(step: probes.Step, rival: Callable[..., Tensor], what: str) -> probes.Step:
    """Skip a rival that cannot compile, as on old cards and machines with no C compiler."""
    if rival not in _failures:
        try:
            step()
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            _failures[rival] = type(error).__name__
        else:
            return step
    pytest.skip(f"{what} fails here with {_failures[rival]}")


def _measure(
    benchmark: Any, step: probes.Step, device: torch.device, seconds: float, row: dict[str, Any]
) -> None:
    """Time rounds of steps for about `seconds`, and record the row with a step's figures."""

    def round_(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            step()
        if device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - start

    round_(1)
    # A trainer does not wait for the GPU after each step, so neither does a round of short ones.
    steps = max(1, min(20, int(_ROUND_SECONDS / round_(1)))) if device.type == "cuda" else 1
    rounds = max(5, round(seconds / round_(steps)))
    benchmark.pedantic(round_, (steps,), rounds=rounds, warmup_rounds=rounds // 6)
    stats = benchmark.stats.stats
    wall = stats.median / steps
    benchmark.extra_info.update(
        row,
        wall_us=round(wall * 1e6, 1),
        iqr_us=round(stats.iqr / steps * 1e6, 1),
        kernel_us=round(probes.kernel_seconds(step, wall, device) * 1e6, 1),
        peak_mb=round(probes.peak_bytes(step, device) / 1e6, 1),
    )
