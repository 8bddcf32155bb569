"""Sentences as padded tensors, for training, translating and aligning alike."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from eal_nmt.system.devices import to_device

PAD, UNKNOWN, BOS, EOS = range(4)
REVERSE = BOS  # as a source's tag, it asks for the corpus's other direction
BACK_TRANSLATED = UNKNOWN  # as a source's tag, it says that a model wrote it. No text has this id

Ids = Sequence[int] | np.ndarray


class Batch(NamedTuple):
    source: Tensor  # [B, M]: the language tag if any, subwords, EOS, then PAD
    target: Tensor  # [B, N + 1]: BOS, subwords, EOS, then PAD
    links: Tensor | None = None  # [B, N, M] bool: which source subwords a label is linked to

    @property
    def labels(self) -> Tensor:
        return self.target[:, 1:]

    def tensors(self) -> list[Tensor]:
        return [tensor for tensor in self if tensor is not None]

    def to(self, device: torch.device) -> "Batch":
        return Batch(*(to_device(tensor, device) for tensor in self.tensors()))


class Example(NamedTuple):
    """A pair's subwords, without BOS or EOS."""

    tag: Sequence[int]  # the target's language, or nothing
    source: Ids
    target: Ids = ()
    links: np.ndarray | None = None  # [links, 2]: a source subword and a target subword


def collate(examples: Sequence[Example], round_up: Callable[[int], int] = int) -> Batch:
    """Add BOS and EOS, and pad each side to `round_up` of the length that it needs."""
    sources = round_up(max(len(example.tag) + len(example.source) for example in examples) + 1)
    labels = round_up(max(len(example.target) for example in examples) + 1)
    source = np.full((len(examples), sources), PAD, np.int64)
    target = np.full((len(examples), 1 + labels), PAD, np.int64)
    guided = examples[0].links is not None
    links = np.zeros((len(examples), labels, sources) if guided else 0, bool)
    for row, example in enumerate(examples):
        _fill(source[row], example.tag, example.source)
        _fill(target[row], [BOS], example.target)
        if example.links is not None:
            links[row, example.links[:, 1], len(example.tag) + example.links[:, 0]] = True
    batch = Batch(torch.from_numpy(source), torch.from_numpy(target))
    return batch._replace(links=torch.from_numpy(links)) if guided else batch


def _fill(row: np.ndarray, first: Sequence[int], ids: Ids) -> None:
    start, end = len(first), len(first) + len(ids)
    row[:start], row[start:end], row[end] = first, ids, EOS
