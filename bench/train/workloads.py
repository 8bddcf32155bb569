"""The batches that every contender of a race is given."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bench.op.lengths import length_pairs
from eal_nmt.batch import EOS, PAD, Batch, Example, collate
from eal_nmt.data.batches import Batches
from eal_nmt.data.cache import Encoded
from eal_nmt.data.encoding import EncodedCorpus
from eal_nmt.data.formats.lines import read_lines
from eal_nmt.data.subwords import Subwords, learn
from eal_nmt.decoding.batching import search_batches
from eal_nmt.recipes import with_preset
from eal_nmt.settings import Settings
from eal_nmt.transformer import Transformer

FIRST_TEXT_ID = EOS + 1
BEAM = 4
_SUBWORDS_PER_WORD = 1.2
_CORPUS_PAIRS = 40_000
_TOY = {
    "model.encoder_layers": 1,
    "model.decoder_layers": 2,
    "model.width": 32,
    "model.ffn_width": 48,
    "data.subwords": 512,
    "train.batch_tokens": 256,
}

Sentence = tuple[list[int], int]  # a source's ids, and the length of its translation


@dataclass(frozen=True)
class Training:
    settings: Settings
    batches: list[Batch]

    @property
    def tokens(self) -> int:
        return sum(map(real_labels, self.batches))


@dataclass(frozen=True)
class Decoding:
    settings: Settings
    batches: list[tuple[Tensor, Tensor]]  # source [B, M], and each translation's length [B]

    @property
    def tokens(self) -> int:
        return sum(int((lengths + 1).sum()) for _, lengths in self.batches)

    def require_lengths(self, translations: list[list[int]]) -> None:
        wanted = [length for _, lengths in self.batches for length in lengths.tolist()]
        if [len(ids) for ids in translations] != wanted:
            raise RuntimeError("the translations do not have the lengths that were forced")


def preset_settings(preset: str, changes: dict[str, Any]) -> Settings:
    base = _TOY if preset == "toy" else with_preset({"preset": preset})
    # The peers have neither Muon nor an average of the weights.
    as_the_peers: dict[str, Any] = {"train.optimizer": "adam", "train.average": 0.0}
    if preset in ("toy", "tiny"):
        as_the_peers["model.dropout"] = 0.1
    return Settings.from_values(base | as_the_peers | changes)


def real_labels(batch: Batch) -> int:
    return int((batch.labels != PAD).sum())


def trimmed(batch: Batch) -> Batch:
    """Drop the columns that are all padding: only our trainer has a use for them."""
    return Batch(*(side[:, (side != PAD).any(dim=0)] for side in batch.tensors()))


def training(settings: Settings, count: int) -> Training:
    """Cut an epoch of generated pairs, and keep `count` batches spread evenly over its lengths."""
    lengths = np.array(length_pairs(_CORPUS_PAIRS, stretch=_SUBWORDS_PER_WORD))
    rng = np.random.default_rng(0)
    source, target = (
        Encoded(_ids(rng, side.sum(), settings), np.concatenate([[0], side.cumsum()]))
        for side in lengths.T
    )
    corpus = EncodedCorpus(source, target, [], np.arange(_CORPUS_PAIRS, dtype=np.uint32))
    batches = Batches([corpus], settings.train.batch_tokens)
    epoch = sorted(batches.epoch(0, 0), key=lambda pairs: batches.target_lengths[pairs].mean())
    middles = ((2 * index + 1) * len(epoch) // (2 * count) for index in range(count))
    return Training(settings, [batches.collate(epoch[middle]) for middle in middles])


def generated_sentences(settings: Settings, count: int) -> list[Sentence]:
    rng = np.random.default_rng(0)
    pairs = length_pairs(count, stretch=_SUBWORDS_PER_WORD)
    return [(_ids(rng, source, settings).tolist(), target) for source, target in pairs]


def multi30k_sentences(settings: Settings, folder: Path) -> list[Sentence]:
    """Return test2016's German with its references' lengths, in the training set's subwords."""
    text = [line for name in ("train.de", "train.en") for line in read_lines(folder / name)]
    subwords = Subwords(learn(text, settings.data, []))
    sources, references = (
        subwords.encode(list(read_lines(folder / name))) for name in ("test2016.de", "test2016.en")
    )
    return list(zip(sources, map(len, references), strict=True))


def decoding(settings: Settings, sentences: list[Sentence], device: torch.device) -> Decoding:
    """Batch like `eal translate`."""
    batches = []
    model = Transformer(settings.model, settings.data.subwords).to(device)
    sizes = [len(ids) + 1 for ids, _ in sentences]
    limits = [2 * size + 10 for size in sizes]  # the search's, between languages of like lengths
    for group in search_batches([model], sizes, limits, BEAM):
        taken = [sentences[index] for index in group]
        lengths = torch.tensor([length for _, length in taken])
        batches.append((collate([Example((), ids) for ids, _ in taken]).source, lengths))
    return Decoding(settings, batches)


def _ids(rng: np.random.Generator, count: int, settings: Settings) -> np.ndarray:
    # Zipf's law, since an embedding's backward pass depends on how often ids repeat.
    ranks = (settings.data.subwords - FIRST_TEXT_ID) ** rng.random(count)
    return FIRST_TEXT_ID - 1 + ranks.astype(np.int64)
