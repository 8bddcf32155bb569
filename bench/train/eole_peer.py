"""eole's own model, loss and training step. It runs in a separate virtual environment."""

import importlib.metadata
import importlib.util
import subprocess
import sys
import sysconfig
import venv
import warnings
from pathlib import Path
from typing import Any

import torch

from bench.common import ROOT
from bench.train.worker import Unavailable, count_parameters, finite
from bench.train.workloads import FIRST_TEXT_ID, Training, real_labels, trimmed
from eal_nmt.batch import PAD
from eal_nmt.settings import Settings
from eal_nmt.training.updater import learning_rate

_HOME = ROOT / ".venv-eole"
_PYTHON = _HOME / "bin" / "python"


def interpreter() -> str:
    """Return the Python in which to look for eole."""
    return str(_PYTHON) if _PYTHON.exists() else sys.executable


def install() -> None:
    """Make eole's environment. It sees this one's packages behind its own, and so shares torch."""
    venv.create(_HOME, with_pip=True, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(_HOME)}))
    (packages / "shared.pth").write_text(f"{Path(torch.__file__).parents[1]}\n")
    # eole imports aiohttp without requiring it.
    wanted = ["eole==0.6.4", "aiohttp", f"torch=={importlib.metadata.version('torch')}"]
    subprocess.run([_PYTHON, "-m", "pip", "install", *wanted], check=True, stdout=2)


def _config(settings: Settings) -> dict[str, Any]:
    model, train = settings.model, settings.train
    return {
        "data": {},
        "src_vocab": "unused",
        "share_vocab": True,
        "model": {
            "architecture": "transformer",
            "hidden_size": model.width,
            "heads": model.heads,
            "transformer_ff": model.ffn_width,
            "encoder": {"layers": model.encoder_layers},
            "decoder": {"layers": model.decoder_layers},
            "embeddings": {
                "word_vec_size": model.width,
                "position_encoding_type": "SinusoidalConcat",
            },
            "share_embeddings": True,
            "share_decoder_embeddings": True,
            "generator_bias": False,
            "add_qkvbias": True,
            "add_final_linear_bias": True,
            "add_ffnbias": True,
        },
        "training": {
            "compute_dtype": train.precision,
            "use_amp": train.precision != "fp32",
            "self_attn_backend": "pytorch",
            "dropout": [model.dropout],
            "attention_dropout": [0.0],
            "label_smoothing": train.label_smoothing,
            "param_init_method": "xavier_uniform",
            "log_attention_entropy": False,
        },
    }


class Trainer:
    def __init__(self, work: Training, device: torch.device) -> None:
        settings = work.settings
        if device.type != "cpu" or settings.train.precision == "fp16":
            raise Unavailable("eole is a baseline on the CPU only, in bf16 or fp32")
        if importlib.util.find_spec("eole") is None:
            raise Unavailable("eole is missing: python -m bench.train --install-eole")
        # On import it warns of missing GPU kernels, and later of a deprecated autocast.
        warnings.filterwarnings("ignore", module="eole")
        from eole.config.run import TrainConfig
        from eole.inputters.inputter import dict_to_vocabs
        from eole.models.model import get_model_class
        from eole.trainer import build_trainer
        from eole.utils import Statistics
        from eole.utils.optimizers import Optimizer

        specials = {"pad_token": "<blank>", "unk_token": "<unk>", "bos_token": "<s>"}
        specials["eos_token"] = "</s>"
        pieces = [*specials.values(), *map(str, range(FIRST_TEXT_ID, settings.data.subwords))]
        vocabs = dict_to_vocabs({"src": pieces, "tgt": pieces, "specials": specials})
        config = TrainConfig(**_config(settings))
        self.model = get_model_class(config.model).for_training(
            config.model, vocabs, config.training, device_id=-1
        )
        # eole also drops inside its feed-forward blocks, which the others do not pay for.
        for module in self.model.modules():
            if hasattr(module, "dropout_1"):
                module.dropout_1 = torch.nn.Identity()
        # Left to itself it would take unfused Adam, and scale the loss even in bf16.
        adam = torch.optim.Adam(self.model.parameters(), betas=(0.9, 0.98), eps=1e-8, fused=True)
        optimizer = Optimizer(
            adam,
            learning_rate=1.0,
            learning_rate_decay_fn=lambda update: learning_rate(settings.train, update),
            use_amp=config.training.use_amp,
        )
        self._trainer = build_trainer(config, -1, self.model, vocabs, optimizer)
        self._new_statistics, self._statistics = Statistics, Statistics()
        self._batches = []
        for batch in work.batches:
            source, target, _ = trimmed(batch)
            fields = {"src": source, "srclen": (source != PAD).sum(dim=1), "tgt": target}
            unused = {"images": None, "prefix_len": None, "cid": (), "cid_line_number": ()}
            self._batches.append((fields | unused, real_labels(batch)))

    def run(self) -> None:
        self._statistics = self._new_statistics()
        for batch, tokens in self._batches:
            self._trainer._train_step([batch], tokens, self._statistics, self._new_statistics())

    def facts(self) -> dict[str, Any]:
        return {
            "parameters": count_parameters(self.model),
            "loss": finite(self._statistics.loss / self._statistics.n_tokens),
            "tokens": self._statistics.n_tokens,
            "version": importlib.metadata.version("eole"),
            "torch": str(torch.__version__),
        }
