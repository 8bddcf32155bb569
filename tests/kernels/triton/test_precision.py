"""Number formats inside the kernels: TF32 when torch says so, and gradients beyond fp16's range."""

import pytest
import torch

from eal_kernels import accuracy, reference
from tests.kernels.cases import assert_same

matmul = torch.backends.cuda.matmul
TF32_SWITCHES = {
    "allow_tf32": lambda: setattr(matmul, "allow_tf32", True),
    "set_float32_matmul_precision": lambda: torch.set_float32_matmul_precision("high"),
    "fp32_precision": lambda: setattr(matmul, "fp32_precision", "tf32"),
    "global fp32_precision": lambda: setattr(torch.backends, "fp32_precision", "tf32"),
}


@pytest.fixture
def restore_precision():
    owners = (torch.backends, matmul, torch.backends.mkldnn.matmul)
    before = [owner.fp32_precision for owner in owners]
    older = torch.get_float32_matmul_precision()
    matmul.fp32_precision = "none"  # torch's default, under which the global setting counts
    yield
    torch.set_float32_matmul_precision(older)
    for owner, value in zip(owners, before, strict=True):
        owner.fp32_precision = value


def relative_errors(actual, case):
    tensors = [tensor.double() for tensor in case.tensors]
    exact = accuracy.results(reference.align_mixup, tensors, case.grad.double(), **case.options)
    return {
        name: ((actual[name] - exact[name]).norm() / exact[name].norm()).item() for name in actual
    }


@pytest.mark.parametrize("switch", TF32_SWITCHES)
def test_fp32_products_follow_torchs_tf32_setting(backend, switch, restore_precision):
    case = backend.case()
    assert max(relative_errors(backend.run(case), case).values()) < 1e-6
    TF32_SWITCHES[switch]()
    errors = relative_errors(backend.run(case), case)
    del errors["grad_source"]  # it holds no product
    assert all(1e-5 < error < 1e-3 for error in errors.values()), errors


def test_tf32_factors_are_rounded_and_not_cut(backend, restore_precision):
    matmul.fp32_precision = "tf32"
    case = backend.case(ratio=1.0, gamma=1.0, source_mask=None, target_mask=None)
    target = torch.full_like(case.target[:, :1], 1 - 2**-13)
    mixed = backend.forward(case.but(query=case.query[:, :1], target=target))
    assert_same(mixed, torch.ones_like(mixed))


def test_a_gpus_nan_survives_rounding_to_tf32(backend):
    """A loss scaler skips the update only if the NaN arrives. A GPU's has all of its bits set."""
    case = backend.case("fp16+fp32", ratio=1.0)
    case.grad.view(torch.int32)[0, 0, 0] = 0x7FFFFFFF
    actual = backend.run(case)
    assert all(actual[name][0].isnan().any() for name in accuracy.GRADIENTS)


@pytest.mark.parametrize(
    ("grad_factor", "target_factor", "gamma"),
    [(2.0**17, 1.0, 0.01), (2.0**10, 2.0**10, 0.001), (2.0**-22, 2.0**13, 1.0)],
    ids=["incoming-overflows", "logits-overflow", "incoming-underflows"],
)
def test_fp16_gradients_are_right_when_only_values_on_the_way_leave_its_range(
    backend, grad_factor, target_factor, gamma
):
    case = backend.case("fp16+fp32", gamma=gamma)
    case = case.but(grad=case.grad * grad_factor, target=case.target * target_factor)
    errors = relative_errors(backend.run(case), case)
    assert all(error < 1e-3 for error in errors.values()), errors
