"""From a model's weights between words to links."""

from typing import NamedTuple

import numpy as np

from eal_nmt.alignment.links.symmetrize import symmetrize
from eal_nmt.data.links import Links, swapped
from eal_nmt.system.errors import UserError


class Aligned(NamedTuple):
    weights: np.ndarray  # [source words, target words]
    links: Links


class SoftAlignment(NamedTuple):
    """One direction's view of a pair."""

    weights: np.ndarray  # [its source's words, its target's words]
    reading: str

    def links(self) -> Links:
        by_source = self.reading in ("transposed", "combined")
        return _best(self.weights) if by_source else swapped(_best(self.weights.T))


def _best(weights: np.ndarray) -> Links:
    """Let each row pick a column, with the equal ones beside it: words within one subword."""
    if not weights.size:
        return set()
    twins = np.cumsum([False, *(weights[:, 1:] != weights[:, :-1]).any(0)])
    rows, columns = np.nonzero(twins[weights.argmax(1), None] == twins)
    return set(zip(rows.tolist(), columns.tolist(), strict=True))


def extract_links(there: SoftAlignment, back: SoftAlignment | None, how: str | None) -> Aligned:
    """Link a pair by the heuristic `how`, or by the one that suits the reading."""
    weights = there.weights
    if there.reading == "combined" and (back is None or back.reading == "combined"):
        weights = weights if back is None else np.sqrt(weights * back.weights.T)
        links = symmetrize(swapped(_best(weights.T)), _best(weights), how or "intersection")
        return Aligned(weights / weights.sum(1, keepdims=True).clip(1e-30), links)
    if back is not None:
        return Aligned(
            weights, symmetrize(there.links(), swapped(back.links()), how or "grow-diag")
        )
    if how not in (None, "forward"):
        raise UserError(
            f"--symmetrize {how} needs both directions of the {there.reading} reading. "
            "Give --reverse-model."
        )
    return Aligned(weights, there.links())
