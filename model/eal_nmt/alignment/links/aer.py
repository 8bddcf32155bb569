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


def rates(predicted: Iterable[Links], gold: Iterable[Gold]) -> Rates:
    count = sure = on_sure = on_allowed = 0
    for links, reference in zip(predicted, gold, strict=True):
        count += len(links)
        sure += len(reference.sure)
        on_sure += len(links & reference.sure)
        on_allowed += len(links & reference.allowed)
    if sure == 0:
        raise UserError("the gold has no sure link, so there is no recall to measure.")
    return Rates(
        100 * (1 - (on_sure + on_allowed) / (count + sure)),
        100 * on_allowed / max(count, 1),
        100 * on_sure / sure,
    )
