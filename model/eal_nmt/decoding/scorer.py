"""What a search needs from a model: the next token's log-probabilities, for each beam."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from eal_nmt.batch import EOS, PAD
from eal_nmt.system.devices import to_device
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


class Sampling(NamedTuple):
    temperature: float = 1.0
    top_k: int = 0  # 0 is all tokens
    top_p: float = 1.0


class Sampler:
    """Leaves a search with one beam no choice but the token that is drawn from a scorer."""

    def __init__(
        self, scorer: Scorer, limits: Tensor, banned: Tensor, draws: Tensor, sampling: Sampling
    ) -> None:
        """`draws` [B, steps] are uniform. Each sentence has its own, so its batch has no say."""
        self._scorer, self._banned, self._sampling, self._step = scorer, banned, sampling, 0
        self._limits, self._draws = (to_device(rows, banned.device) for rows in (limits, draws))

    def log_probabilities(self, tokens: Tensor) -> Tensor:
        log_probs = self._scorer.log_probabilities(tokens)
        allowed = log_probs.index_fill(1, self._banned, -torch.inf)
        if self._step == 0:
            allowed[:, EOS].fill_(-torch.inf)
        words = self._draw(allowed).masked_fill(self._limits <= self._step, EOS)[:, None]
        self._step += 1
        return allowed.fill_(-torch.inf).scatter_(1, words, log_probs.gather(1, words))

    def select(self, parents: Tensor, sentences: Tensor | None) -> None:
        self._scorer.select(parents, sentences)
        self._limits, self._draws = self._limits[parents], self._draws[parents]

    def _draw(self, log_probs: Tensor) -> Tensor:
        """Apply the temperature, top-k and top-p in that order, and pick a token for each row."""
        temperature, top_k, top_p = self._sampling
        probs = ((log_probs - log_probs.amax(1, keepdim=True)) / temperature).exp()
        if top_k or top_p < 1:
            best = probs.topk(min(top_k or probs.shape[1], probs.shape[1])).values
            sums = best.cumsum(1)
            last = (sums < top_p * sums[:, -1:]).sum(1, keepdim=True)
            probs = probs.where(probs >= best.gather(1, last), 0.0)
        # In the vocabulary's order, since a rounding may swap two tokens' ranks.
        sums = probs.double().cumsum(1)
        below = sums <= self._draws[:, self._step, None] * sums[:, -1:]
        return below.sum(1).clamp(max=sums.shape[1] - 1)
