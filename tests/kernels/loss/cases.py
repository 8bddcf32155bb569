"""Inputs for the losses, and the comparison with the reference."""

import dataclasses

import pytest
import torch

from eal_kernels import accuracy, backends, linear_cross_entropy, two_pass_loss
from tests.kernels.cases import GPU, nan_filled_buffers

fp32, fp16, bf16 = torch.float32, torch.float16, torch.bfloat16
# The dtypes of the states, of the weight and the bias, and of autocast.
DTYPES = {
    "fp32": (fp32, fp32, None),
    "fp16": (fp16, fp16, None),
    "bf16": (bf16, bf16, None),
    "fp16+fp32": (fp16, fp32, None),
    "bf16+fp32": (bf16, fp32, None),
    "autocast-fp16": (fp32, fp32, fp16),
    "autocast-bf16": (fp32, fp32, bf16),
    "fp64": (torch.float64, torch.float64, None),
}
KINDS = [name for name in DTYPES if name != "fp64"]
OPS = {1: linear_cross_entropy, 2: two_pass_loss}
IGNORED = -100


@dataclasses.dataclass(frozen=True)
class Case:
    states: list  # one for each pass
    weight: torch.Tensor
    bias: torch.Tensor | None
    options: dict  # of `accuracy.loss_results`, with the labels

    @property
    def tensors(self):
        return [*self.states, self.weight, self.bias]

    @property
    def labels(self):
        return self.options["labels"]

    @property
    def op(self):
        return OPS[len(self.states)]

    def but(self, **changes):
        tensors = {k: changes.pop(k) for k in ("states", "weight", "bias") if k in changes}
        return dataclasses.replace(self, **tensors, options=self.options | changes)

    def map(self, change):
        """Return a copy with every tensor changed."""
        *states, weight, bias = map(change, self.tensors)
        return self.but(states=states, weight=weight, bias=bias, labels=change(self.labels))


def make_case(
    dtypes="fp32", passes=2, *, device="cpu", tokens=(2, 3), entries=77, width=16, seed=0, **options
):
    """As in training: a label is likelier than most, and the passes are alike. One is ignored."""
    generator = torch.Generator().manual_seed(seed)
    dtype, weight_dtype, autocast = DTYPES[dtypes]

    def randn(*size):
        return torch.randn(size, generator=generator)

    weight = randn(entries, width) * width**-0.5
    labels = torch.randint(entries, tokens, generator=generator)
    labels.view(-1)[:1] = entries - 1
    first = randn(*tokens, width) + 2 * weight[labels]
    states = [first, first + randn(*tokens, width) / 2][:passes]
    labels.view(-1)[1:2] = IGNORED
    defaults = {"labels": labels.to(device), "label_smoothing": 0.1, "autocast": autocast}
    return Case(
        [tensor.to(device, dtype) for tensor in states],
        weight.to(device, weight_dtype),
        randn(entries).to(device, weight_dtype),
        defaults | {"grad": 0.75} | ({"kl": 3.0} if passes == 2 else {}) | options,
    )


@dataclasses.dataclass(frozen=True)
class Backend:
    name: str
    device: torch.device

    def case(self, dtypes="fp32", passes=2, **arguments):
        # With no GPU the harnesses take everything, and a refusal must fail the test.
        dtype, _, autocast = DTYPES[dtypes]
        if GPU and (reason := backends.why_unavailable(self.name, self.device, autocast or dtype)):
            pytest.skip(f"{self.name}: {reason}")
        if GPU and autocast == bf16 and not torch.cuda.is_bf16_supported():
            pytest.skip("the GPU has no bf16")
        return make_case(dtypes, passes, device=self.device, **arguments)

    def run(self, case, op=None):
        """Return the losses and the needed gradients by name."""
        with nan_filled_buffers():
            op = op or case.op
            return accuracy.loss_results(op, case.tensors, backend=self.name, **case.options)

    def check(self, case, op=None):
        actual = self.run(case, op)
        assert_matches_reference(actual, case)
        return actual


def assert_matches_reference(actual, case):
    inputs = dict(zip(accuracy.LOSS_GRADIENTS[len(case.states)], case.tensors, strict=True))
    shape = case.labels.shape if case.options.get("reduction") == "none" else ()
    loss = case.weight.new_empty(shape, dtype=torch.promote_types(case.weight.dtype, fp32))
    for name, result in actual.items():
        like = inputs.get(name, loss)
        assert (result.shape, result.dtype) == (like.shape, like.dtype), name
    errors = accuracy.loss_errors(actual, case.tensors, **case.options)
    wrong = {name: error for name, error in errors.items() if not error.ok}
    assert not wrong, wrong
