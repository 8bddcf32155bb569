"""Wrong arguments, and labels outside the vocabulary."""

import pytest
import torch

from eal_kernels import backends, linear_cross_entropy, two_pass_loss
from eal_kernels.backends.interface import LossOptions
from tests.kernels.loss.cases import make_case

zeros = torch.zeros
WRONG = [
    ("first", [[0.0]], TypeError),
    ("first", zeros(()), ValueError),
    ("first", zeros(2, 3, 0), ValueError),
    ("first", zeros(2, 3, 16, dtype=torch.int64), TypeError),
    ("second", None, TypeError),
    ("second", zeros(3, 2, 16), ValueError),
    ("second", zeros(2, 3, 16).half(), TypeError),
    ("second", zeros(2, 3, 16, device="meta"), ValueError),
    ("weight", torch.nn.Linear(16, 77), TypeError),
    ("weight", zeros(16, 77), ValueError),
    ("weight", zeros(0, 16), ValueError),
    ("weight", zeros(16), ValueError),
    ("weight", zeros(77, 16).half(), TypeError),
    ("weight", zeros(77, 16).double(), TypeError),
    ("bias", zeros(1, 77), ValueError),
    ("bias", zeros(77).double(), TypeError),
    ("bias", zeros(77, device="meta"), ValueError),
    ("labels", zeros(6).long(), ValueError),
    ("labels", zeros(2, 3), TypeError),
    ("labels", zeros(2, 3).bool(), TypeError),
    ("labels", zeros(2, 3).long() + 77, ValueError),
    ("labels", zeros(2, 3).long() - 1, ValueError),
    ("token_weights", 1.0, TypeError),
    ("token_weights", zeros(6), ValueError),
    ("token_weights", zeros(2, 1), ValueError),
    ("token_weights", zeros(2, 3, dtype=torch.complex64), TypeError),
    ("token_weights", zeros(2, 3, device="meta"), ValueError),
    ("softcap", 0, ValueError),
    ("softcap", -30.0, ValueError),
    ("softcap", torch.nan, ValueError),
    ("softcap", torch.inf, ValueError),
    ("softcap", "30", TypeError),
    ("kl", -1.0, ValueError),
    ("kl", torch.nan, ValueError),
    ("kl", torch.inf, ValueError),
    ("kl", torch.tensor(2.0), TypeError),
    ("label_smoothing", 1.5, ValueError),
    ("label_smoothing", "0.1", TypeError),
    ("ignore_index", None, TypeError),
    ("ignore_index", 1.0, TypeError),
    ("ignore_index", 2**63, ValueError),
    ("backend", "cpu", ValueError),
]


@pytest.mark.parametrize(("name", "value", "error"), WRONG)
def test_a_wrong_argument_is_named(name, value, error):
    case = make_case()
    arguments = dict(zip(("first", "second", "weight", "bias"), case.tensors, strict=True))
    with pytest.raises(error, match=f"^{name} "):
        two_pass_loss(**arguments | {"labels": case.labels, name: value})


@pytest.mark.parametrize("reduction", ["mean", None])
def test_an_unknown_reduction_is_named(reduction):
    with pytest.raises(ValueError, match=r"^reduction must be one of 'sum', 'none'"):
        linear_cross_entropy(zeros(3, 4), zeros(5, 4), zeros(3).long(), reduction=reduction)


def test_the_single_pass_names_its_own_argument():
    with pytest.raises(ValueError, match=r"^weight .* to match states"):
        linear_cross_entropy(zeros(3, 8), zeros(5, 4), zeros(3).long())


@pytest.mark.parametrize("tokens", [(2, 3), (0,)])
def test_a_named_backend_that_cannot_run_says_why_even_with_no_work(tokens):
    case = make_case("fp64", tokens=tokens)
    with pytest.raises(RuntimeError, match="float64 runs on the torch backend only"):
        two_pass_loss(*case.states, case.weight, case.labels, backend="cuda")


@pytest.mark.parametrize("label", [77, -1, 2**40, -(2**63)])
def test_where_a_stray_label_cannot_raise_it_gives_nan(backend, label, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    case = backend.case()
    case.labels[0, 0] = label
    actual = backend.run(case)
    for name in ("total", "first", "divergence", "grad_weight"):
        assert actual[name].isnan().all(), name


@pytest.mark.parametrize("label", [9, 2**20, 2**40])
def test_even_the_row_kernel_reads_nothing_for_a_label_past_its_row(backend, label):
    """The interpreter's watch, or AddressSanitizer, would object."""
    backend.case()  # skips a backend that cannot run
    logits, terms = zeros(1, 2, 16, device=backend.device), zeros(1, 3, device=backend.device)
    labels = torch.tensor([label], device=backend.device)
    options = LossOptions(1.0, 0.0, 0.0, softcap=None, ignore_index=-100)
    backends.load(backend.name).loss_rows(logits, labels, terms, None, options, 9)
    assert terms.isnan().all()
