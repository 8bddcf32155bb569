"""From a model's scores to link probabilities, by the statistical aligner's forward-backward."""

import numpy as np

from eal_nmt.alignment.interface import Alignment, WordPair, links_where
from eal_nmt.alignment.neural.extraction import SoftAlignment, Views
from eal_nmt.alignment.statistical.posteriors import TOWARDS_THE_NEXT, forward_backward

_JUMPS = (TOWARDS_THE_NEXT**0.7).astype(np.float32)
_NULL_PRIOR, _NULL_EMISSION = 0.2, 0.01
_FLOOR = 1e-12


def link(views: Views, pair: WordPair | None, heuristic: str | None) -> Alignment:
    forward, reverse = _posteriors(views[0], np.ones(()))
    probs = (forward + reverse) / 2
    return Alignment(links_where(probs > 0.5), probs)


def _posteriors(view: SoftAlignment, factors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    assert view.lengths is not None
    sources, targets = view.lengths
    forward = _one_way(view.weights.T, factors.T, targets, sources)
    return forward.T, _one_way(view.weights, factors, sources, targets)


def _one_way(
    scores: np.ndarray, factors: np.ndarray, rows: list[int], columns: list[int]
) -> np.ndarray:
    probs = np.exp(scores - scores.max(1, keepdims=True))
    probs = np.ascontiguousarray(probs / probs.sum(1, keepdims=True) * factors + _FLOOR, np.float32)
    null = np.full(len(probs), _NULL_EMISSION / len(probs))
    forward_backward(probs, null, np.tile(_JUMPS, (probs.shape[1] + 1, 1)), _NULL_PRIOR)
    for axis, lengths in enumerate((rows, columns)):
        probs = np.add.reduceat(probs, np.cumsum(lengths) - lengths, axis)
    return probs / np.array(rows, np.float32)[:, None]
