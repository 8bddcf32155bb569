"""The losses and their gradients, against the reference in float64."""

import itertools
import random

import pytest
import torch
from torch.nn import functional

from eal_kernels import accuracy, reference
from eal_kernels.backends import chunks
from tests.kernels.cases import assert_same, sample
from tests.kernels.loss.cases import IGNORED, KINDS, Backend, bf16, fp16, make_case

ON_CPU = Backend("torch", torch.device("cpu"))


def test_the_reference_is_torchs_cross_entropy_and_kl_divergence():
    case = make_case("fp64")
    logs = [functional.linear(s, case.weight, case.bias).log_softmax(2) for s in case.states]
    one, two = (
        functional.cross_entropy(log.mT, case.labels, reduction="sum", label_smoothing=0.1)
        for log in logs
    )
    both = sum(functional.kl_div(*p, reduction="none", log_target=True) for p in (logs, logs[::-1]))
    divergence = both[case.labels != IGNORED].sum() / 2
    options = {"bias": case.bias, "label_smoothing": 0.1}
    actual = reference.two_pass_loss(*case.states, case.weight, case.labels, **options)
    torch.testing.assert_close(tuple(actual), (one + two + 2 * divergence, one, two, divergence))
    alone = reference.linear_cross_entropy(case.states[0], case.weight, case.labels, **options)
    torch.testing.assert_close(alone, one)


@pytest.mark.parametrize("passes", [1, 2])
def test_float64_gradients_match_finite_differences(passes, small_chunks):
    case = make_case("fp64", passes, entries=9, width=3)

    def total(*tensors):
        loss = case.op(*tensors[:-1], case.labels, bias=tensors[-1], label_smoothing=0.1)
        return loss if passes == 1 else loss.total

    assert torch.autograd.gradcheck(total, [t.requires_grad_() for t in case.tensors])
    ON_CPU.check(case)


@pytest.mark.parametrize("passes", [1, 2])
@pytest.mark.parametrize("dtypes", KINDS)
def test_every_dtype_is_right_across_chunks(backend, dtypes, passes, small_chunks):
    backend.check(backend.case(dtypes, passes))


@pytest.mark.parametrize(
    ("dtypes", "passes"), [("bf16", 1), ("fp16", 2), ("bf16", 2), ("autocast-fp16", 2)]
)
def test_a_weight_too_large_to_copy_is_right(backend, dtypes, passes, large_weight):
    backend.check(backend.case(dtypes, passes))


@pytest.mark.parametrize(("dtypes", "other"), [("autocast-bf16", fp16), ("autocast-fp16", bf16)])
def test_autocast_takes_states_of_the_other_half_precision(backend, dtypes, other):
    case = backend.case(dtypes)
    states = [side.to(other) for side in case.states]
    actual, expected = (
        backend.run(case.but(states=[side.to(dtype) for side in states]))
        for dtype in (other, torch.float32)
    )
    assert_same(actual, {name: tensor.to(actual[name].dtype) for name, tensor in expected.items()})


@pytest.mark.parametrize("entries", [7, 9, 77])
@pytest.mark.parametrize("dtypes", ["fp32", "fp16"])
def test_the_ragged_end_that_cublas_gets_apart_is_right(backend, dtypes, entries, monkeypatch):
    """With fp16 accumulation on, no product may sum into fp32, so a CPU can follow that path."""
    monkeypatch.setattr(chunks, "_has_cublas", lambda device: True)
    matmul = torch.backends.cuda.matmul
    try:
        matmul.allow_fp16_accumulation = True
        backend.check(backend.case(dtypes, entries=entries))
    finally:
        matmul.allow_fp16_accumulation = False


@pytest.mark.parametrize("dtypes", ["fp32", "bf16"])
def test_a_batch_that_is_mostly_padding_is_right(backend, dtypes, large_weight, monkeypatch):
    monkeypatch.setattr(chunks, "CPU_STEP", 2)
    case = backend.case(dtypes, tokens=(9,))
    case.labels[2::2] = IGNORED
    case.labels[3] = IGNORED
    backend.check(case)


# The kernels move 4 or 8 entries in a vector, and 2,048 or 4,096 in a tile.
SIZES = (1, 3, 7, 8, 9, 2048, 2049, 4095, 4096, 4097, 12_345)


@pytest.mark.parametrize(
    ("entries", "dtypes", "passes"),
    sample(
        itertools.product(SIZES, ("fp32", "fp16", "bf16"), (1, 2)),
        [(n, ("fp32", "fp16", "bf16")[i % 3], 2 - i % 2) for i, n in enumerate(SIZES)],
    ),
)
def test_a_vocabulary_at_the_edge_of_a_vector_or_a_tile_is_right(backend, entries, dtypes, passes):
    backend.check(backend.case(dtypes, passes, tokens=(5,), entries=entries))


@pytest.mark.parametrize(
    ("entries", "dtypes"), [(256_206, "autocast-bf16"), (262_144 + 1, "fp32")], ids=["nllb", "more"]
)
def test_a_huge_vocabulary_is_right(backend, entries, dtypes):
    backend.check(backend.case(dtypes, tokens=(2,), entries=entries, width=8))


@pytest.mark.parametrize("seed", sample([(seed,) for seed in range(40)], [(0,), (1,), (2,)]))
def test_random_shapes_and_options_are_right(backend, seed, small_chunks):
    rng = random.Random(seed)
    tokens = tuple(rng.randint(1, 3) for _ in range(rng.randint(0, 3)))
    case = backend.case(
        rng.choice(KINDS), rng.choice([1, 2]), tokens=tokens, seed=seed,
        entries=rng.randint(2, 300), width=rng.randint(8, 40), label_smoothing=rng.random(),
    )  # fmt: skip
    backend.check(case.but(bias=None) if rng.random() < 0.5 else case)


def test_one_token_with_no_batch_axis_and_width_one_is_right(backend):
    backend.check(backend.case(tokens=(), width=1))


@pytest.mark.parametrize(
    "change",
    [{"label_smoothing": 0.0}, {"label_smoothing": 1.0}, {"kl": 0.0}, {"kl": 50.0}, {"bias": None}],
    ids=str,
)
def test_each_option_changes_the_result_rightly(backend, change):
    case = backend.case()
    assert backend.check(case.but(**change))["total"] != backend.run(case)["total"]


@pytest.mark.parametrize("index", [0, 76, -1, 2**40])
def test_any_index_can_be_the_ignored_one(backend, index):
    case = backend.case()
    backend.check(case.but(labels=case.labels.where(case.labels >= 0, index), ignore_index=index))


def test_equal_passes_have_no_divergence(backend):
    case = backend.case()
    actual = backend.run(case.but(states=[case.states[0]] * 2))
    assert actual["divergence"].abs() < 1e-6
    torch.testing.assert_close(actual["grad_first"], actual["grad_second"])


@pytest.mark.parametrize("shift", [-3000.0, 3000.0])
def test_logits_far_from_zero_do_not_overflow(backend, shift):
    case = backend.case(label_smoothing=0.0)
    actual = backend.run(case.but(bias=case.bias + shift))
    torch.testing.assert_close(actual, backend.run(case), rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize(
    ("dtypes", "ban", "options"),
    [
        ("fp32", -torch.inf, {"passes": 1}),
        ("fp32", -torch.inf, {"kl": 0.0}),
        ("bf16", -torch.inf, {"kl": 3.0}),
        ("autocast-fp16", -1e9, {"kl": 3.0}),
    ],
    ids=str,
)
def test_a_bias_of_minus_infinity_bans_a_word(backend, dtypes, ban, options):
    case = backend.case(dtypes, label_smoothing=0.0, **options)
    banned = torch.ones_like(case.bias, dtype=torch.bool).index_fill(
        0, case.labels[case.labels >= 0], False
    )
    banned[40:] = False
    actual = backend.check(case.but(bias=case.bias.masked_fill(banned, ban)))
    assert banned[:8].all()
    assert not actual["grad_weight"][banned].any()


def test_a_word_whose_logit_overflows_fp16_in_one_pass_alone_is_banned_in_both(backend):
    case = backend.case("fp16", tokens=(1,), entries=3, width=1, label_smoothing=0.0)
    case = case.but(
        states=list(case.weight.new_tensor([[[0.0]], [[1.0]]])),
        weight=case.weight.new_tensor([[-32.0], [1.0], [2.0]]),
        bias=case.weight.new_tensor([torch.finfo(fp16).min, 0.0, 0.0]),
    )
    backend.check(case)


@pytest.mark.parametrize("passes", [1, 2])
@pytest.mark.parametrize("dtypes", ["fp32", "fp16"])
@pytest.mark.parametrize("tokens", [(2, 3), (0, 3)])
def test_a_batch_with_no_real_label_gives_zeros(backend, tokens, dtypes, passes):
    case = backend.case(dtypes, passes, tokens=tokens)
    actual = backend.run(case.but(labels=torch.full_like(case.labels, IGNORED)))
    assert "grad_weight" in actual
    assert_same(actual, {name: torch.zeros_like(result) for name, result in actual.items()})


@pytest.mark.parametrize("dtypes", ["fp32", "fp16"])
def test_nan_at_an_ignored_label_reaches_no_result(backend, dtypes):
    case = backend.case(dtypes)
    ignored = (case.labels == IGNORED)[..., None]
    spoilt = case.but(states=[states.masked_fill(ignored, torch.nan) for states in case.states])
    assert_same(backend.run(spoilt), backend.run(case))


def test_nan_at_a_real_label_reaches_the_loss_and_the_weights_gradient(backend):
    case = backend.case()
    case.states[1][0, 0, 0] = torch.nan
    actual = backend.run(case)
    assert actual["first"].isfinite()
    assert all(actual[name].isnan().all() for name in ("total", "second", "grad_weight"))


@pytest.mark.parametrize(("passes", "loss_scale"), [(1, 2.0**14), (2, 2.0**11)])
def test_in_fp16_rare_words_gradients_are_as_exact_as_eager_autocasts(backend, passes, loss_scale):
    """The scales are the largest at which eager's own gradients stay finite, or nearly."""
    case = backend.case(
        "autocast-fp16", passes, tokens=(5,), entries=50_000, label_smoothing=0.0, grad=loss_scale
    )
    zipf = -torch.arange(1, 50_001, device=backend.device).log() * 1.3
    case = case.but(bias=zipf, labels=case.labels % 100)
    op = getattr(reference, case.op.__name__)
    exact = accuracy.loss_results(op, [t.double() for t in case.tensors], **case.options)
    eager = accuracy.loss_results(op, case.tensors, **case.options)

    def error_of_rare_words(results):
        rare, right = results["grad_weight"][25_000:], exact["grad_weight"][25_000:]
        return ((rare - right).norm(dim=1) / right.norm(dim=1)).mean().item()

    ours, theirs = error_of_rare_words(backend.run(case)), error_of_rare_words(eager)
    print(f"\n{backend.name}, {passes}: ours {ours:.3e}, eager {theirs:.3e}")
    assert ours <= 1.05 * theirs < 0.01


def test_in_fp16_passes_that_differ_wildly_do_not_overflow_the_stored_gradient(backend):
    """Two words tie in the first pass, and lie 2,000 apart in the second."""
    case = backend.case("fp16+fp32", tokens=(1,), entries=2, width=2, grad=2.0**-4)
    states = torch.tensor([[[0.0, 0.0]], [[1000.0, -1000.0]]]).to(case.states[0])
    actual = backend.check(case.but(states=list(states), weight=torch.eye(2).to(case.weight)))
    assert actual["grad_first"].abs().min() > 10


def test_a_loss_scale_beyond_fp16_scales_the_gradients_exactly(backend):
    case = backend.case("autocast-fp16")
    low, high = (backend.run(case.but(grad=scale)) for scale in (1.0, 2.0**20))
    for name in accuracy.LOSS_GRADIENTS[2]:
        assert_same(high[name], low[name] * 2**20)


def test_a_half_weights_gradient_is_summed_over_chunks_in_fp32(small_chunks):
    case = make_case("bf16", 1, tokens=(1,))
    many = case.but(states=[case.states[0].expand(2400, -1)], labels=case.labels.expand(2400))
    once, actual = ON_CPU.run(case), ON_CPU.run(many)
    for name in ("grad_weight", "grad_bias"):
        torch.testing.assert_close(actual[name], once[name] * 2400, rtol=0.02, atol=0)
