"""The adapter under torch.compile and in Lightning."""

import os

import lightning
import pytest
import torch

from eal_kernels.hf import EalConfig, EalSeq2SeqTrainer, eal_loss
from tests.kernels.hf.support import (
    change_from_training,
    collate,
    flat,
    gradient,
    make_trainer,
    pairs,
    small_model,
)

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")
STRONG, BATCH = EalConfig(ratio=1.0, gamma=0.5), collate(pairs(8))


@pytest.fixture(autouse=True)
def _no_graph_outlives_a_test():
    yield
    torch.compiler.reset()


def test_eal_loss_runs_inside_a_compiled_step():
    model = small_model("marian")
    step = torch.compile(lambda: 3 * eal_loss(model, BATCH, eal=STRONG), backend="eager")
    assert step() == 3 * eal_loss(model, BATCH, eal=STRONG)


def test_a_model_that_is_compiled_for_the_warm_up_is_still_mixed_after_it(tmp_path):
    def change(**arguments):
        model, options = small_model("marian"), {"eal": STRONG, "eal_warmup": 1}
        arguments |= {"max_steps": 2, "learning_rate": 0.1}
        return change_from_training(
            make_trainer(EalSeq2SeqTrainer, model, tmp_path, options, **arguments)
        )

    expected = change()
    torch._dynamo.utils.counters.clear()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("os.environ", dict(os.environ))  # The arguments leave their mark there.
        torch.testing.assert_close(change(torch_compile_backend="eager"), expected)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"]


@pytest.mark.parametrize("compiled", [False, True])
def test_compiled_code_is_turned_off_only_where_it_would_skip_a_hook(compiled):
    model, compiling = small_model("marian"), []
    expected = eal_loss(model, BATCH, eal=STRONG)
    kernel = torch.compile(lambda x: x + torch.compiler.is_compiling(), backend="eager")
    model.get_encoder().register_forward_hook(lambda *_: compiling.append(kernel(torch.zeros(()))))
    if compiled:
        model.get_decoder().compile(backend="eager")
    assert eal_loss(model, BATCH, eal=STRONG) == expected
    assert compiling == [not compiled] * 2


class Translator(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = small_model("t5")

    def training_step(self, batch):
        return eal_loss(self.model, batch, eal=STRONG)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1.0)


@pytest.mark.parametrize("compiled", [False, True])
def test_lightning_takes_the_step_of_eal_loss(compiled):
    module, twin = Translator(), small_model("t5")
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(accelerator="cpu", max_steps=1, **quiet)
    batches = torch.utils.data.DataLoader(pairs(8), batch_size=8, collate_fn=collate)
    trainer.fit(torch.compile(module, backend="eager") if compiled else module, batches)
    change = flat(twin.parameters()) - flat(module.parameters())
    torch.testing.assert_close(change, gradient(twin, eal_loss(twin, BATCH, eal=STRONG)))
