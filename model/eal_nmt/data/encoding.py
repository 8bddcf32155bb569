"""From a corpus to the pairs that can be trained on, as subwords."""

from dataclasses import dataclass, field, replace

import numpy as np

from eal_nmt.batch import BACK_TRANSLATED, REVERSE, Example
from eal_nmt.data import cache, guides
from eal_nmt.data.cache import Encoded
from eal_nmt.data.formats.corpus import Bitext
from eal_nmt.data.subwords import Subwords
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import counted, name_lines, say

_MOST_IN_BYTES = 0.2


@dataclass(frozen=True)
class EncodedCorpus:
    source: Encoded
    target: Encoded
    tag: list[int]  # the target's language, if any, and whether the source is back-translated
    lines: np.ndarray  # the pairs in use, as line numbers from 0
    skipped: dict[str, list[int]] = field(default_factory=dict)  # by reason, line numbers from 1
    links: Encoded | None = None  # for each line: source subword, target subword, and so on
    swapped: bool = False  # whether the sides have changed places since the links were made
    weight: float = 1.0

    def __len__(self) -> int:
        return len(self.lines)

    def example(self, place: int) -> Example:
        line = int(self.lines[place])
        links = None if self.links is None else self.links.line(line).reshape(-1, 2)
        if links is not None and self.swapped:
            links = links[:, ::-1]
        return Example(self.tag, self.source.line(line), self.target.line(line), links)

    def reverse(self) -> "EncodedCorpus":
        return replace(self, source=self.target, target=self.source, tag=[REVERSE], swapped=True)

    def lengths(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the subwords of each pair's source and target, without the tag and EOS."""
        source, target = (
            np.diff(side.offsets)[self.lines].astype(np.int16)
            for side in (self.source, self.target)
        )
        return source, target


def encode(
    bitext: Bitext, subwords: Subwords, max_tokens: int, withheld: np.ndarray | None = None
) -> EncodedCorpus:
    """Leave out and name the pairs that are blank, too long or `withheld` for validation."""
    sides = cache.encoded(bitext.source, subwords), cache.encoded(bitext.target, subwords)
    blank, long = np.zeros((2, bitext.source.lines), bool)
    held = np.zeros_like(blank) if withheld is None else withheld
    for text, side in zip((bitext.source, bitext.target), sides, strict=True):
        lengths = np.diff(side.offsets)
        blank |= lengths == 0
        long |= lengths > max_tokens
        sample = side.tokens[: side.offsets[-1] : 1 + len(side.tokens) // 2**20]
        if (share := subwords.share_in_bytes(sample)) > _MOST_IN_BYTES:
            say(
                f"note: {share:.0%} of the tokens of {text.name} are single bytes, since the "
                "subwords lack its characters. A model learns such text poorly. Train a new one "
                "on it, with enough data.subwords."
            )
    long &= ~blank
    reasons = {"a blank side": blank, f"over {max_tokens} subwords (data.max_tokens)": long}
    reasons["a sentence that is held out for validation"] = held & ~(blank | long)
    lines = np.flatnonzero(~(blank | long | held)).astype(np.uint32)
    skipped = {why: (np.flatnonzero(hit) + 1).tolist() for why, hit in reasons.items() if hit.any()}
    if len(lines) == 0:
        raise UserError(f"{bitext.name}: there is no usable pair: each has {' or '.join(skipped)}.")
    for reason, numbers in skipped.items():
        pairs = counted(len(numbers), "pair")
        say(f"{bitext.name}: skipped {pairs} with {reason}: {name_lines(numbers)}")
    links = guides.subword_links(bitext, subwords, max_tokens)
    tag = subwords.tag(bitext.language)
    if bitext.files.back_translated:
        tag.append(BACK_TRANSLATED)
    return EncodedCorpus(*sides, tag, lines, skipped, links, weight=bitext.files.weight)


def sampling_shares(sizes: list[int], weights: list[float], temperature: float) -> list[float]:
    """Return each corpus's share of an epoch."""
    tempered = [w * size ** (1 / temperature) for size, w in zip(sizes, weights, strict=True)]
    return [value / sum(tempered) for value in tempered]
