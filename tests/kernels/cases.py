"""Inputs for the op, and the comparison with the reference."""

import contextlib
import dataclasses
import importlib
from typing import NamedTuple

import pytest
import torch

from eal_kernels import accuracy, align_mixup, backends

GPU = torch.cuda.is_available()
POOLINGS = ("mean", "max", "min")
# The dtypes of the queries and keys, and of the embeddings.
DTYPES = {
    "fp32": (torch.float32, torch.float32),
    "fp16": (torch.float16, torch.float16),
    "bf16": (torch.bfloat16, torch.bfloat16),
    "fp16+fp32": (torch.float16, torch.float32),
    "bf16+fp32": (torch.bfloat16, torch.float32),
    "fp64": (torch.float64, torch.float64),
}
TENSORS = ("query", "key", "source", "target")


class Shape(NamedTuple):
    batch: int = 2
    sources: int = 9
    targets: int = 11
    heads: int = 2
    head_width: int = 16
    width: int = 32


@dataclasses.dataclass(frozen=True)
class Case:
    query: torch.Tensor
    key: torch.Tensor
    source: torch.Tensor
    target: torch.Tensor
    grad: torch.Tensor
    options: dict

    @property
    def tensors(self):
        return self.query, self.key, self.source, self.target

    def but(self, **changes):
        """Return a copy with other tensors or options."""
        tensors = {name: changes.pop(name) for name in (*TENSORS, "grad") if name in changes}
        return dataclasses.replace(self, **tensors, options=self.options | changes)

    def map(self, change):
        """Return a copy with every tensor changed, the masks too."""
        values = {name: getattr(self, name) for name in (*TENSORS, "grad")} | self.options
        return self.but(**{k: change(v) for k, v in values.items() if torch.is_tensor(v)})

    def leaves(self):
        return [tensor.detach().requires_grad_() for tensor in self.tensors]


def make_case(dtypes="fp32", *, device="cpu", seed=0, shape=None, **options):
    """Make a random batch whose first sentence is whole, and whose others are padded.

    The default ratio and gamma are large, so that a fault in the mix is too.
    """
    batch, sources, targets, heads, head_width, width = shape or Shape()
    generator = torch.Generator().manual_seed(seed)
    dtype, emb_dtype = DTYPES[dtypes]

    def randn(dtype, *size):
        return torch.randn(batch, *size, generator=generator).to(device, dtype)

    def mask(length):
        lengths = length - torch.arange(batch)[:, None] % 3 * (length // 3)
        return (torch.arange(length) < lengths).to(device)

    defaults = {"source_mask": mask(sources), "target_mask": mask(targets)}
    return Case(
        randn(dtype, targets, heads, head_width),
        randn(dtype, sources, heads, head_width),
        randn(emb_dtype, sources, width),
        randn(emb_dtype, targets, width),
        randn(emb_dtype, sources, width),
        defaults | {"ratio": 0.6, "gamma": 0.7} | options,
    )


@dataclasses.dataclass(frozen=True)
class Backend:
    name: str
    device: torch.device

    def __call__(self, *tensors, **options):
        return align_mixup(*tensors, backend=self.name, **options)

    def case(self, dtypes="fp32", **arguments):
        # With no GPU the harnesses take everything, and a refusal must fail the test.
        if GPU and (reason := backends.why_unavailable(self.name, self.device, DTYPES[dtypes][0])):
            pytest.skip(f"{self.name}: {reason}")
        return make_case(dtypes, device=self.device, **arguments)

    def run(self, case, needs=accuracy.ALL):
        """Return the result and the needed gradients by name."""
        with nan_filled_buffers():
            return accuracy.results(self, case.tensors, case.grad, needs, **case.options)

    def forward(self, case):
        return self.run(case, needs=[False] * 4)["mixed"]

    def check(self, case, needs=accuracy.ALL):
        """Run a case, compare all that it gives with the reference, and return that."""
        actual = self.run(case, needs)
        assert_matches_reference(actual, case)
        return actual


@contextlib.contextmanager
def running(name, on_cpu=False):
    """Yield a backend's device: the GPU if there is one, else the interpreter or the emulation."""
    harness = contextlib.nullcontext()
    if name != "torch" and not GPU:
        harness = importlib.import_module(f"tests.kernels.{name}.harness").on_cpu()
    with harness:
        yield torch.device("cuda:0" if GPU and not on_cpu else "cpu")


@contextlib.contextmanager
def nan_filled_buffers():
    """Make `torch.empty` and its kin give NaN or the largest integer, so a missed write shows."""
    enabled = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    # Strict mode needs an environment variable for cuBLAS. On a CPU the op must bear it.
    torch.use_deterministic_algorithms(True, warn_only=GPU)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(enabled, warn_only=warn_only)


def assert_matches_reference(actual, case):
    inputs = {"mixed": case.source, **dict(zip(accuracy.GRADIENTS, case.tensors, strict=True))}
    for name, result in actual.items():
        assert (result.shape, result.dtype) == (inputs[name].shape, inputs[name].dtype), name
    errors = accuracy.errors(actual, case.tensors, case.grad, **case.options)
    assert not {name: error for name, error in errors.items() if not error.ok}


def assert_same(actual, expected):
    """Assert that two tensors, or two collections of them, are equal and hold no NaN."""
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def bits(tensor):
    return tensor.view({2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.element_size()])


def sampled_rows(case):
    """Return the [B, M] rows that `Backend.run` must mix."""
    generator = torch.Generator(case.key.device).manual_seed(0)
    draws = torch.rand(case.key.shape[:2], generator=generator, device=case.key.device)
    has_target = case.options["target_mask"].any(dim=1, keepdim=True)
    return (draws < case.options["ratio"]) & case.options["source_mask"] & has_target


def sample(combinations, default):
    """Make parameters of all combinations, with those not in `default` marked `full`."""
    combinations = list(combinations)
    assert set(default) <= set(combinations)
    return [
        pytest.param(*values, marks=() if values in default else pytest.mark.full)
        for values in combinations
    ]
