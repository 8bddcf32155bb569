import copy

import pytest
import torch

from eal_nmt.settings import TrainSettings
from eal_nmt.system import devices
from eal_nmt.system.errors import UserError
from eal_nmt.training import updater as updater_module
from eal_nmt.training.optimizers import Muon, orthogonalize
from eal_nmt.training.updater import learning_rate
from tests.nmt.support import (
    flat_gradient,
    flat_weights,
    label_count,
    random_batch,
    small_objective,
    small_updater,
)

BATCH = random_batch([(5, 3), (2, 7), (9, 8)])
TOKENS = label_count(BATCH)


def test_the_rate_rises_to_its_peak_and_falls_as_the_inverse_square_root():
    settings = TrainSettings(learning_rate=1.0, warmup=100)
    assert [learning_rate(settings, n) for n in (1, 50, 100, 400)] == [0.01, 0.5, 1.0, 0.5]


@pytest.mark.parametrize("clip", [0.0, 0.5])
def test_updates_are_plain_adam_on_the_loss_per_token(clip):
    updater = small_updater(train__clip_norm=clip, eal__ratio=1.0, train__optimizer="adam")
    objective = small_objective(eal__ratio=1.0)
    adam = torch.optim.Adam(objective.parameters(), betas=(0.9, 0.98))
    for number in range(1, 6):
        updater.forget_losses()
        updater.update(number, [BATCH], TOKENS, True)
        adam.zero_grad()
        total, terms, _ = objective(BATCH, True)
        (total / TOKENS).backward()
        torch.nn.utils.clip_grad_norm_(objective.parameters(), clip or torch.inf)
        adam.param_groups[0]["lr"] = 3e-4 * number
        adam.step()
        expected = {name: term.item() / TOKENS for name, term in terms.items()}
        assert updater.mean_losses() == pytest.approx(expected, abs=1e-5)
    torch.testing.assert_close(
        updater.state()["adam.exp_avg.embedding.weight"],
        adam.state[objective.model.embedding.weight]["exp_avg"],
    )


def test_muon_takes_torchs_steps():
    torch.manual_seed(0)
    shapes = [(8, 24), (24, 8), (8, 24), (16, 16)]
    ours = {str(n): torch.nn.Parameter(torch.randn(shape)) for n, shape in enumerate(shapes)}
    theirs, start = copy.deepcopy(ours), copy.deepcopy(ours)
    muon = Muon(ours, 0.5, torch.bfloat16)
    torchs = torch.optim.Muon(theirs.values(), 0.1, 0.5, adjust_lr_fn="match_rms_adamw")
    for _ in range(4):
        for name, weight in theirs.items():
            weight.grad = torch.randn_like(weight)
            ours[name].grad = 64 * weight.grad
        muon.step(torch.tensor(0.1), torch.tensor(64.0), torch.tensor(True))
        torchs.step()
    for name, weight in theirs.items():
        momentum = muon.state()[f"muon.momentum.{name}"]
        torch.testing.assert_close(momentum, torchs.state[weight]["momentum_buffer"])
        assert (ours[name] - weight).norm() < 0.02 * (start[name] - weight).norm()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("size", [0.0, 1e-6, 1e9])
def test_muons_direction_is_nearly_orthogonal_whatever_the_gradients_size(dtype, size):
    torch.manual_seed(0)
    values = torch.linalg.svdvals(orthogonalize(size * torch.randn(2, 48, 16), dtype).float())
    assert ((values > 0.6) & (values < 1.25)).all() if size else not values.any()


def test_muon_takes_the_layers_matrices_and_adam_the_rest():
    adam, muon = small_updater().optimizers
    assert {name for name, p in adam.parameters.items() if p.dim() > 1} == {"embedding.weight"}
    assert len(muon.parameters) == 4 + 2 * 7


def test_the_kept_weights_are_a_running_average_of_the_latest():
    updater = small_updater(train__average=0.5)
    expected = 0
    for number in range(1, 6):
        updater.update(number, [BATCH], TOKENS, False)
        share = 2 / (number + 1)
        expected = (1 - share) * expected + share * updater.parameters["embedding.weight"]
    state = updater.state()
    torch.testing.assert_close(state["model.embedding.weight"], expected)
    assert torch.equal(state["latest.embedding.weight"], updater.parameters["embedding.weight"])
    assert not torch.allclose(state["latest.embedding.weight"], expected)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_gives_the_fp32_gradient_nearly(precision):
    exact, half = small_updater(), small_updater(train__precision=precision)
    for updater in (exact, half):
        updater.update(1, [BATCH], TOKENS, True)
    first = "adam.exp_avg.", "muon.momentum."
    expected, actual = (
        torch.cat([t.flatten() for name, t in updater.state().items() if name.startswith(first)])
        for updater in (exact, half)
    )
    assert 0 < (actual - expected).norm() < 0.1 * expected.norm()


def test_a_non_finite_update_is_skipped_counted_and_leaves_no_trace():
    updater, unharmed = small_updater(), small_updater()
    weight = updater.parameters["embedding.weight"]
    poison = weight.register_hook(lambda grad: grad * torch.nan)
    updater.update(1, [BATCH], TOKENS, False)
    poison.remove()
    assert (updater.skipped, updater.skipped_streak, updater.mean_losses()) == (1, 1, {})
    for each in (updater, unharmed):
        each.update(2, [BATCH], TOKENS, False)
    assert (updater.skipped, updater.skipped_streak) == (1, 0)
    assert torch.equal(flat_weights(updater), flat_weights(unharmed))


def test_a_long_streak_of_skips_is_not_forgotten_before_the_host_looks():
    updater = small_updater()
    updater.skipped_streak.fill_(20)
    updater.update(1, [BATCH], TOKENS, False)
    assert updater.skipped_streak >= 20


def test_the_loss_scale_halves_on_overflow_and_doubles_after_a_calm(monkeypatch):
    monkeypatch.setattr(updater_module, "_UPDATES_TO_DOUBLE_SCALE", 2)
    updater, scales = small_updater(train__precision="fp16"), []
    for number, forced in enumerate([2.0**40, 4.0, None, None], 1):
        if forced:
            updater.loss_scale.fill_(forced)
        updater.update(number, [BATCH], TOKENS, False)
        scales.append(updater.loss_scale.item())
    assert scales == [2.0**39, 4.0, 8.0, 8.0]
    assert flat_gradient(updater.objective).isfinite().all()


@pytest.mark.parametrize(
    ("capability", "precision"),
    [((6, 1), "fp32"), ((7, 0), "fp16"), ((7, 5), "fp16"), ((9, 0), "bf16")],
)
def test_precision_follows_the_gpu(monkeypatch, capability, precision):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert devices.choose_precision("auto", torch.device("cuda")) == precision
    if precision != "bf16":
        with pytest.raises(UserError, match="needs sm_80"):
            devices.choose_precision("bf16", torch.device("cuda"))
