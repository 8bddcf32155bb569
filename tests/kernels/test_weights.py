"""`alignment_weights`."""

import functools

import pytest
import torch

from eal_kernels import accuracy, align_mixup, alignment_weights, reference
from tests.kernels.cases import GPU, POOLINGS, Shape, assert_same, make_case
from tests.kernels.watch import Operations

DEVICE = "cuda" if GPU else "cpu"


def weights_and_gradients(function, case, **options):
    query, key = case.leaves()[:2]
    weights = function(query, key, target_mask=case.options["target_mask"], **options)
    grad = case.grad[..., : weights.shape[2]].to(weights.dtype)
    return weights, *torch.autograd.grad(weights, (query, key), grad)


@pytest.mark.parametrize("pooling", POOLINGS)
@pytest.mark.parametrize("dtypes", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize("scale", [None, -0.4])
def test_weights_and_gradients_match_the_reference(dtypes, pooling, scale):
    case = make_case(dtypes, device=DEVICE, shape=Shape(3, heads=3))
    case.options["target_mask"][1] = False
    run = functools.partial(weights_and_gradients, scale=scale, pooling=pooling)
    actual = run(alignment_weights, case)
    exact = run(reference.alignment_weights, case.map(torch.Tensor.double))
    eager = run(reference.alignment_weights, case)
    for results in zip(actual, exact, eager, strict=True):
        assert accuracy.error(*results, case.query.dtype).ok
    # The weights have fp32's precision whatever the input's.
    torch.testing.assert_close(actual[0], exact[0].float())
    assert actual[0].is_contiguous()


@pytest.mark.parametrize("pooling", POOLINGS)
def test_the_weights_are_those_that_align_mixup_uses(pooling):
    case = make_case(shape=Shape(width=11))
    options = {"target_mask": case.options["target_mask"], "pooling": pooling}
    one_hot = torch.eye(11).expand(2, 11, 11)
    mixed = align_mixup(case.query, case.key, case.source, one_hot, ratio=1, gamma=1, **options)
    torch.testing.assert_close(mixed, alignment_weights(case.query, case.key, **options))


@pytest.mark.filterwarnings("ignore:Anomaly Detection")
@pytest.mark.parametrize("pooling", ["mean", "max"])
def test_padding_gets_no_weight_and_its_nan_reaches_nothing(pooling):
    case = make_case(shape=Shape(batch=3))
    mask = case.options["target_mask"]
    mask[2] = False
    clean = weights_and_gradients(alignment_weights, case, pooling=pooling)
    case.query[~mask] = torch.nan
    with torch.autograd.detect_anomaly():
        assert_same(weights_and_gradients(alignment_weights, case, pooling=pooling), clean)
    assert not clean[0].mT[~mask].any()


@pytest.mark.parametrize("pooling", ["mean", "max"])
def test_autocast_does_not_round_or_overflow_the_weights(pooling):
    case = make_case("fp16", device=DEVICE)
    inputs = case.query * 300, case.key * 300
    with torch.autocast(DEVICE, torch.float16):
        actual = alignment_weights(*inputs, pooling=pooling)
    assert_same(actual, alignment_weights(*inputs, pooling=pooling))


@pytest.mark.parametrize("pooling", POOLINGS)
def test_the_weights_have_a_second_derivative(pooling):
    case = make_case("fp64", shape=Shape(2, 2, 3, 2, 2))
    function = functools.partial(
        alignment_weights, target_mask=case.options["target_mask"], pooling=pooling
    )
    assert torch.autograd.gradgradcheck(function, case.leaves()[:2])


@pytest.mark.parametrize("size", ["batch", "sources", "targets"])
@pytest.mark.parametrize("pooling", ["mean", "max"])
def test_a_size_of_zero_gives_empty_weights(size, pooling):
    shape = Shape(**{size: 0})
    weights, *gradients = weights_and_gradients(
        alignment_weights, make_case(shape=shape), pooling=pooling
    )
    assert weights.shape == shape[:3]
    assert not any(gradient.any() for gradient in gradients)


@pytest.mark.parametrize("pooling", ["mean", "max"])
def test_the_weights_compile_to_one_graph(pooling):
    torch.compiler.reset()
    compiled = torch.compile(alignment_weights, backend="aot_eager", fullgraph=True, dynamic=True)
    case = make_case()
    torch.testing.assert_close(
        weights_and_gradients(compiled, case, pooling=pooling),
        weights_and_gradients(alignment_weights, case, pooling=pooling),
    )


@pytest.mark.parametrize("pooling", POOLINGS)
def test_nothing_the_size_of_every_heads_logits_is_made_or_saved(pooling):
    query, key = make_case(shape=Shape(1, 128, 128, 32, 1)).leaves()[:2]
    saved = []
    hooks = torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t)
    with Operations() as operations, hooks:
        alignment_weights(query, key, pooling=pooling).square().sum().backward()
    assert max(operations.sizes) == 128 * 128
    assert sum(tensor.numel() for tensor in saved) < 4 * 128 * 128
