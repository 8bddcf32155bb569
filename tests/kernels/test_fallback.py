"""What only the torch backend promises."""

import functools

import pytest
import torch

from eal_kernels import align_mixup, logits
from tests.kernels.cases import POOLINGS, Backend, Shape, make_case, sampled_rows
from tests.kernels.watch import Operations

ON_CPU = Backend("torch", torch.device("cpu"))


@pytest.mark.parametrize("pooling", POOLINGS)
@pytest.mark.parametrize("selection", [[[1, 1, 1], [1, 1, 0]], [[1, 0, 0], [0, 1, 0]]])
def test_float64_gradients_match_finite_differences(pooling, selection):
    case = make_case("fp64", shape=Shape(2, 3, 4, 2, 2, 3), ratio=1.0, pooling=pooling)
    case = case.but(source_mask=torch.tensor(selection))
    assert torch.autograd.gradcheck(functools.partial(align_mixup, **case.options), case.leaves())
    ON_CPU.check(case)


@pytest.mark.parametrize("pooling", ["mean", "max"])
def test_a_cpu_computes_only_the_sampled_rows(pooling, monkeypatch):
    case = make_case(shape=Shape(sources=40), ratio=0.2, pooling=pooling)
    shapes = set()
    softmax = logits.masked_softmax
    monkeypatch.setattr(logits, "masked_softmax", lambda s, k: shapes.add(s.shape) or softmax(s, k))
    ON_CPU.check(case)
    assert shapes == {(sampled_rows(case).sum().item(), 11)}


@pytest.mark.parametrize("pooling", POOLINGS)
@pytest.mark.parametrize("masks", [{}, {"source_mask": None, "target_mask": None, "ratio": 1.0}])
def test_other_devices_are_never_asked_for_a_value(pooling, masks):
    # A meta tensor has no values, so whatever would make the host wait for a GPU raises here.
    case = make_case("bf16+fp32", device="meta", pooling=pooling, **masks)
    leaves = case.leaves()
    mixed = align_mixup(*leaves, **case.options)
    gradients = torch.autograd.grad(mixed, leaves, case.grad)
    assert [(g.shape, g.dtype) for g in gradients] == [(t.shape, t.dtype) for t in leaves]


def test_detached_queries_and_keys_cost_no_product():
    def products(needs):
        with Operations() as operations:
            ON_CPU.run(make_case(ratio=1.0), needs)
        return operations.names.count("aten.bmm.default")

    assert products([False, False, True, True]) == 3
    assert products([True] * 4) == 6
