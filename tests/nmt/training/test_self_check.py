import pytest
import torch

import eal_kernels
from eal_nmt.system.errors import UserError
from eal_nmt.training import self_check
from eal_nmt.training.ranks import Ranks
from tests.nmt.support import flat_weights, random_batch, small_updater, train_arguments
from tests.nmt.training.fake_gpu import FakeGpu, Tape

BATCH = random_batch([(5, 3), (2, 7), (9, 8)])
GPU = torch.cuda.is_available()
RANKS = Ranks(torch.device("cuda:0" if GPU else "cpu"))


def with_wrong_gradient(op):
    def wrong(first, *others, **options):
        return op(1.2 * first - 0.2 * first.detach(), *others, **options)

    return wrong


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_sound_kernels_pass_and_the_check_changes_no_update(precision):
    values = {"train__precision": precision, "model__dropout": 0.1}
    checked, unchecked = small_updater(RANKS, **values), small_updater(RANKS, **values)
    for number in (1, 2):
        self_check.check(checked, BATCH, number > 1)
        for updater in (checked, unchecked):
            updater.update(number, [BATCH], 21, number > 1)
    assert checked.mean_losses() == pytest.approx(unchecked.mean_losses(), abs=1e-3 * GPU)
    assert GPU or torch.equal(flat_weights(checked), flat_weights(unchecked))


@pytest.mark.parametrize("name", ["linear_cross_entropy", "two_pass_loss", "align_mixup"])
def test_a_wrong_gradient_is_named_with_the_setting_that_avoids_it(monkeypatch, name):
    monkeypatch.setattr(eal_kernels, name, with_wrong_gradient(getattr(eal_kernels, name)))
    with pytest.raises(UserError, match=rf"{name} differs .* off by 20%.*eal\.backend=torch"):
        self_check.check(small_updater(RANKS), BATCH, name != "linear_cross_entropy")


def test_a_replay_that_ignores_its_batch_is_caught(monkeypatch):
    FakeGpu(monkeypatch)
    updater = small_updater(eal__ratio=1.0)
    self_check.check(updater, BATCH, True)
    replay = Tape.replay

    def on_stale_words(tape):
        [(_, inputs)] = updater.graphs._graphs.values()
        inputs.target.copy_(BATCH.target.flip(1))
        replay(tape)

    monkeypatch.setattr(Tape, "replay", on_stale_words)
    with pytest.raises(UserError, match=r"a CUDA graph differs .*train\.cuda_graphs=false"):
        self_check.check(updater, BATCH, True)


@pytest.mark.skipif(not GPU, reason="needs a GPU")
@pytest.mark.parametrize("name", ["linear_cross_entropy", "align_mixup"])
def test_a_run_on_a_gpu_stops_at_a_mismatch(refused, data, tmp_path, monkeypatch, name):
    monkeypatch.setattr(eal_kernels, name, with_wrong_gradient(getattr(eal_kernels, name)))
    extra = "--device", "cuda", "--max-updates", 4, "--eal-warmup", 2
    assert f"{name} differs" in refused(*train_arguments(data, tmp_path, *extra))
