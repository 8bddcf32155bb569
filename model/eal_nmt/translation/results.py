"""A line's translation with all that is known about it, and the ways to write it."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from eal_nmt.data.links import Links, to_pharaoh
from eal_nmt.system.progress import name_lines, say
from eal_nmt.system.tables import json_line, tsv_row
from eal_nmt.translation.options import Options

WARNINGS = {
    "long": "a sentence is longer than any in training, so it is translated in parts",
    "cut": "the translation reached its length limit and ends there",
    "short": "a full stop was not taken for a sentence's end, and the translation is short",
    "strange": "the model hardly knows these capitals or characters",
    "lost": "a number, an address or a placeholder is not in the translation as it was written",
    "added": "the translation has a number, an address or a placeholder that the source lacks",
    "term": "a term of the glossary could not be placed",
    "separator": "a number such as 1.500 may be misread (--decimal-marks converts it)",
    "order": "placeholders such as %s must keep their order, but the model changed it",
    "misplaced": "the model's links gave no sure place for a tag or an item",
    "choice": "a plural or select inside a sentence cuts it into fragments",
    "tags": "the translation does not have the source's tags, paired as they were",
    "broken": "the source has a tag that is cut off, is not closed, or crosses another",
}


class Alternative(NamedTuple):
    text: str
    score: float
    links: Links | None  # None unless they were asked for
    unlinked: list[str] | None  # the source's words that have no link


class Translation(NamedTuple):
    """The first four fields are those of the best alternative."""

    text: str
    score: float
    links: Links | None
    unlinked: list[str] | None
    n_best: list[Alternative]
    warnings: dict[str, str]  # a part of `WARNINGS`


def format_rows(translations: Sequence[Translation], first: int, options: Options) -> Iterator[str]:
    for number, translation in enumerate(translations, first):
        if options.format == "jsonl":
            n_best = [_record(alternative) for alternative in translation.n_best]
            yield json_line(_record(translation) | {"n_best": n_best})
            continue
        for text, score, links, _ in translation.n_best:
            if options.n_best:
                text = f"{number}\t{score:.4f}\t{tsv_row(text)}"
            elif links is not None:
                text = text.replace("\t", " ")
            yield text if links is None else f"{text}\t{to_pharaoh(links)}"


def _record(result: Translation | Alternative) -> dict[str, Any]:
    return result._asdict() | {"links": sorted(result.links or ())}


def name_warned_lines(translations: Sequence[Translation], first: int = 1) -> None:
    for key, message in WARNINGS.items():
        if numbers := [n for n, line in enumerate(translations, first) if key in line.warnings]:
            say(f"{message}: {name_lines(numbers, most=None)}")
