"""The pytest-benchmark cases. `python -m bench.op` runs them, and gives them their parameters."""

import functools
import time
from collections.abc import Callable
from typing import Any

import pytest
import torch
from torch import Tensor

from bench.op import loss, mixup, probes
from eal_kernels import backends
from eal_nmt.system.process import keep_freed_memory

_ROUND_SECONDS = 0.02
_SOFTCAP = 30.0  # Gemma's
_failures: dict[str, str] = {}
_compile = functools.cache(torch.compile)


def test_mixup(
    benchmark: Any, shape: str, kind: str, name: str, device: torch.device, seconds: float | None
) -> None:
    """Time the forward and backward pass of one contender at one shape."""
    batch = _batch(mixup.make_batch, mixup.SHAPES[shape], device)
    leaves = batch[:4]

    def step_of(contender: mixup.Mixup) -> probes.Step:
        return lambda: torch.autograd.grad(contender(batch), leaves, batch.grad)

    if kind == "copy":
        # Its read and its write together equal the op's least traffic.
        source = torch.ones(batch.least_traffic() // 8, device=device)
        step: probes.Step = functools.partial(torch.empty_like(source).copy_, source)
    elif kind == "ours":
        _require(name, device, batch.query.dtype)
        step = step_of(functools.partial(mixup.ours, backend=name))
    elif kind == "eager":
        step = step_of(mixup.BASELINES[name])
    else:
        # The headline gets the compiler at its best. Other shapes share a graph, as in training.
        dynamic = shape != mixup.HEADLINE
        step = step_of(_compile(mixup.BASELINES[name], fullgraph=True, dynamic=dynamic))
        _try(step, f"torch.compile of {name}")
    sentences, length, heads, head_width = batch.query.shape
    size = f"{sentences} × {length} tokens, {heads} heads of {head_width}"
    least = round(batch.least_traffic() / 1e6, 1)
    row = {"shape": shape, "size": size, "kind": kind, "name": name, "least_mb": least}
    _measure(benchmark, step, device, seconds, row)


def test_loss(
    benchmark: Any, shape: str, call: str, kind: str, name: str, device: torch.device,
    seconds: float | None,
) -> None:  # fmt: skip
    if device.type == "cpu":
        keep_freed_memory()  # or page faults would take most of the baselines' time
    sizes, dtype = loss.SHAPES[shape], loss.product_dtype(device)
    batch = _batch(loss.make_batch, sizes, call, device)
    if kind == "ours":
        _require(name, device, dtype)
        contender: loss.Loss = functools.partial(loss.ours, backend=name)
    elif kind == "option":
        options: dict[str, dict[str, Any]] = {
            "token_weights": {"token_weights": torch.rand(sizes.tokens, device=device)},
            "softcap": {"softcap": _SOFTCAP},
            'reduction="none"': {"reduction": "none"},
        }
        contender = functools.partial(loss.ours, **options[name])
    else:
        if reason := loss.BASELINES[name].why_unavailable():
            pytest.skip(reason)
        contender = loss.BASELINES[name].loss

    def step() -> Tensor:
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            total = contender(*batch)
        torch.autograd.grad(total, [*batch.states, batch.weight])
        return total.detach()

    size = f"{sizes.tokens:,} tokens, {sizes.entries:,} × {sizes.width:,}"
    row: dict[str, Any] = {"shape": f"{shape} {call}", "size": size, "kind": kind, "name": name}
    ours = kind in ("ours", "option")
    try:
        # Stored with the times, to show that a library computed the same thing.
        row["loss"] = float(step() if ours or kind == "eager" else _try(step, name))
        _measure(benchmark, step, device, seconds, row)
    except torch.OutOfMemoryError:
        if ours:
            raise
        pytest.skip(f"`{row['shape']}`: {name} runs out of memory")


@functools.lru_cache(maxsize=1)
def _batch(make: Callable[..., Any], *arguments: object) -> Any:
    return make(*arguments)


def _require(backend: str, device: torch.device, dtype: torch.dtype) -> None:
    if reason := backends.why_unavailable(backend, device, dtype):
        pytest.skip(f"{backend}: {reason}")


def _try(step: probes.Step, what: str) -> Any:
    """Skip a baseline that cannot compile, as on old GPUs and machines with no C compiler."""
    if what not in _failures:
        try:
            return step()
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            first_line = str(error).strip().partition("\n")[0]
            _failures[what] = f"{type(error).__name__}: {first_line[:200]}"
    pytest.skip(f"{what} fails here with {_failures[what]}")


def _measure(
    benchmark: Any,
    step: probes.Step,
    device: torch.device,
    seconds: float | None,
    row: dict[str, Any],
) -> None:
    """Time rounds of steps for about `seconds`, and record the row with a step's figures."""
    if seconds is None:  # only the compilers' caches are wanted
        benchmark.pedantic(step)
        return

    def round_(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            step()
        if device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - start

    round_(1)
    # A trainer does not wait for the GPU after each step, so neither does a round of short ones.
    once = round_(1)
    steps = max(1, min(20, int(_ROUND_SECONDS / once))) if device.type == "cuda" else 1
    rounds = max(5, round(seconds / (round_(steps) if steps > 1 else once)))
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
