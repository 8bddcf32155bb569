"""A model with all that it needs to read and write text."""

from dataclasses import dataclass
from typing import NamedTuple

import torch

from eal_nmt.data.subwords import Subwords
from eal_nmt.transformer import Transformer


class Lengths(NamedTuple):
    """What the training data says about the lengths that a model can handle."""

    longest_source: int  # in subwords
    target_ratio: float  # target subwords for each source subword


@dataclass(frozen=True)
class TrainedModel:
    model: Transformer
    subwords: Subwords
    lengths: Lengths

    @property
    def device(self) -> torch.device:
        return self.model.embedding.weight.device
