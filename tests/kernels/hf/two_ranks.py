"""One rank of runs by DDP and by FSDP2. It saves how training changed the weights."""

import os
import sys
from pathlib import Path

from safetensors.torch import save_file
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from eal_kernels.hf import EalConfig, EalSeq2SeqTrainer, eal_loss
from tests.kernels.hf.language_models import examples, language_model, pad
from tests.kernels.hf.support import (
    change_from_training,
    collate,
    flat,
    make_trainer,
    pairs,
    small_model,
)

OPTIONS = {"eal": EalConfig(ratio=1.0, gamma=0.5), "eal_warmup": 1}
ARGUMENTS = {"max_steps": 3, "learning_rate": 0.1, "label_smoothing_factor": 0.1}


def sharded(model, layers):
    for module in (*layers, model):
        fully_shard(module, mesh=init_device_mesh("cpu", (2,)), reshard_after_forward=True)
    return model


def sharded_gradient():
    model = small_model("t5")
    sharded(model, model.decoder.block)
    half = int((collate(pairs(8))["labels"] != -100).sum()) / 2  # FSDP averages the two ranks
    batch = collate(pairs(8)[int(os.environ["RANK"]) :: 2])
    eal_loss(model, batch, eal=OPTIONS["eal"], num_items_in_batch=half).backward()
    return flat(weight.grad.full_tensor() for weight in model.parameters())


def sharded_change(folder, split):
    model = small_model("m2m_100")
    before = flat(model.parameters())
    sharded(model, model.get_decoder().layers)
    trainer = make_trainer(EalSeq2SeqTrainer, model, folder, OPTIONS, **ARGUMENTS | split)
    # accelerate shards only on GPUs, and would otherwise wrap this model in DDP.
    trainer.accelerator.prepare_model = lambda model, **_: model
    trainer.train()
    return before - flat(weight.full_tensor() for weight in model.parameters())


def language_model_change(folder, **split):
    model = language_model("llama")
    trainer = make_trainer(EalSeq2SeqTrainer, model, folder, OPTIONS, **ARGUMENTS | split)
    trainer.train_dataset, trainer.data_collator = examples(8), pad
    return change_from_training(trainer)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    split = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}
    split["ddp_backend"] = "gloo"
    runs = {
        "plain": ({}, {}),
        "checkpointed": ({}, {"gradient_checkpointing": True}),
        "layerdrop": ({"decoder_layerdrop": 0.4, "encoder_layerdrop": 0.4}, {"max_steps": 8}),
    }
    changes = {}
    for name, (config, arguments) in runs.items():
        model = small_model("m2m_100", **config)
        trainer = make_trainer(
            EalSeq2SeqTrainer, model, folder, OPTIONS, **ARGUMENTS | split | arguments
        )
        changes[name] = change_from_training(trainer)
        assert type(trainer.model_wrapped).__name__ == "DistributedDataParallel"
    changes["language model"] = language_model_change(folder, **split)
    changes["sharded"] = sharded_gradient()
    changes["sharded, in the trainer"] = sharded_change(folder, split)
    save_file(changes, folder / os.environ["RANK"])
