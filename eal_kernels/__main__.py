"""`python -m eal_kernels`: versions, each backend's state, and a check against the reference."""

import argparse
import functools
import importlib.metadata
import platform
import sys
from collections.abc import Callable
from typing import Any, get_args

import torch

from eal_kernels import (
    __version__,
    accuracy,
    align_mixup,
    backends,
    linear_cross_entropy,
    two_pass_loss,
)

# The queries' dtype, the embeddings' dtype and the pooling. Each case costs Triton a compilation.
_MIXUP_CASES = (
    (torch.float32, torch.float32, "mean"),
    (torch.float32, torch.float32, "min"),
    (torch.float16, torch.float32, "mean"),
    (torch.float16, torch.float16, "max"),
    (torch.bfloat16, torch.float32, "mean"),
)
_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
# The products' dtype, the number of passes, and whether there are token weights and a soft cap.
_LOSS_CASES = (
    (torch.float32, 1, True),
    (torch.bfloat16, 1, False),
    *((dtype, 2, False) for dtype in _DTYPES),
)

Errors = dict[str, accuracy.Error]


def main(arguments: list[str] | None = None) -> int:
    argparse.ArgumentParser(
        prog="python -m eal_kernels",
        description="Print versions and each backend's state, and check each usable backend "
        "against the reference. The exit status is 1 if a check fails.",
    ).parse_args(arguments)
    accuracy.use_ieee_products()
    _print_versions()
    failures = sum(_report(device) for device in _devices())
    print(f"\n{failures} checks FAILED." if failures else "\nAll checks passed.")
    return 1 if failures else 0


def _print_versions() -> None:
    try:
        triton = importlib.metadata.version("triton")
    except importlib.metadata.PackageNotFoundError:
        triton = "not installed"
    print(f"eal-kernels {__version__}")
    print(f"python      {platform.python_version()} on {platform.system()} {platform.machine()}")
    print(f"torch       {torch.__version__} (CUDA {torch.version.cuda or 'not built in'})")
    print(f"triton      {triton}")
    for name in backends.NAMES:
        try:
            describe = getattr(backends.load(name), "describe", None)
        except Exception:
            continue  # each device's report gives the reason
        if describe is not None:
            print(f"{name} backend: {describe()}")


def _devices() -> list[torch.device]:
    """List the CPU and one GPU of each model."""
    gpus: dict[str, torch.device] = {}
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        gpus.setdefault(torch.cuda.get_device_name(index), torch.device("cuda", index))
    return [torch.device("cpu"), *gpus.values()]


def _report(device: torch.device) -> int:
    """Print what runs on a device, and return the number of failed checks."""
    if device.type == "cuda":
        major, minor = torch.cuda.get_device_capability(device)
        print(f"\n{device}: {torch.cuda.get_device_name(device)}, sm_{major}{minor}")
    else:
        print(f"\n{device}")
    for op in get_args(backends.Op):
        choices: dict[tuple[str, str], list[str]] = {}
        for dtype in _DTYPES:
            choices.setdefault(backends.automatic(device, dtype, op), []).append(_short(dtype))
        for (name, reason), dtypes in choices.items():
            print(f"  auto takes {name} for the {op} in {', '.join(dtypes)}: {reason}")
    return sum(_report_backend(name, device) for name in backends.NAMES)


def _report_backend(name: str, device: torch.device) -> int:
    reasons = {dtype: backends.why_unavailable(name, device, dtype) for dtype in _DTYPES}
    if all(reasons.values()):
        print(f"  {name}: cannot run: {reasons[torch.float32]}")
        return 0
    print(f"  {name}: usable")
    cases: list[tuple[str, torch.dtype, Callable[[], Errors]]] = []
    for dtype, emb_dtype, pooling in _MIXUP_CASES:
        label = f"align_mixup, {_short(dtype)} queries, {_short(emb_dtype)} embeddings, {pooling}"
        check = functools.partial(_mixup_errors, name, device, dtype, emb_dtype, pooling)
        cases.append((label, dtype, check))
    for dtype, passes, capped in _LOSS_CASES:
        label = f"{'two_pass_loss' if passes == 2 else 'linear_cross_entropy'}, {_short(dtype)}"
        check = functools.partial(_loss_errors, name, device, dtype, passes, capped)
        cases.append((f"{label}, weighted, capped" if capped else label, dtype, check))
    failures = 0
    for label, dtype, errors_of in cases:
        reason = reasons[dtype]
        passed, verdict = (True, f"cannot run: {reason}") if reason else _judge(errors_of)
        failures += not passed
        print(f"    {label:<58}{verdict}", flush=True)
    return failures


def _judge(errors_of: Callable[[], Errors]) -> tuple[bool, str]:
    # A bug report needs the other checks too, whatever this one raises.
    try:
        errors = errors_of()
    except Exception as error:
        return False, f"FAILED: {type(error).__name__}: {error}"
    wrong = [
        f"{result} is off by {error.largest:.1e}, where {error.allowed:.1e} is allowed"
        for result, error in errors.items()
        if not error.ok
    ]
    if wrong:
        return False, f"MISMATCH: {'; '.join(wrong)}"
    worst = max(error.largest / error.allowed for error in errors.values())
    return True, f"ok ({worst:.0%} of the tolerance)"


def _mixup_errors(
    name: str, device: torch.device, dtype: torch.dtype, emb_dtype: torch.dtype, pooling: str
) -> Errors:
    """Compare a backend's values and gradients with the reference's on a small padded batch."""
    randn = functools.partial(torch.randn, generator=torch.Generator().manual_seed(0))
    query, key = (randn(3, length, 2, 32).to(device, dtype) for length in (21, 19))
    source, target, grad = (randn(3, n, 64).to(device, emb_dtype) for n in (19, 21, 19))
    options = {
        "source_mask": (torch.arange(19) < torch.tensor([[19], [11], [5]])).to(device),
        "target_mask": (torch.arange(21) < torch.tensor([[21], [9], [0]])).to(device),
        "ratio": 0.6,
        "gamma": 0.5,
        "pooling": pooling,
    }
    tensors = query, key, source, target
    op = functools.partial(align_mixup, backend=name)
    actual = accuracy.results(op, tensors, grad, accuracy.ALL, **options)
    return accuracy.errors(actual, tensors, grad, **options)


def _loss_errors(
    name: str, device: torch.device, dtype: torch.dtype, passes: int, capped: bool
) -> Errors:
    """The same for a loss, whose vocabulary ends within a vector of the kernels' second tile."""
    randn = functools.partial(torch.randn, generator=torch.Generator().manual_seed(0))
    tensors = [randn(6, 32).to(device, dtype) for _ in range(passes)]
    tensors += [(randn(5003, 32) / 4).to(device), randn(5003).to(device)]
    labels = torch.tensor([0, 5002, -100, 4096, 77, 77], device=device)
    options: dict[str, Any] = {"labels": labels, "label_smoothing": 0.1}
    if capped:
        options |= {"token_weights": randn(6).to(device), "softcap": 5.0}
    op = two_pass_loss if passes == 2 else linear_cross_entropy
    actual = accuracy.loss_results(op, tensors, backend=name, **options)
    return accuracy.loss_errors(actual, tensors, **options)


def _short(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


if __name__ == "__main__":
    sys.exit(main())
