import pytest
import torch
from torch.nn import functional

from eal_nmt.system.primitives import add_dropped, attend, linear


def assert_same_with_gradients(ours, theirs, inputs, **tolerance):
    grad = torch.randn_like(theirs)
    actual, expected = ((out, *torch.autograd.grad(out, inputs, grad)) for out in (ours, theirs))
    torch.testing.assert_close(actual, expected, **tolerance)


@pytest.mark.parametrize("length", [1, 5, 19])
@pytest.mark.parametrize("kind", ["masked", "causal", "open"])
def test_attention_is_torchs(length, kind):
    torch.manual_seed(0)
    inputs = [torch.randn(2, 3, length, 8, requires_grad=True) for _ in range(3)]
    real = torch.arange(length) < torch.tensor([length, 1]).view(2, 1, 1, 1)
    mask, causal = real if kind == "masked" else None, kind == "causal"
    theirs = functional.scaled_dot_product_attention(*inputs, mask, is_causal=causal)
    assert_same_with_gradients(
        attend(*inputs, mask, causal), theirs.transpose(1, 2).flatten(2), inputs
    )


@pytest.mark.parametrize("rate", [0.1, 0.3])
def test_dropout_drops_its_share_keeps_the_mean_and_follows_torchs_seed(rate):
    ones = torch.ones(999, 401)
    torch.manual_seed(0)
    first, second = add_dropped(None, ones, rate), add_dropped(ones, ones, rate) - 1
    for dropped in (first, second):
        assert (dropped == 0).float().mean().item() == pytest.approx(rate, abs=0.003)
        assert dropped.mean().item() == pytest.approx(1, abs=0.005)
    assert ((first == 0) & (second == 0)).float().mean().item() == pytest.approx(rate**2, abs=0.002)
    torch.manual_seed(0)
    assert torch.equal(add_dropped(None, ones, rate), first)


@pytest.mark.parametrize("shape", [(5, 24), (3, 7, 24), (1, 1, 24)])
@pytest.mark.parametrize("with_bias", [False, True])
def test_a_projection_and_its_gradients_are_torchs(shape, with_bias):
    torch.manual_seed(0)
    sizes = [shape, (40, 24), (40,)][: 2 + with_bias]
    inputs = [torch.randn(size, requires_grad=True) for size in sizes]
    assert_same_with_gradients(linear(*inputs), functional.linear(*inputs), inputs)
