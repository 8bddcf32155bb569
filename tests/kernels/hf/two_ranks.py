"""One rank of a DDP run. It saves how training changed the weights."""

import os
import sys
from pathlib import Path

from safetensors.torch import save_file

from eal_kernels.hf import EalConfig, EalSeq2SeqTrainer
from tests.kernels.hf.support import change_from_training, make_trainer, small_model

OPTIONS = {"eal": EalConfig(ratio=1.0, gamma=0.5), "eal_warmup": 1}
ARGUMENTS = {"max_steps": 3, "learning_rate": 0.1, "label_smoothing_factor": 0.1}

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
    save_file(changes, folder / os.environ["RANK"])
