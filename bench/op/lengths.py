"""Sentence lengths like those of IWSLT14 de-en, with no need for the data."""

import math
import random
from typing import NamedTuple


class _Bin(NamedTuple):
    shortest: int  # source words
    longest: int
    pairs: int
    mean: float  # of log(target words / source words)
    deviation: float


# The 7,283 tokenised pairs of the validation set (Cettolo et al. 2012). Their mean lengths are 19.3
# and 20.4 words.
_HISTOGRAM = (
    _Bin(2, 3, 64, 0.085, 0.204),
    _Bin(4, 5, 263, 0.082, 0.157),
    _Bin(6, 7, 614, 0.089, 0.163),
    _Bin(8, 9, 703, 0.091, 0.162),
    _Bin(10, 11, 717, 0.075, 0.159),
    _Bin(12, 13, 667, 0.056, 0.158),
    _Bin(14, 15, 576, 0.057, 0.151),
    _Bin(16, 17, 495, 0.059, 0.148),
    _Bin(18, 19, 456, 0.031, 0.148),
    _Bin(20, 22, 568, 0.044, 0.149),
    _Bin(23, 25, 454, 0.046, 0.145),
    _Bin(26, 29, 445, 0.037, 0.139),
    _Bin(30, 34, 406, 0.026, 0.132),
    _Bin(35, 39, 287, 0.040, 0.119),
    _Bin(40, 49, 314, 0.024, 0.123),
    _Bin(50, 59, 129, 0.039, 0.109),
    _Bin(60, 79, 99, 0.017, 0.132),
    _Bin(80, 99, 19, 0.018, 0.089),
    _Bin(100, 142, 7, -0.061, 0.108),
)


def length_pairs(count: int, *, seed: int = 0, stretch: float = 1.0) -> list[tuple[int, int]]:
    """Draw `count` pairs of (source, target) lengths in words, with no EOS.

    `stretch` multiplies the lengths, for subwords or for a corpus of longer sentences.
    """
    rng = random.Random(seed)
    pairs = []
    for bin_ in rng.choices(_HISTOGRAM, [bin_.pairs for bin_ in _HISTOGRAM], k=count):
        source = rng.uniform(bin_.shortest - 0.5, bin_.longest + 0.5) * stretch
        target = source * math.exp(rng.gauss(bin_.mean, bin_.deviation))
        pairs.append((max(1, round(source)), max(1, round(target))))
    return pairs
