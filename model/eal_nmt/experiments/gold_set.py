"""Pairs with gold links, on which runs are scored."""

from collections.abc import Iterable
from typing import NamedTuple

from eal_nmt.alignment.links.aer import Rates, rates
from eal_nmt.alignment.links.gold import Gold, GoldFiles, read_gold
from eal_nmt.alignment.statistical import estimation
from eal_nmt.alignment.statistical.aligner import METHODS
from eal_nmt.data.formats.corpus import Reader
from eal_nmt.data.links import Links, require_inside
from eal_nmt.system.errors import UserError


class GoldSet(NamedTuple):
    sources: list[str]
    targets: list[str]
    language: str | None
    gold: list[Gold]

    def rates(self, found: Iterable[Links]) -> Rates:
        return rates(found, self.gold)


def read_gold_set(files: GoldFiles, reader: Reader) -> GoldSet:
    if files.corpus.links is None:
        raise UserError("the gold needs its pairs and then their links, as in SRC TGT LINKS.")
    text, written = (
        reader.corpus(files.corpus._replace(links=None)),
        reader.links(files.corpus.links),
    )
    # Rough links are enough to show a gold that is read wrongly, before anything is trained.
    _, found = estimation.train_and_apply(text.pairs(), METHODS["diagonal"], "intersection")
    rough = [pair.links for pair in found]
    gold = list(read_gold(written, text.source, rough, files.base, files.reverse))
    for number, (own, pair) in enumerate(zip(gold, text.pairs(), strict=True), 1):
        require_inside(own.allowed, pair, written.name, number)
    rates(rough, gold)  # refuses a gold with no sure link
    return GoldSet(list(text.source), list(text.target), files.corpus.language, gold)
