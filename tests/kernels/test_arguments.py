"""Bad arguments are refused by name."""

import fractions

import pytest
import torch

from eal_kernels import align_mixup, alignment_weights
from tests.kernels.cases import assert_same, make_case

CASE = make_case(ratio=1.0)
GOOD = dict(
    zip(("query", "key", "source_emb", "target_emb"), CASE.tensors, strict=True), **CASE.options
)
SHARED = ("query", "key", "target_mask", "scale", "pooling")


def bad_tensors():
    for name, tensor in GOOD.items():
        if torch.is_tensor(tensor):
            yield name, "list", tensor.tolist(), TypeError
            yield name, "rank", tensor[0], ValueError
            yield name, "complex", tensor.to(torch.complex64), TypeError
            if name != "query":
                yield name, "batch", tensor[:1], ValueError
                yield name, "device", tensor.to("meta"), ValueError
            if name not in ("query", "key"):
                yield name, "length", tensor[:, 1:], ValueError
            if name.endswith("mask"):
                yield name, "float", tensor.float(), TypeError
            else:
                yield name, "none", None, TypeError
                yield name, "integer", tensor.long(), TypeError
    yield "query", "no-heads", CASE.query[:, :, :0], ValueError
    yield "query", "empty-heads", CASE.query[..., :0], ValueError
    yield "query", "too-many-heads", CASE.query[:, :, :1].expand(-1, -1, 2**15, -1), ValueError
    yield "key", "heads", CASE.key[:, :, :1], ValueError
    yield "key", "head-width", CASE.key[..., 1:], ValueError
    yield "key", "half", CASE.key.half(), TypeError
    yield "source_emb", "half", CASE.source.half(), TypeError
    yield "source_emb", "double", CASE.source.double(), TypeError
    yield "target_emb", "half", CASE.target.half(), TypeError
    yield "target_emb", "width", CASE.target[..., 1:], ValueError


def bad_options():
    for name in ("ratio", "gamma", "scale"):
        for value in (float("nan"), float("inf"), -float("inf")):
            yield name, value, value, ValueError
        for value in (True, "0.2", torch.tensor(0.2), 0.2j):
            yield name, type(value).__name__, value, TypeError
    for name in ("ratio", "gamma"):
        for value in (-0.01, 1.01, 20):
            yield name, value, value, ValueError
        yield name, None, None, TypeError
    for name in ("pooling", "backend"):
        for value in ("Mean", "", None, ["max"]):
            yield name, value, value, ValueError
    yield "generator", "seed", 0, TypeError


BAD = [
    pytest.param(name, value, error, id=f"{name}-{label}")
    for name, label, value, error in (*bad_tensors(), *bad_options())
]


@pytest.mark.parametrize(("name", "value", "error"), BAD)
def test_align_mixup_names_the_bad_argument(name, value, error):
    with pytest.raises(error, match=f"^{name} "):
        align_mixup(**GOOD | {name: value})


@pytest.mark.parametrize(("name", "value", "error"), [p for p in BAD if p.values[0] in SHARED])
def test_alignment_weights_names_the_bad_argument(name, value, error):
    with pytest.raises(error, match=f"^{name} "):
        alignment_weights(**{"query": CASE.query, "key": CASE.key, name: value})


def test_two_kinds_of_half_precision_do_not_mix():
    case = make_case("fp16")
    with pytest.raises(TypeError, match=r"^source_emb .*float16.*float32.*bfloat16"):
        align_mixup(case.query, case.key, case.source.bfloat16(), case.target.bfloat16())


def test_a_generator_of_another_device_is_refused():
    with pytest.raises(ValueError, match=r"^generator is on cpu, but query is on meta"):
        align_mixup(*make_case(device="meta").tensors, generator=torch.Generator())


def test_masks_are_keyword_only():
    with pytest.raises(TypeError, match="positional"):
        align_mixup(*CASE.tensors, CASE.options["source_mask"])
    with pytest.raises(TypeError, match="positional"):
        alignment_weights(CASE.query, CASE.key, CASE.options["target_mask"])


def test_options_may_be_any_real_number():
    actual = align_mixup(*CASE.tensors, ratio=1, gamma=fractions.Fraction(1, 4), scale=2)
    assert_same(actual, align_mixup(*CASE.tensors, ratio=1.0, gamma=0.25, scale=2.0))
