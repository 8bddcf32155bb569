"""The alignment error rate of Och and Ney."""

from collections.abc import Iterable
from typing import NamedTuple

from eal_nmt.alignment.links.gold import Gold
from eal_nmt.data.links import Links
from eal_nmt.system.errors import UserError


class Rates(NamedTuple):
    """In percent."""

    aer: float
    precision: float
    recall: float

    def __str__(self) -> str:
        return f"AER {self.aer:.2f}  precision {self.precision:.2f}  recall {self.recall:.2f}"


def rates(found: Iterable[Links], gold: Iterable[Gold]) -> Rates:
    count = sure = on_sure = on_allowed = 0
    for links, own in zip(found, gold, strict=True):
        count, sure = count + len(links), sure + len(own.sure)
        on_sure, on_allowed = on_sure + len(links & own.sure), on_allowed + len(links & own.allowed)
    if sure == 0:
        raise UserError("the gold has no sure link, so there is no recall to measure.")
    return Rates(
        100 * (1 - (on_sure + on_allowed) / (count + sure)),
        100 * on_allowed / max(count, 1),
        100 * on_sure / sure,
    )
