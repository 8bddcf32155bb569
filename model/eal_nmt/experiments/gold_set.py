"""Pairs with gold links, on which runs are scored."""

from collections.abc import Iterable
from typing import NamedTuple

from eal_nmt.alignment.aligner import counted_words
from eal_nmt.alignment.interface import WordPair
from eal_nmt.alignment.links.gold import Gold, GoldFiles, Rates, rates, read_gold
from eal_nmt.alignment.statistical import estimation
from eal_nmt.alignment.statistical.aligner import METHODS
from eal_nmt.data.formats.corpus import Bitext, Reader
from eal_nmt.data.formats.text import Text
from eal_nmt.data.links import Links, require_inside
from eal_nmt.runs.comparison import pairs_key
from eal_nmt.system.errors import UserError


class GoldSet(NamedTuple):
    pairs: list[WordPair]
    language: str | None
    gold: list[Gold]

    @property
    def key(self) -> str:
        """That under which a comparison's rows keep their links for these pairs."""
        sources, targets = ([" ".join(pair[side]) for pair in self.pairs] for side in (0, 1))
        return pairs_key(sources, targets, self.language)

    def rates(self, links: Iterable[Links]) -> Rates:
        return rates(links, self.gold)


def read_gold_set(files: GoldFiles, reader: Reader) -> GoldSet:
    if files.corpus.links is None:
        raise UserError("the gold needs its pairs and then their links, as in SRC TGT LINKS.")
    text = reader.corpus(files.corpus._replace(links=None))
    gold = checked_gold(text, reader.links(files.corpus.links), files.base, files.reverse)
    rates([pair.sure for pair in gold], gold)  # refuses a gold with no sure link
    return GoldSet(list(counted_words(text.source, text.target)), files.corpus.language, gold)


def checked_gold(text: Bitext, links: Text, base: int | None, reverse: bool | None) -> list[Gold]:
    """Read gold links. Rough links are enough to show that they are reversed or shifted."""
    pairs = list(counted_words(text.source, text.target))
    gold = list(read_gold(links, text.source, rough_links(pairs), base, reverse))
    for number, (pair_gold, pair) in enumerate(zip(gold, pairs, strict=True), 1):
        require_inside(pair_gold.allowed, list(map(" ".join, pair)), links.name, number)
    return gold


def rough_links(pairs: list[WordPair]) -> list[Links]:
    """Link by the diagonal aligner, which is quick and owes nothing to any model."""
    aligner, blocks = estimation.train(pairs, METHODS["diagonal"])
    return [links for links, _ in aligner.align_encoded(blocks, "intersection")]
