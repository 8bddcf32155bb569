import pytest
import torch
from torch.nn import functional

from eal_nmt import losses
from eal_nmt.data.subwords import PAD
from tests.trainer.support import random_batch, rows, small_objective, train_arguments


def by_definition(first, second, weight, labels, smoothing):
    logs = [functional.linear(states, weight).log_softmax(2) for states in (first, second)]
    entropies = [
        functional.cross_entropy(
            log.mT, labels, ignore_index=PAD, reduction="sum", label_smoothing=smoothing
        )
        for log in logs
    ]
    kls = [
        functional.kl_div(q, p, reduction="none", log_target=True) for p, q in (logs, logs[::-1])
    ]
    return torch.stack([*entropies, (sum(kls) / 2)[labels != PAD].sum()])


def values_and_gradients(function, half=None, scale=1.0):
    torch.manual_seed(0)
    weight, labels = torch.randn(300, 32) / 3, torch.randint(1, 300, (6, 11))
    # As in a trained model: the label is likely, and the two passes nearly agree.
    first = 2 * weight[labels] + torch.randn(6, 11, 32) / 2
    labels[2:, 7:] = PAD
    inputs = [t.requires_grad_() for t in (first, first + torch.randn_like(first) / 5, weight)]
    with torch.autocast("cpu", half, enabled=half is not None):
        found = function(*inputs, labels, 0.1)
    return found, *torch.autograd.grad(found @ torch.tensor([1.0, 0.7, 5.0]) * scale, inputs)


@pytest.mark.parametrize("on_cpu", [True, False])
def test_both_forms_of_the_kl_term_follow_its_definition(monkeypatch, on_cpu):
    monkeypatch.setattr(losses, "eager_on_cpu", lambda _: on_cpu)
    found, expected = map(values_and_gradients, (losses.paired_losses, by_definition))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_in_bf16_the_cpu_form_errs_at_most_twice_as_much_as_the_plain_one(monkeypatch):
    exact, ours = (
        values_and_gradients(by_definition),
        values_and_gradients(losses.paired_losses, torch.bfloat16),
    )
    monkeypatch.setattr(losses, "eager_on_cpu", lambda _: False)
    plain = values_and_gradients(losses.paired_losses, torch.bfloat16)
    torch.testing.assert_close(ours[0], exact[0], rtol=0.02, atol=0)
    for found, rival, right in zip(ours[1:], plain[1:], exact[1:], strict=True):
        assert (found - right).norm() <= 2 * (rival - right).norm()


def test_a_loss_scale_beyond_fp16_scales_the_cpu_forms_gradient_exactly():
    plain, scaled = (
        values_and_gradients(losses.paired_losses, torch.float16, scale)[1:] for scale in (1, 2**17)
    )
    assert all(torch.equal(low * 2**17, high) for low, high in zip(plain, scaled, strict=True))


def test_the_kl_term_is_weighted_and_leaves_the_two_losses_as_they_were():
    def terms(**values):
        objective = small_objective(eal__ratio=1.0, **values)
        return objective(random_batch([(5, 3), (2, 7)]), True).tolist()

    without, once, thrice = terms(eal__kl=0), terms(eal__kl=1.0), terms(eal__kl=3.0)
    assert once[:2] == pytest.approx(without[:2])
    assert without[2] == 0 < once[2] == pytest.approx(thrice[2] / 3)
    assert terms(eal__kl=1.0, eal__gamma=0.0)[2] == 0


@pytest.mark.parametrize(("kl", "terms"), [(0, ["eal_loss"]), (1, ["eal_loss", "kl_loss"])])
def test_the_log_has_eals_terms_once_it_has_started(eal, data, tmp_path, kl, terms):
    eal(*train_arguments(data, tmp_path, "--max-updates", 27, "--eal-warmup", 25, eal__kl=kl))
    found = [[key for key in ("eal_loss", "kl_loss") if key in row] for row in rows(tmp_path)]
    assert found == [[], terms]
