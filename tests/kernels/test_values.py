"""Values and gradients against the float64 reference."""

import itertools

import pytest
import torch

from eal_kernels.backends.torch_backend import pages
from tests.kernels.cases import GPU, POOLINGS, Backend, Shape, assert_same, sample

DTYPES = ("fp32", "fp16", "bf16", "fp16+fp32", "bf16+fp32")
SHAPES = {
    "one-tile": Shape(3, 13, 12, 4, 16, 64),
    "several-tiles": Shape(2, 70, 67, 2, 32, 64),
    "odd-widths": Shape(2, 18, 35, 3, 10, 50),
}
# A Latin square: each pair of a dtype, a pooling and a shape occurs.
PAIRWISE = [
    (dtypes, pooling, list(SHAPES)[(i + j) % 3])
    for i, dtypes in enumerate(DTYPES)
    for j, pooling in enumerate(POOLINGS)
]


@pytest.mark.parametrize(
    ("dtypes", "pooling", "shape"), sample(itertools.product(DTYPES, POOLINGS, SHAPES), PAIRWISE)
)
def test_values_and_gradients_match_the_reference(backend, dtypes, pooling, shape):
    actual = backend.check(backend.case(dtypes, shape=SHAPES[shape], pooling=pooling))
    assert all(result.is_contiguous() for result in actual.values())


def test_results_that_take_huge_pages_are_right():
    backend = Backend("torch", torch.device("cpu"))
    case = backend.case(shape=Shape(300, 5, 5, 1, 8, 6000), ratio=0.3)
    assert backend.check(case)["mixed"].nbytes > pages.LARGE_BYTES


def test_the_defaults_are_the_papers(backend):
    case = backend.case(shape=Shape(sources=30))
    spelled = case.but(ratio=0.2, gamma=0.1, scale=0.25, pooling="mean")
    case.options.clear()
    spelled = spelled.but(source_mask=None, target_mask=None)
    assert_same(backend.forward(case), backend.check(spelled)["mixed"])


TINY = (1, 2, 7, 15, 16, 17)


@pytest.mark.parametrize(
    ("sources", "targets"),
    sample(itertools.product(TINY, TINY), [(1, 1), (2, 17), (7, 16), (15, 2), (16, 15), (17, 7)]),
)
def test_tiny_lengths_are_right(backend, sources, targets):
    pooling = POOLINGS[(sources + targets) % 3]
    backend.check(backend.case(shape=Shape(2, sources, targets), ratio=1.0, pooling=pooling))


LARGE = {
    "long-source": (Shape(1, 1024, 9), 0.2),
    "long-target": (Shape(1, 9, 1024), 0.6),
    "sixteen-heads": (Shape(1, 9, 11, 16, 64, 1024), 0.6),
    "one-wide-head": (Shape(1, 9, 11, 1, 1024, 24), 0.6),
    "width-one": (Shape(2, 9, 11, 1, 1, 1), 0.6),
    "many-heads": (Shape(1, 5, 6, 130, 2, 32), 0.6),
}


@pytest.mark.parametrize(
    ("size", "dtypes", "pooling"),
    sample(
        itertools.product(LARGE, ("fp32", "fp16+fp32"), ("mean", "max")),
        [
            ("long-source", "fp32", "mean"),
            ("long-target", "fp16+fp32", "mean"),
            ("sixteen-heads", "fp16+fp32", "mean"),
            ("sixteen-heads", "fp32", "max"),
            ("one-wide-head", "fp16+fp32", "max"),
            ("width-one", "fp32", "mean"),
        ],
    ),
)
def test_extreme_sizes_are_right(backend, size, dtypes, pooling):
    shape, ratio = LARGE[size]
    backend.check(backend.case(dtypes, shape=shape, ratio=ratio, pooling=pooling))


@pytest.mark.parametrize(
    "pooling", [pytest.param(p, marks=() if GPU else pytest.mark.full) for p in ("mean", "max")]
)
def test_1024_tokens_of_width_1024_are_right(backend, pooling):
    shape = Shape(1, 1024, 1024, 16, 64, 1024)
    # Few rows, so that the interpreter and the emulation end.
    case = backend.case(shape=shape, ratio=0.2 if GPU else 0.01, pooling=pooling)
    # Eighths make the logits exact. Among so many, rounding would pick some other head.
    backend.check(case.but(query=(case.query * 8).round() / 8, key=(case.key * 8).round() / 8))


def test_70000_sentences_are_all_mixed(backend):
    if backend.device.type == "cpu" and backend.name != "torch":
        pytest.skip("too slow with no GPU: the backend's own tests check its grid")
    backend.check(backend.case(shape=Shape(70_000, 2, 2)))


SUBSETS = ["".join(names) for n in range(5) for names in itertools.combinations("qkxy", n)]


@pytest.mark.parametrize(
    ("needed", "pooling"),
    sample(
        itertools.product(SUBSETS, ("mean", "max")),
        [(needed, "max" if needed in ("q", "k") else "mean") for needed in SUBSETS],
    ),
)
def test_any_subset_of_the_gradients_is_right(backend, needed, pooling):
    actual = backend.check(backend.case(pooling=pooling), [name in needed for name in "qkxy"])
    assert len(actual) == 1 + len(needed)


@pytest.mark.parametrize(
    "change",
    [
        {"ratio": 0.3},
        {"gamma": 0.2},
        {"scale": 1.0},
        {"pooling": "min"},
        {"source_mask": None},
        {"target_mask": None},
    ],
    ids=lambda change: next(iter(change)),
)
def test_each_option_changes_the_result(backend, change):
    case = backend.case(shape=Shape(sources=16))
    changed = backend.check(case.but(**change))["mixed"]
    assert (changed - backend.forward(case)).abs().max() > 0.05


@pytest.mark.parametrize(("scale", "pooling"), [(-0.5, "max"), (-0.5, "mean"), (0, "min")])
def test_the_scale_applies_before_pooling_whatever_its_sign(backend, scale, pooling):
    backend.check(backend.case(scale=scale, pooling=pooling))


def test_gamma_one_replaces_and_gamma_zero_keeps(backend):
    case = backend.case(shape=Shape(targets=1), ratio=1.0, source_mask=None)
    replaced = backend.forward(case.but(gamma=1))
    torch.testing.assert_close(replaced, case.target.expand_as(replaced))
    assert_same(backend.forward(case.but(gamma=0)), case.source)


@pytest.mark.parametrize("pooling", ["max", "min"])
def test_the_first_of_equal_heads_wins(backend, pooling):
    case = backend.case(pooling=pooling)
    # Small integers make each head's sum exact in any order.
    query, key = (t[:, :, :1].round().repeat(1, 1, 2, 1) for t in (case.query, case.key))
    actual = backend.check(case.but(query=query, key=key))
    for name in ("grad_query", "grad_key"):
        assert actual[name][:, :, 0].any()
        assert not actual[name][:, :, 1].any()


@pytest.mark.parametrize("dtypes", ["fp16", "bf16"])
def test_300_rows_on_one_target_are_summed_in_fp32(backend, dtypes):
    case = backend.case(dtypes, shape=Shape(1, 300, 1), ratio=1.0, gamma=1.0)
    # A running sum of these stalls at 256 in bf16, and drops the fraction in fp16.
    grad = torch.full_like(case.grad, 1 + 2**-7)
    actual = backend.check(case.but(grad=grad))
    assert_same(actual["grad_target"], torch.full_like(case.target, 300 * (1 + 2**-7)))


@pytest.mark.parametrize("pooling", ["mean", "max"])
def test_fp16_logits_past_65504_do_not_overflow(backend, pooling):
    case = backend.case("fp16+fp32", pooling=pooling, scale=1.0)
    case = case.but(query=case.query * 300, key=case.key * 300)
    assert torch.einsum("bnhd,bmhd->bmnh", case.query.float(), case.key.float()).max() > 65504 * 4
    backend.check(case)


def test_a_small_update_to_fp32_embeddings_is_not_rounded_to_half(backend):
    case = backend.case("bf16+fp32", gamma=2**-12, ratio=1.0, source_mask=None)
    actual = backend.run(case)
    assert (actual["mixed"] - case.source).abs().max() < 2**-12 * 8
    torch.testing.assert_close(actual["grad_source"], case.grad * (1 - 2**-12))
