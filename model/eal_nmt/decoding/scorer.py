"""What a search needs from a model: the next token's log-probabilities, for each beam."""

import functools
import math
from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from eal_nmt.batch import PAD
from eal_nmt.transformer import Transformer

_MASK_ALIGNMENT = 16


class Scorer(Protocol):
    """Holds the beams of some sentences: at first one each, then equally many, side by side."""

    def log_probabilities(self, tokens: Tensor) -> Tensor:
        """Add a token [beams] to each beam. Return [beams, V], which the caller may overwrite."""

    def select(self, parents: Tensor, sentences: Tensor | None) -> None:
        """Go on with the beams `parents`. `sentences` are those that stay, unless all do."""


class ModelScorer:
    """One Transformer with its key-value cache."""

    @torch.inference_mode()
    def __init__(self, model: Transformer, source: Tensor) -> None:
        self._model, self._length, real = model, source.shape[1], source != PAD
        self._caches = model.start_search(source, real)
        self._mask = real[:, None, None]
        if not source.is_cpu:
            # The attention kernel takes an additive mask with aligned rows. Given any other, each
            # layer would convert and pad it at each step.
            padded = functional.pad(self._mask, (0, -self._length % _MASK_ALIGNMENT))
            self._mask = torch.where(padded, 0.0, -torch.inf).to(self._caches[0].source.dtype)

    def log_probabilities(self, tokens: Tensor) -> Tensor:
        logits = self._model.step(tokens, self._caches, self._mask[..., : self._length])
        if logits.is_cpu and logits.dtype == torch.float32:
            return torch.log_softmax(logits, 1, out=logits)
        return torch.log_softmax(logits, 1, torch.float32)

    def select(self, parents: Tensor, sentences: Tensor | None) -> None:
        if sentences is not None:
            self._mask = self._mask.index_select(0, sentences)
        for cache in self._caches:
            cache.parents = parents
            if sentences is not None:
                cache.source = cache.source.index_select(1, sentences)


class Ensemble:
    """The mean of several scorers' probabilities."""

    def __init__(self, scorers: Sequence[Scorer]) -> None:
        self._scorers = scorers

    def log_probabilities(self, tokens: Tensor) -> Tensor:
        log_probs = (scorer.log_probabilities(tokens) for scorer in self._scorers)
        return functools.reduce(torch.logaddexp, log_probs).sub_(math.log(len(self._scorers)))

    def select(self, parents: Tensor, sentences: Tensor | None) -> None:
        for scorer in self._scorers:
            scorer.select(parents, sentences)
