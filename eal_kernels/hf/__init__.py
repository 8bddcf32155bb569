"""EAL for Hugging Face's encoder-decoders and language models: a loss, and trainers with it."""

import importlib.util

if importlib.util.find_spec("transformers") is None:
    raise ModuleNotFoundError(
        "eal_kernels.hf needs transformers. Install eal-kernels[hf], or: "
        "pip install accelerate 'transformers>=5'",
        name="transformers",
    )

if int((_version := importlib.import_module("transformers").__version__).split(".")[0]) < 5:
    raise ImportError(
        f"eal_kernels.hf needs transformers 5 or newer, not {_version}. Run: "
        "pip install --upgrade transformers",
        name="transformers",
    )

from eal_kernels.hf.config import EalConfig
from eal_kernels.hf.loss import eal_loss
from eal_kernels.hf.trainer import EalSeq2SeqTrainer, EalTrainer

__all__ = ["EalConfig", "EalSeq2SeqTrainer", "EalTrainer", "eal_loss"]
