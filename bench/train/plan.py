"""Which races a run holds: who runs, on what, and for how long."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from bench.train import eole_peer, workloads
from bench.train.race import Contender, Rules
from bench.train.workloads import Decoding, Training
from eal_kernels import backends

PARTS = ("train", "op", "decode", "steps")
DEFAULT = "ours, default"
_ATTENTIONS = ("eager", "sdpa")
# An EAL update of `base` holds two passes' activations, and its graphs keep them reserved.
_GPU_BYTES_EACH = 12 * 2**30


@dataclass(frozen=True)
class Request:
    device: torch.device
    precision: str
    parts: Sequence[str]
    presets: list[str]
    changes: dict[str, Any]  # to the presets' settings
    batches: int | None
    rounds: int | None
    limit: float | None


class Race(NamedTuple):
    preset: str
    job: str  # `training`, or what is decoded
    workload: Training | Decoding
    contenders: list[Contender]
    rules: Rules


def races(request: Request) -> Iterator[Race]:
    """Yield the main races first, so that a deadline cuts off the others."""
    gpu = request.device.type == "cuda"
    if "train" in request.parts:
        for preset in request.presets:
            yield _training(request, preset, _trainers(gpu))
    if "op" in request.parts:
        names = backends.NAMES if gpu else ("torch",)
        ops = [
            Contender(f"op, {n}", f"op, {n}", "bench.train.ours:Op", {"backend": n}) for n in names
        ]
        for preset in request.presets:
            yield _training(request, preset, ops)
    for part in "decode", "steps":
        if part in request.parts:
            yield _decoding(request, request.presets[0], even=part == "steps")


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
    return [
        *contenders,
        eole,
        Contender("C++ Marian", "C++ Marian", "bench.train.cpp_marian:Trainer"),
    ]


def _hugging_face(kind: str) -> list[Contender]:
    maker = f"bench.train.hugging_face:{kind}"
    return [
        Contender(f"Hugging Face, {name} attention", "Hugging Face", maker, {"attention": name})
        for name in _ATTENTIONS
    ]


def _rules(request: Request, warm_ups: int, rounds: int) -> Rules:
    if request.device.type == "cuda":
        memory = torch.cuda.get_device_properties(request.device).total_memory
        limit, at_once = 120, max(1, memory // _GPU_BYTES_EACH)
    else:
        limit, at_once = 600, 8
    return Rules(warm_ups, request.rounds or rounds, request.limit or limit, at_once)


def _training(request: Request, preset: str, contenders: list[Contender]) -> Race:
    changes = request.changes | {"train.precision": request.precision}
    if request.device.type == "cuda":
        # A shape runs eagerly, is captured, and only then replays.
        batches, warm_ups, rounds = 8, 3, 5
    else:
        batches, warm_ups, rounds = (4, 2, 9) if preset in ("toy", "tiny") else (1, 2, 5)
    settings = workloads.preset_settings(preset, changes)
    work = workloads.training(settings, request.batches or batches)
    return Race(preset, "training", work, contenders, _rules(request, warm_ups, rounds))


def _decoding(request: Request, preset: str, *, even: bool) -> Race:
    settings = workloads.preset_settings(preset, request.changes)
    if preset != "toy" and (data := os.environ.get("EAL_DATA_DIR")):
        text = "test2016"
        sentences = workloads.multi30k_sentences(settings, Path(data) / "multi30k")
    else:
        count = 12 if preset == "toy" else 400
        text, sentences = "generated text", workloads.generated_sentences(settings, count)
    contenders = [Contender("ours", "ours", "bench.train.ours:Decoder"), *_hugging_face("Decoder")]
    if request.device.type == "cuda":
        options = {"attention": "sdpa", "pieces": 4}
        contenders.append(replace(contenders[-1], name="Hugging Face, quarters", options=options))
    rules = _rules(request, 1, 3 if request.device.type == "cuda" else 7)
    work = workloads.decoding(settings, sentences, request.device, even=even)
    if even:
        work, text = Decoding(settings, work.batches[::2]), f"{text}, one length a batch"
    return Race(preset, f"beam {workloads.BEAM} on {text}", work, contenders, rules)
