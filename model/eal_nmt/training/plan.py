"""`--preset auto`: the subwords and settings that follow from the corpus and the device.

A setting that the user gives is taken as it is, and the later steps follow from it.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from eal_nmt.data import cache
from eal_nmt.data.encoding import sampling_shares
from eal_nmt.data.formats.corpus import Bitext
from eal_nmt.data.formats.text import Text
from eal_nmt.data.subwords import Subwords, adopt
from eal_nmt.settings import AUTO, SCHEDULES, DataSettings, TrainSettings, section
from eal_nmt.system.devices import choose_precision
from eal_nmt.training.request import Request


class Limits(NamedTuple):
    """The most that a device is given."""

    merges: int  # subwords besides the single characters
    width: int
    batch_tokens: int
    update_tokens: int
    run_tokens: float  # with second passes counted again


# A core's tokens take it about 80 minutes in fp32.
CPU = Limits(merges=8192, width=128, batch_tokens=2048, update_tokens=2048, run_tokens=12e6)
GPU = Limits(merges=32_000, width=512, batch_tokens=8192, update_tokens=32_768, run_tokens=math.inf)
_CORES_THAT_HELP = 4
_SMALL_GPU_BYTES = 12 * 2**30
_FEWEST_UPDATES = 1000
_UPDATES_THAT_TEACH_LINKS = 250


def choose(
    request: Request, train: list[Bitext], device: torch.device, ranks: int = 1
) -> dict[str, Any]:
    """Return the values that go underneath those of the request."""
    if not request.asked.is_auto:
        return {}
    asked, limits, planned = request.asked.expanded, limits_of(device), {}
    data = DataSettings(**section(asked, "data"))
    if "data.subwords" not in asked and request.subwords is None:
        texts, weights = _weighted_sides(train, data)
        characters = cache.characters(texts, weights, data.character_coverage)
        size = vocabulary(sum(text.size for text in texts), characters, limits)
        planned["data.subwords"], data = size, replace(data, subwords=size)
    subwords, tokens = new_subwords(request, data, train), 0
    for bitext in train:
        source, target = (cache.encoded(text, subwords) for text in (bitext.source, bitext.target))
        # A batch is as full as its longer side.
        lengths = np.maximum(np.diff(source.offsets), np.diff(target.offsets))
        tokens += int((lengths[lengths <= data.max_tokens] + 1).sum())
    return planned | schedule(max(1, tokens), len(request.languages()), limits, ranks, asked)


def new_subwords(request: Request, settings: DataSettings, train: list[Bitext]) -> Subwords:
    if request.subwords is not None:
        return Subwords(adopt(request.subwords, request.languages()))
    return cache.learned_subwords(*_weighted_sides(train, settings), settings, request.languages())


def _weighted_sides(train: list[Bitext], settings: DataSettings) -> tuple[list[Text], list[float]]:
    """Return all sources and targets, and how often training draws a line of each."""
    sizes = [bitext.source.lines for bitext in train]
    shares = sampling_shares(sizes, [bitext.files.weight for bitext in train], settings.temperature)
    weights = [share / size for share, size in zip(shares, sizes, strict=True) for _ in range(2)]
    return [text for bitext in train for text in (bitext.source, bitext.target)], weights


def limits_of(device: torch.device) -> Limits:
    if device.type != "cuda":
        cores = min(torch.get_num_threads(), _CORES_THAT_HELP)
        speed = cores * (2 if choose_precision(AUTO, device) == "bf16" else 1)
        return CPU._replace(run_tokens=speed * CPU.run_tokens)
    small = torch.cuda.get_device_properties(device).total_memory < _SMALL_GPU_BYTES
    return GPU._replace(batch_tokens=GPU.batch_tokens // 2) if small else GPU


def vocabulary(text_bytes: int, characters: int, limits: Limits) -> int:
    merges = min(max(512, 2 * math.isqrt(text_bytes)), limits.merges)
    return (characters + merges) // 256 * 256 + 256  # with the bytes


def schedule(
    tokens: int, languages: int, limits: Limits, ranks: int, asked: Mapping[str, Any]
) -> dict[str, Any]:
    """Plan for a corpus of so many `tokens` and target `languages`."""
    planned: dict[str, Any] = {}

    def settle(key: str, value: Any) -> Any:
        return asked[key] if key in asked else planned.setdefault(key, value)

    width = 128 if tokens < 2e6 else 256 if tokens < 8e6 else 512
    width = settle("model.width", min(width, limits.width))
    settle("model.ffn_width", 4 * width)
    settle("model.heads", max(4, width // 64) if width % 64 == 0 else 4)
    layers = 6 if tokens >= 50e6 and width >= 512 else 4
    settle("model.encoder_layers", layers)
    settle("model.decoder_layers", layers)
    rate, _ = SCHEDULES[asked.get("train.optimizer", TrainSettings.optimizer)]
    settle("train.learning_rate", round(rate * min(1.0, 128 / width) ** 0.5, 5))

    wanted = min(max(512, 2 ** round(math.log2(3 * tokens**0.5))), limits.update_tokens)
    batch_tokens = settle("train.batch_tokens", min(wanted, limits.batch_tokens))
    batches = asked.get("train.update_batches") or ranks * settle(
        "train.accumulate", max(1, wanted // max(batch_tokens, limits.batch_tokens) // ranks)
    )
    epoch = tokens / (batch_tokens * batches)  # in updates

    def plain_updates(updates: int) -> int:
        if languages > 1:  # zero-shot translation needs most of the run
            return round(min(3 * epoch, updates / 4))
        teaching = min(max(_UPDATES_THAT_TEACH_LINKS, updates / 10), updates * 3 / 4)
        return round(min(3 * epoch, updates - teaching))

    updates = max(_FEWEST_UPDATES, round(140 * tokens**-0.2 * epoch / 100) * 100)
    most_passes = limits.run_tokens / (batch_tokens * batches)
    while updates > _FEWEST_UPDATES and 2 * updates - plain_updates(updates) > most_passes:
        updates -= 100
    updates = settle("train.max_updates", updates)
    settle("eal.warmup", plain_updates(updates))
    epochs = updates / epoch
    settle(
        "model.dropout", 0.0 if epochs < 3 else 0.05 if epochs < 15 else 0.1 if epochs < 30 else 0.3
    )
    settle("train.valid_every", max(250, updates // 1000 * 100))
    if "train.max_updates" not in asked:
        settle("train.patience", 3)
    return planned


KEYS = frozenset({"data.subwords", *schedule(1, 1, CPU, 1, {})})
