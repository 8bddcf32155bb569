"""Which races a run holds: who runs, on what, and for how long."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from bench.train import eole_peer, workloads
from bench.train.race import Contender, Rules
from bench.train.workloads import Decoding, Training
from eal_kernels import backends

PARTS = ("train", "op", "decode")
DEFAULT = "ours, default"
# An EAL update of `base` holds two passes' activations, and its graphs keep them reserved.
_GPU_BYTES_EACH = 12 * 2**30

# The preset, the job (`training`, or what is decoded), and what `Track.race` takes.
Race = tuple[str, str, list[Contender], Training | Decoding, Rules]


def races(
    device: torch.device, parts: Sequence[str], presets: list[str], changes: dict[str, Any]
) -> Iterator[Race]:
    """Yield the main races first, so that a deadline cuts off the others."""
    gpu = device.type == "cuda"
    names = backends.NAMES if gpu else ("torch",)
    ops = [Contender(f"op, {n}", f"op, {n}", "bench.train.ours:Op", {"backend": n}) for n in names]
    for part, contenders in ("train", _trainers(gpu)), ("op", ops):
        for preset in presets if part in parts else ():
            batches, warm_ups, rounds = _training_sizes(preset, gpu)
            work = workloads.training(workloads.preset_settings(preset, changes), batches)
            yield preset, "training", contenders, work, _rules(device, warm_ups, rounds)
    if "decode" in parts:
        yield _decoding(device, presets[0], changes)


def _training_sizes(preset: str, gpu: bool) -> tuple[int, int, int]:
    """Return the batches in a round, the warm-ups and the rounds."""
    if gpu:
        return 8, 3, 5  # a shape runs eagerly, is captured, and only then replays
    return {"toy": (2, 2, 2), "tiny": (4, 2, 9)}.get(preset, (1, 2, 5))


def _trainers(gpu: bool) -> list[Contender]:
    def ours(name: str, **options: bool) -> Contender:
        return Contender(name, name, "bench.train.ours:Trainer", options)

    contenders = [
        ours("ours", eal=False),
        ours("ours, EAL", eal=True),
        ours(DEFAULT, eal=True, default_optimizer=True),
        *_hugging_face("Trainer"),
    ]
    if gpu:
        eager = ours(f"{DEFAULT}, no graphs", eal=True, default_optimizer=True, graphs=False)
        return [*contenders, eager]
    eole = Contender("eole", "eole", "bench.train.eole_peer:Trainer", {}, eole_peer.interpreter())
    marian = Contender("C++ Marian", "C++ Marian", "bench.train.cpp_marian:Trainer")
    return [*contenders, eole, marian]


def _hugging_face(kind: str) -> list[Contender]:
    maker = f"bench.train.hugging_face:{kind}"
    return [
        Contender(f"Hugging Face, {name} attention", "Hugging Face", maker, {"attention": name})
        for name in ("eager", "sdpa")
    ]


def _rules(device: torch.device, warm_ups: int, rounds: int) -> Rules:
    if device.type != "cuda":
        return Rules(warm_ups, rounds, limit=600, at_once=8)
    memory = torch.cuda.get_device_properties(device).total_memory
    return Rules(warm_ups, rounds, limit=120, at_once=max(1, memory // _GPU_BYTES_EACH))


def _decoding(device: torch.device, preset: str, changes: dict[str, Any]) -> Race:
    settings, gpu = workloads.preset_settings(preset, changes), device.type == "cuda"
    if preset != "toy" and (data := os.environ.get("EAL_DATA_DIR")):
        text, sentences = "test2016", workloads.multi30k_sentences(settings, Path(data, "multi30k"))
    else:
        count = 12 if preset == "toy" else 400
        text, sentences = "generated text", workloads.generated_sentences(settings, count)
    contenders = [Contender("ours", "ours", "bench.train.ours:Decoder"), *_hugging_face("Decoder")]
    if gpu:
        options = {"attention": "sdpa", "pieces": 4}
        contenders.append(replace(contenders[-1], name="Hugging Face, quarters", options=options))
    work = workloads.decoding(settings, sentences, device)
    rules = _rules(device, 1, 3 if gpu or preset == "toy" else 7)
    return preset, f"beam {workloads.BEAM} on {text}", contenders, work, rules
