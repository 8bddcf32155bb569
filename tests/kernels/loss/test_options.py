"""Token weights, the soft cap, each token's loss, and gradients that come by the terms."""

import pytest
import torch
from torch.nn import functional

from eal_kernels import accuracy, reference
from tests.kernels.cases import assert_same, sample
from tests.kernels.loss.cases import IGNORED, KINDS, make_case

EVERY_TERM = {"total": 0.5, "first": -1.0, "second": 2.0, "divergence": 5.0}
# The number of passes, and the options that say where the gradient comes from.
CALLS = {
    "sum": (1, {}),
    "none": (1, {"reduction": "none"}),
    "total": (2, {}),
    "terms": (2, {"grad": EVERY_TERM}),
}


def per_token(case, seed=0):
    """Numbers of both signs, one for each token."""
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(case.labels.shape, generator=generator).to(case.labels.device)


def with_all_options(make, dtypes, call, **arguments):
    passes, options = CALLS[call]
    case = make(dtypes, passes, softcap=3.0, **options, **arguments)
    case = case.but(token_weights=per_token(case))
    return case.but(grad=per_token(case, seed=1)) if call == "none" else case


def test_the_reference_caps_and_weights_torchs_cross_entropy():
    case = with_all_options(make_case, "fp64", "none")
    logits = 3 * torch.tanh(functional.linear(*case.tensors) / 3)
    losses = functional.cross_entropy(logits.mT, case.labels, reduction="none", label_smoothing=0.1)
    results = accuracy.loss_results(reference.linear_cross_entropy, case.tensors, **case.options)
    torch.testing.assert_close(results["total"], losses * case.options["token_weights"])


@pytest.mark.parametrize("call", ["sum", "none", "terms"])
def test_every_results_gradient_matches_finite_differences_for_the_weights_too(call, small_chunks):
    passes, _ = CALLS[call]
    case = make_case("fp64", passes, entries=5, width=2)
    options = {"softcap": 2.0, "label_smoothing": 0.1} | (
        {"reduction": call} if passes == 1 else {}
    )

    def losses(*tensors):
        *inputs, bias, weights = tensors
        return case.op(*inputs, case.labels, bias=bias, token_weights=weights, **options)

    leaves = [tensor.requires_grad_() for tensor in (*case.tensors, per_token(case).double())]
    assert torch.autograd.gradcheck(losses, leaves)


@pytest.mark.parametrize(
    ("dtypes", "call"),
    sample(
        [(dtypes, call) for dtypes in KINDS for call in CALLS],
        [
            *(("fp32", call) for call in CALLS),
            ("autocast-fp16", "none"),
            ("fp16", "terms"),
            ("bf16", "sum"),
            ("autocast-bf16", "total"),
        ],
    ),
)
def test_all_options_are_right_together_across_chunks(backend, dtypes, call, small_chunks):
    backend.check(with_all_options(backend.case, dtypes, call))


def test_all_options_are_right_where_a_cpu_leaves_out_the_padding(backend):
    case = with_all_options(backend.case, "fp32", "terms", tokens=(40,), entries=9)
    case.labels[5:38] = IGNORED
    backend.check(case)


@pytest.mark.parametrize("softcap", [0.01, 1, 30.0, 1e6])
def test_any_cap_is_right_from_far_below_the_logits_to_far_above(backend, softcap):
    case = backend.case(softcap=softcap, entries=300)
    backend.check(case.but(bias=case.bias * 4))


@pytest.mark.parametrize("grad", [{"first": 1.0, "divergence": 5.0}, {"second": 1.0}], ids=str)
def test_a_loss_made_of_the_terms_has_its_own_gradient_whatever_kl_is(backend, grad):
    backend.check(backend.case(grad=grad, kl=0.0))


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.bfloat16], ids=str)
def test_a_weight_of_zero_leaves_a_token_out(dtype):
    case = make_case()
    counted = torch.tensor([[True, True, False], [False, True, True]])
    weighted, ignoring = (
        accuracy.loss_results(case.op, case.tensors, **case.options | change)
        for change in (
            {"token_weights": counted.to(dtype)},
            {"labels": case.labels.where(counted, IGNORED)},
        )
    )
    torch.testing.assert_close(weighted, ignoring)


@pytest.mark.parametrize("call", ["total", "none"])
def test_nan_in_the_paddings_weight_or_gradient_reaches_no_gradient(backend, call):
    case = with_all_options(backend.case, "fp16", call)
    spoilt = {
        name: value.masked_fill(case.labels == IGNORED, torch.nan)
        for name in ("token_weights", "grad")
        if torch.is_tensor(value := case.options[name])
    }
    assert_same(backend.run(case.but(**spoilt)), backend.run(case))


@pytest.mark.parametrize("size", [0.0, 1e-9, 1e6])
@pytest.mark.parametrize("call", ["total", "none"])
def test_in_fp16_weights_of_any_size_neither_overflow_nor_vanish(backend, call, size):
    case = with_all_options(backend.case, "autocast-fp16", call)
    scaled = backend.run(case.but(token_weights=case.options["token_weights"] * size))
    for name, result in backend.run(case).items():
        allowed = 2e-3 * size * result.abs().max().item()
        torch.testing.assert_close(scaled[name], result * size, rtol=0, atol=allowed)


@pytest.mark.parametrize("tokens", [(), (0, 3)])
def test_each_tokens_loss_has_the_labels_shape(backend, tokens):
    case = backend.case(passes=1, tokens=tokens, reduction="none")
    results = backend.run(case)
    assert results["total"].shape == tokens
    summed = backend.run(case.but(reduction="sum"))
    torch.testing.assert_close(results | {"total": results["total"].sum()}, summed)


@pytest.mark.parametrize("call", ["none", "terms"])
def test_all_options_compile_to_one_graph(backend, call):
    torch.compiler.reset()
    case = with_all_options(backend.case, "autocast-fp16", call)
    backend.check(case, torch.compile(case.op, backend="aot_eager", fullgraph=True, dynamic=True))
