"""Shapes at the edges of these kernels' tiles: 8 or 16 rows, 32 targets, 128 to 512 columns."""

import itertools
import random

import pytest
import torch

from tests.kernels.cases import POOLINGS, Shape, assert_same, sample

DTYPES = ("fp32", "fp16", "bf16", "fp16+fp32", "bf16+fp32")
EDGES = {
    "heads-across-tiles": Shape(2, 5, 7, 3, 96, 264),
    "heads-of-a-slab-and-a-bit": Shape(2, 5, 7, 5, 40, 520),
    "one-pack": Shape(3, 33, 33, 9, 8, 8),
    "broken-last-pack": Shape(1, 17, 65, 2, 129, 257),
    "whole-tiles": Shape(1, 32, 64, 4, 64, 256),
}
DEFAULT = [
    (edge, DTYPES[(i + 2 * j) % 5], pooling)
    for i, edge in enumerate(EDGES)
    for j, pooling in enumerate(POOLINGS)
]


@pytest.mark.parametrize(
    ("edge", "dtypes", "pooling"), sample(itertools.product(EDGES, DTYPES, POOLINGS), DEFAULT)
)
def test_shapes_at_the_edge_of_a_tile_are_right(backend, edge, dtypes, pooling):
    backend.check(backend.case(dtypes, shape=EDGES[edge], ratio=1.0, pooling=pooling))


@pytest.mark.parametrize("seed", sample([(seed,) for seed in range(60)], [(0,), (1,), (2,), (3,)]))
def test_random_shapes_and_masks_are_right(backend, seed):
    rng = random.Random(seed)
    sizes = [rng.randint(1, most) for most in (3, 70, 70, 6)]
    widths = [rng.randint(1, most) * rng.choice([1, 8]) for most in (12, 40)]
    case = backend.case(
        rng.choice(DTYPES), shape=Shape(*sizes, *widths), seed=seed, pooling=rng.choice(POOLINGS)
    )
    generator = torch.Generator().manual_seed(seed)
    for name in ("source_mask", "target_mask"):
        mask = case.options[name]
        mask &= (torch.rand(mask.shape, generator=generator) < 0.8).to(mask.device)
    backend.check(case)


def test_the_targets_gradient_is_summed_in_fp32_whatever_the_queries_dtype(backend):
    case = backend.case("fp16+fp32", shape=Shape(targets=1), ratio=1.0, gamma=1.0, source_mask=None)
    grad = torch.full_like(case.grad, 2.0**17 + 1)  # fp16 has neither the range nor the digits
    actual = backend.run(case.but(grad=grad))["grad_target"]
    assert_same(actual, grad.sum(1, keepdim=True))


def test_an_infinite_gradient_leaves_zeros_in_the_padding(backend):
    case = backend.case("fp16+fp32", ratio=1.0)
    actual = backend.run(case.but(grad=torch.full_like(case.grad, torch.inf)))
    padding = ~case.options["target_mask"]
    for name in ("grad_query", "grad_target"):
        assert not actual[name][~padding].isfinite().any()
        assert_same(actual[name][padding], torch.zeros_like(actual[name][padding]))


@pytest.mark.parametrize("dtypes", ["fp16", "bf16"])
def test_every_16_bit_value_is_copied_exactly_and_rounded_as_torch_rounds(backend, dtypes):
    case = backend.case(dtypes, shape=Shape(1, 16, 1, 1, 8, 4096), gamma=0.25)
    every = torch.arange(-(2**15), 2**15, dtype=torch.int16, device=backend.device)
    values = every.view(case.grad.dtype).view_as(case.grad)
    copied = backend.forward(case.but(source=values, ratio=0.0))
    assert_same(copied.view(torch.int16).flatten(), every)
    scaled = backend.run(case.but(grad=values, ratio=1.0), [False, False, True, False])
    expected = (values.float() * 0.75).to(values.dtype)
    torch.testing.assert_close(scaled["grad_source"], expected, rtol=0, atol=0, equal_nan=True)
