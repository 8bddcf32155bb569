"""How much of a pair is translated, and the pair's line of `--format jsonl`."""

from typing import Any

import regex

from eal_nmt.alignment.interface import Alignment, RawWords, WordPair
from eal_nmt.data.words import fold

_LETTERS = regex.compile(r"[\p{L}\p{M}]+")


def as_record(pair: tuple[RawWords, RawWords], alignment: Alignment) -> dict[str, Any]:
    source, target = pair
    links = [
        {
            "source": list(source.spans[i]),
            "target": list(target.spans[j]),
            "probability": round(float(alignment.probs[i, j]), 3),
        }
        for i, j in sorted(alignment.links)
    ]
    score = round(pair_score(pair, alignment), 4)
    return {"source": source.line, "target": target.line, "score": score, "links": links}


def pair_score(pair: WordPair, alignment: Alignment) -> float:
    """Return the share of a pair's words that are linked, from 0 to 1, and less for a copy."""
    if alignment.probs.size == 0:
        return 0.0
    linked = alignment.linked_share()
    # Names fill up to half of a true pair. From there the score falls, to 0 for a whole copy.
    return min(1.0, max(0.0, linked)) * min(1.0, 2 * (1 - _copied_share(pair)))


def _copied_share(pair: WordPair) -> float:
    """Of the side that is copied more, the share of letters in words that the other side has."""
    source, target = (set(_LETTERS.findall(fold(" ".join(words)))) for words in pair)
    if not source or not target:
        return 1.0
    return sum(map(len, source & target)) / min(sum(map(len, source)), sum(map(len, target)))
