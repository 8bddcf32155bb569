"""A line's translation with all that is known about it, and the ways to write it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from eal_nmt.data.links import Links, to_pharaoh
from eal_nmt.system.progress import name_lines, say
from eal_nmt.translation.options import Options

WARNINGS = {
    "long": "a sentence is longer than any in training, so it is translated in parts",
    "cut": "the translation reached its length limit and ends there",
    "strange": "the model hardly knows these capitals or characters",
    "lost": "a number, an address or a placeholder is not in the translation as it was written",
    "term": "a term of the glossary could not be placed",
}


class Alternative(NamedTuple):
    text: str
    score: float
    links: Links | None = None  # between the words that spaces separate, if they were asked for


class Translation(NamedTuple):
    """The first three fields are those of the best alternative."""

    text: str
    score: float
    links: Links | None
    n_best: list[Alternative]
    warnings: dict[str, str]  # a part of `WARNINGS`


def format_rows(translations: Sequence[Translation], first: int, options: Options) -> Iterator[str]:
    for number, translation in enumerate(translations, first):
        for text, score, links in translation.n_best:
            cells = [text] if links is None else [text.replace("\t", " "), to_pharaoh(links)]
            yield "\t".join([str(number), f"{score:.4f}", *cells] if options.n_best else cells)


def name_warned_lines(translations: Sequence[Translation], first: int = 1) -> None:
    for key, message in WARNINGS.items():
        if numbers := [n for n, line in enumerate(translations, first) if key in line.warnings]:
            say(f"{message}: {name_lines(numbers, most=None)}")
