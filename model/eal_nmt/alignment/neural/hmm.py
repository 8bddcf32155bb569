"""From a model's scores to link probabilities, by the statistical aligner's forward-backward.

The constants were chosen on XL-WA's development sets: see docs/results.md.
"""

import numpy as np

from eal_nmt.alignment.interface import Alignment, WordAligner, WordPair, links_where
from eal_nmt.alignment.links.symmetrize import symmetrize
from eal_nmt.alignment.neural.extraction import SoftAlignment, Views
from eal_nmt.alignment.statistical.posteriors import BAND, TOWARDS_THE_NEXT, forward_backward
from eal_nmt.alignment.statistical.vocabulary import Vocabulary

# Half as steep as a statistical aligner's first jumps. The last two are those past the band.
_JUMPS = np.append(TOWARDS_THE_NEXT[:BAND] ** 0.5, [0.3, 0.3]).astype(np.float32)
_NULL_PRIOR, _NULL_EMISSION, _LEAST_EMISSION = 0.2, 0.01, 1e-12
_PUNCTUATION_TO_WORD = 0.0025  # the factor on such an emission
_STEMS, _TABLE_POWER = (5, 3), 2.0
_USUAL_RATE = 0.3  # two words that are linked in this share of their pairs get the factor 1
_SAVED_TABLE_SHARE = 0.5
# Attention is weaker evidence than an encoder's states, so a link needs more of both directions.
_ENCODER_THRESHOLD, _ATTENTION_THRESHOLD, _ATTENTION_POWER = 0.5, 0.65, 1.5
_JOINING = 0.3  # the share by which the next word's link raises a probability

_Directions = tuple[np.ndarray, np.ndarray]  # forward and reverse, each [source, target]


def link_text(
    evidence: list[Views], pairs: list[WordPair], saved: WordAligner | None, heuristic: str | None
) -> list[Alignment]:
    """Link pairs twice: the first links give a lexical table, which the second ones use."""
    factors = list(map(_punctuation_factors, pairs))
    first = [(forward + reverse) / 2 for forward, reverse in map(_posteriors, evidence, factors)]
    tables = _lexical_factors(pairs, first)
    second = list(map(_posteriors, evidence, map(np.multiply, factors, tables)))
    if saved is not None:
        for directions, (_, probs) in zip(second, saved.align_words(pairs), strict=True):
            for posteriors in directions:
                posteriors += _SAVED_TABLE_SHARE * (probs - posteriors)
    is_encoder = any(views[0].subwords for views in evidence)
    threshold = _ENCODER_THRESHOLD if is_encoder else _ATTENTION_THRESHOLD
    return [_links(*directions, heuristic, threshold) for directions in second]


def _posteriors(views: Views, factors: np.ndarray) -> _Directions:
    """Average over the views. `factors` [source words, target words] multiply the emissions."""
    forward, reverse = np.zeros((2, *factors.shape), np.float32)
    if factors.size:
        for view in (views[0], *(other.transposed() for other in views[1:])):
            forward += _one_direction(view.transposed(), factors.T).T / len(views)
            reverse += _one_direction(view, factors) / len(views)
    return forward, reverse


def _one_direction(view: SoftAlignment, factors: np.ndarray) -> np.ndarray:
    """Let the columns' subwords emit the rows', and return the posteriors between words."""
    rows, columns = view.subwords or ([1] * size for size in factors.shape)
    logits = view.weights if view.subwords else _ATTENTION_POWER * np.log(view.weights + 1e-9)
    probs = np.exp(logits - logits.max(1, keepdims=True))
    probs *= factors.repeat(rows, 0).repeat(columns, 1) / probs.sum(1, keepdims=True)
    probs = np.ascontiguousarray(probs + _LEAST_EMISSION, np.float32)
    null = np.full(len(probs), _NULL_EMISSION / len(probs))
    forward_backward(probs, null, np.tile(_JUMPS, (sum(columns) + 1, 1)), _NULL_PRIOR)
    for axis, lengths in enumerate((rows, columns)):
        probs = np.add.reduceat(probs, np.cumsum(lengths) - lengths, axis)
    return probs / np.array(rows)[:, None]


def _punctuation_factors(pair: WordPair) -> np.ndarray:
    source, target = (np.array([any(map(str.isalnum, word)) for word in side]) for side in pair)
    return np.where(source[:, None] == target, 1, _PUNCTUATION_TO_WORD).astype(np.float32)


def _lexical_factors(pairs: list[WordPair], probs: list[np.ndarray]) -> list[np.ndarray]:
    """Say how much more often than usual two words, and their stems, are linked in other pairs.

    A pair's links are left out of its table, where they would only confirm themselves.
    """
    blocks = Vocabulary(_STEMS).encode([pair] for pair in pairs)
    ids = [[side.words.astype(np.int64) for side in block] for block in blocks]
    sizes = [matrix.size for matrix in probs]
    owners = np.arange(len(pairs)).repeat(sizes)
    weights = np.concatenate([matrix.ravel() for matrix in probs])
    factors = np.ones(len(weights), np.float32)
    for view in range(1 + len(_STEMS)):
        keys = np.concatenate([((x[:, view, None] << 32) + y[:, view]).ravel() for x, y in ids])
        in_text = np.unique(keys, return_inverse=True)[1]
        in_pair = np.unique(in_text * len(pairs) + owners, return_inverse=True)[1]
        links = np.bincount(in_text, weights)[in_text] - np.bincount(in_pair, weights)[in_pair]
        cooccurrences = np.bincount(in_text)[in_text] - np.bincount(in_pair)[in_pair]
        rates = (links + _USUAL_RATE) / (cooccurrences + 1)
        factors *= (rates / _USUAL_RATE) ** (_TABLE_POWER / (1 + len(_STEMS)))
    parts = np.split(factors, np.cumsum(sizes)[:-1])
    return [part.reshape(matrix.shape) for part, matrix in zip(parts, probs, strict=True)]


def _links(
    forward: np.ndarray, reverse: np.ndarray, heuristic: str | None, threshold: float
) -> Alignment:
    # A word with no partner that both directions agree on, such as an article or a preposition,
    # often belongs to the partner of the word after it.
    agreed = np.sqrt(forward * reverse)
    joins = np.zeros_like(agreed)
    joins[:-1] += agreed[1:] * (1 - agreed.max(1, initial=0, keepdims=True))[:-1]
    joins[:, :-1] += agreed[:, 1:] * (1 - agreed.max(0, initial=0))[:-1]
    probs = ((forward + reverse) / 2 * (1 + _JOINING * joins)).clip(0, 1)
    if heuristic is None or probs.size == 0:
        return Alignment(links_where(probs > threshold), probs)
    directions = links_where(_best(forward.T).T), links_where(_best(reverse))
    return Alignment(symmetrize(*directions, heuristic), probs)


def _best(posteriors: np.ndarray) -> np.ndarray:
    """Mark each row's best column, unless NULL is likelier."""
    is_best = posteriors.argmax(1)[:, None] == np.arange(posteriors.shape[1])
    return is_best & (posteriors > 1 - posteriors.sum(1, keepdims=True))
