"""Sets that are not trained on, and a validation set taken from the training text."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from eal_nmt.data.formats.corpus import Bitext
from eal_nmt.data.formats.text import as_text
from eal_nmt.data.overlap import Keys
from eal_nmt.system.errors import UserError

MOST_PAIRS = 1000
ONE_IN = 20


class HeldOut(NamedTuple):
    name: str  # tells several sets apart, as `.de`; empty if there is only one
    language: str | None
    sources: list[str]
    references: list[str]


def as_sets(bitexts: Sequence[Bitext]) -> list[HeldOut]:
    names = [f".{bitext.language}" for bitext in bitexts]
    if len(names) == 1:
        names = [""]
    elif len(set(names)) < len(names):
        names = [f".{number}" for number in range(1, len(names) + 1)]
    return [
        HeldOut(name, text.language, list(text.source), list(text.target))
        for name, text in zip(names, bitexts, strict=True)
    ]


def choose_from(corpus: Bitext, keys: Keys, seen: np.ndarray | None = None) -> list[int]:
    """Never validate on back-translated pairs."""
    return [] if corpus.files.back_translated else choose(corpus.name, keys, seen)


def choose(name: str, keys: Keys, seen: np.ndarray | None = None) -> list[int]:
    """Return lines with distinct sources, and with no sentence among the keys `seen`.

    Those with the smallest hashes are taken, so runs with other seeds validate on the same pairs.
    """
    filled = np.flatnonzero(keys.filled())
    lines = filled[np.unique(keys.source[filled], return_index=True)[1]]
    count = min(MOST_PAIRS, len(lines) // ONE_IN)
    if count == 0:
        raise UserError(
            f"{name}: under {ONE_IN} different pairs are too few to hold some out. Give --valid."
        )
    if seen is not None:
        lines = lines[~(np.isin(keys.source[lines], seen) | np.isin(keys.target[lines], seen))]
        if len(lines) == 0:
            raise UserError(
                f"{name}: the run of --init-from was trained on all of these pairs, so none can "
                "be held out. Give --valid."
            )
    return lines[:count].tolist()


def withheld(corpora: Sequence[Keys], chosen: Sequence[list[int]]) -> list[np.ndarray]:
    """Flag each corpus's lines that share a sentence with a chosen pair, on either side.

    They must leave training, or validation would reward rote learning.
    """
    held = np.concatenate(
        [side[lines] for keys, lines in zip(corpora, chosen, strict=True) for side in keys]
    )
    return [np.isin(keys.source, held) | np.isin(keys.target, held) for keys in corpora]


def taken(corpus: Bitext, lines: list[int]) -> Bitext:
    """Return those lines as a new corpus."""
    wanted = set(lines)
    pairs = {number: pair for number, pair in enumerate(corpus.pairs()) if number in wanted}
    source, target = (
        as_text(f"{text.name} (held out)", [pairs[number][side] for number in lines])
        for side, text in enumerate((corpus.source, corpus.target))
    )
    files = corpus.files._replace(links=None, weight=1.0)
    return Bitext(f"{corpus.name} (held out)", source, target, files)
