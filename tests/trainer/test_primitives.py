import pytest
import torch
from torch.nn import functional

from eal_nmt.data.subwords import PAD
from eal_nmt.losses import summed_cross_entropy
from eal_nmt.primitives import add_dropped, attend


def assert_same_with_gradients(ours, theirs, inputs, **tolerance):
    grad = torch.randn_like(theirs)
    found, expected = ((out, *torch.autograd.grad(out, inputs, grad)) for out in (ours, theirs))
    torch.testing.assert_close(found, expected, **tolerance)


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


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("spread", [1.0, 30.0])
def test_the_loss_is_torchs(smoothing, spread):
    torch.manual_seed(0)
    states = (torch.randn(9, 11, 8) * spread).requires_grad_()
    weight = torch.randn(7000, 8, requires_grad=True)
    labels = torch.randint(1, 7000, (9, 11)).index_fill_(1, torch.tensor([9, 10]), PAD)
    theirs = functional.cross_entropy(
        (states.double() @ weight.double().T).mT,
        labels,
        ignore_index=PAD,
        reduction="sum",
        label_smoothing=smoothing,
    )
    ours = summed_cross_entropy(states, weight, labels, smoothing)
    assert_same_with_gradients(
        ours, theirs.float(), [states, weight], rtol=1e-4, atol=1e-4 * spread
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_in_half_precision_the_loss_errs_at_most_twice_as_much_as_torchs(dtype):
    torch.manual_seed(0)
    weight, labels = torch.randn(3000, 32) * 0.3, torch.randint(1, 3000, (20, 30))
    # Sure of half of the labels, where the gradient is a small difference.
    states = torch.randn(20, 30, 32) + weight[labels] * torch.tensor([0.0, 4.0]).repeat(15)[:, None]
    inputs = states.requires_grad_(), weight.requires_grad_()

    def torchs(states, weight, labels, smoothing):
        logits = (states @ weight.T).flatten(0, 1).float()
        return functional.cross_entropy(
            logits, labels.flatten(), reduction="sum", label_smoothing=smoothing
        )

    def results(function, half):
        with torch.autocast("cpu", dtype, enabled=half):
            loss = function(*inputs, labels, 0.1)
        return loss, *torch.autograd.grad(loss, inputs)

    found = results(summed_cross_entropy, True), results(torchs, True), results(torchs, False)
    for ours, theirs, exact in zip(*found, strict=True):
        assert (ours - exact).norm() <= 2 * (theirs - exact).norm() + 1e-4 * exact.norm()


@pytest.mark.parametrize("chance", [0.1, 0.3])
def test_dropout_drops_its_share_keeps_the_mean_and_follows_torchs_seed(chance):
    ones = torch.ones(999, 401)
    torch.manual_seed(0)
    first, second = add_dropped(None, ones, chance), add_dropped(ones, ones, chance) - 1
    for dropped in (first, second):
        assert (dropped == 0).float().mean().item() == pytest.approx(chance, abs=0.003)
        assert dropped.mean().item() == pytest.approx(1, abs=0.005)
    assert ((first == 0) & (second == 0)).float().mean().item() == pytest.approx(
        chance**2, abs=0.002
    )
    torch.manual_seed(0)
    assert torch.equal(add_dropped(None, ones, chance), first)
