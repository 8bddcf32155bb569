"""From a model's weights to links, for the readings that take each word's best partner."""

from typing import NamedTuple

import numpy as np

from eal_nmt.alignment.interface import Alignment, links_where
from eal_nmt.alignment.links.symmetrize import symmetrize
from eal_nmt.data.links import Links, swapped
from eal_nmt.system.errors import UserError


class SoftAlignment(NamedTuple):
    """One direction's view of a pair."""

    weights: np.ndarray  # [its source's words, its target's words]
    reading: str
    # An encoder's weights are logits between subwords, and this is how many each word has.
    subwords: tuple[list[int], list[int]] | None = None

    def transposed(self) -> "SoftAlignment":
        return SoftAlignment(self.weights.T, self.reading, self.subwords and self.subwords[::-1])

    def links(self) -> Links:
        by_source = self.reading in ("transposed", "combined")
        return _argmax(self.weights) if by_source else swapped(_argmax(self.weights.T))


Views = list[SoftAlignment]  # from source to target, and then any in the other direction


def _argmax(weights: np.ndarray) -> Links:
    """Link each row to its best column, and to equal ones beside it: words within one subword."""
    twins = np.cumsum([False, *(weights[:, 1:] != weights[:, :-1]).any(0)])
    return links_where(twins[weights.argmax(1), None] == twins)


def extract_links(views: Views, heuristic: str | None = None) -> Alignment:
    """Link a pair by a heuristic, or by the one that suits the reading."""
    forward, reverse = views[0], views[1] if len(views) > 1 else None
    weights = forward.weights
    if weights.size == 0:
        return Alignment(set(), weights)
    if forward.reading == "combined" and (reverse is None or reverse.reading == "combined"):
        if reverse is not None:
            weights = np.sqrt(weights * reverse.weights.T)
        directions = swapped(_argmax(weights.T)), _argmax(weights)
        links = symmetrize(*directions, heuristic or "intersection")
        return Alignment(links, weights / weights.sum(1, keepdims=True).clip(1e-30))
    if reverse is not None:
        directions = forward.links(), swapped(reverse.links())
        return Alignment(symmetrize(*directions, heuristic or "grow-diag"), weights)
    if heuristic not in (None, "forward"):
        raise UserError(
            f"--symmetrize {heuristic} needs both directions of the {forward.reading} reading. "
            "Give --reverse-model."
        )
    return Alignment(forward.links(), weights)
