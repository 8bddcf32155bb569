"""The C++ Marian toolkit, run as a command from a separate virtual environment.

Marian can neither be handed a batch nor be stepped from outside. So each batch gets a process whose
corpus is that batch over and over, and which is held still except for one update at a time.
"""

import os
import re
import shutil
import signal
import subprocess
import tempfile
import venv
import weakref
from collections import deque
from pathlib import Path
from typing import Any

import torch

from bench.common import ROOT
from bench.train.worker import Unavailable, finite
from bench.train.workloads import FIRST_TEXT_ID, Training, real_labels
from eal_nmt.batch import Batch
from eal_nmt.settings import Settings

_HOME = ROOT / ".venv-marian"
_PYTHON = _HOME / "bin" / "python"
_ANY_VENDOR = _HOME / "any_vendor.so"
_VERSION = "1.12.42"
# Marian reads so many batches as it starts, which keeps its parsing out of the timed updates.
_COPIES = 100


def install() -> None:
    venv.create(_HOME.resolve(), with_pip=True, symlinks=True)
    subprocess.run([_PYTHON, "-m", "pip", "install", f"pymarian=={_VERSION}"], check=True, stdout=2)
    # Marian's MKL keeps its fastest kernels for CPUs that this function says are Intel's.
    source = b"int mkl_serv_intel_cpu_true(void) { return 1; }"
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", str(_ANY_VENDOR)]
    subprocess.run(compiler, input=source, check=True)


def _flags(settings: Settings, sentences: int) -> list[str]:
    model, train = settings.model, settings.train
    # Each letter is a step around a block: n normalises, d drops, a adds the residual.
    blocks = "--transformer-postprocess dan"
    if model.norm == "pre":
        blocks = "--transformer-preprocess n --transformer-postprocess da"
        blocks += " --transformer-postprocess-top n"
    return f"""
        --train-sets source target --vocabs vocabulary vocabulary
        --type transformer --tied-embeddings-all --output-omit-bias {blocks}
        --enc-depth {model.encoder_layers} --dec-depth {model.decoder_layers}
        --dim-emb {model.width} --transformer-heads {model.heads}
        --transformer-dim-ffn {model.ffn_width} --transformer-ffn-activation relu
        --transformer-dropout {model.dropout} --label-smoothing {train.label_smoothing}
        --learn-rate {train.learning_rate} --lr-warmup {train.warmup}
        --lr-decay-inv-sqrt {train.warmup} --optimizer-params 0.9 0.98 1e-8 --clip-norm 0
        --mini-batch {sentences} --maxi-batch {_COPIES} --maxi-batch-sort none --shuffle none
        --max-length 10000 --cpu-threads {torch.get_num_threads()} --sync-sgd
        --disp-freq 1u --seed 1
    """.split()


class _Process:
    def __init__(self, settings: Settings, batch: Batch) -> None:
        folder = Path(tempfile.mkdtemp())
        shutil.copy(_ANY_VENDOR, folder)  # LD_PRELOAD cannot hold a path with a space
        words = map(str, range(2, settings.data.subwords))
        (folder / "vocabulary").write_text("\n".join(["</s>", "<unk>", *words, ""]))
        for name, side in ("source", batch.source), ("target", batch.target):
            lines = (" ".join(map(str, row[row >= FIRST_TEXT_ID].tolist())) + "\n" for row in side)
            (folder / name).write_text("".join(lines) * _COPIES)
        self._process = subprocess.Popen(
            [_PYTHON, "-m", "pymarian", "train", *_flags(settings, len(batch.source))],
            cwd=folder,
            env=os.environ | {"LD_PRELOAD": f"./{_ANY_VENDOR.name}"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        weakref.finalize(self, _end, self._process, folder)
        self.tokens, self.loss, self.weights = real_labels(batch), 0.0, ""
        self.update()  # its start-up ends with the first update

    def update(self) -> None:
        """Let it run until it reports an update."""
        self._process.send_signal(signal.SIGCONT)
        lines: deque[str] = deque(maxlen=40)
        for line in self._process.stdout or ():
            if reported := re.search(r": Cost (\S+) .*?@ ([\d,]+)", line):
                self._process.send_signal(signal.SIGSTOP)
                self.loss, tokens = float(reported[1]), int(reported[2].replace(",", ""))
                if tokens != self.tokens:
                    raise RuntimeError(f"Marian took {tokens} labels for a batch of {self.tokens}")
                return
            if not self.weights and (reserved := re.search(r"Reserving (\d+ M?B)", line)):
                self.weights = reserved[1]  # the first memory that it reserves
            lines.append(line)
        raise RuntimeError(f"Marian ended with status {self._process.wait()}\n{''.join(lines)}")


def _end(process: subprocess.Popen[str], folder: Path) -> None:
    with process:
        process.kill()
    shutil.rmtree(folder)


class Trainer:
    def __init__(self, work: Training, device: torch.device) -> None:
        if device.type != "cpu":
            raise Unavailable("C++ Marian is a baseline on the CPU only")
        if not _ANY_VENDOR.exists():
            raise Unavailable("C++ Marian is missing: python -m bench.train --install-marian")
        self._processes = [_Process(work.settings, batch) for batch in work.batches]

    def run(self) -> None:
        for process in self._processes:
            process.update()

    def facts(self) -> dict[str, Any]:
        tokens = sum(process.tokens for process in self._processes)
        loss = sum(process.loss * process.tokens for process in self._processes) / tokens
        return {
            "weights": self._processes[0].weights,
            "loss": finite(loss),
            "tokens": tokens,
            "precision": "fp32",  # it has no other on a CPU
            "version": _VERSION,
        }
