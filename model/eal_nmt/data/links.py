"""Links between words, and the Pharaoh form that they are written in."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from unicodedata import normalize

from eal_nmt.data.text import name_of
from eal_nmt.system.errors import UserError

Link = tuple[int, int]  # a source word and a target word, counted from 0
Links = set[Link]

_LINK = re.compile(r"([0-9]{1,9})([-p?])([0-9]{1,9})")


def split_words(line: str) -> list[str]:
    """Split at the ASCII space alone. Gold links count U+3000 and no-break spaces as text."""
    return [word for word in normalize("NFC", line).split(" ") if word]


def parse_marked(line: str, path: Path, number: int) -> tuple[Links, Links]:
    """Return a line's sure links, `i-j`, and those that are only possible, `ipj` or `i?j`."""
    sure: Links = set()
    possible: Links = set()
    for text in line.split():
        if (match := _LINK.fullmatch(text)) is None:
            raise UserError(
                f"{name_of(path)}, line {number}: {text[:40]!r} is not a link such as 0-1."
            )
        (sure if match[2] == "-" else possible).add((int(match[1]), int(match[3])))
    return sure, possible - sure


def parse(line: str, path: Path, number: int) -> Links:
    sure, possible = parse_marked(line, path, number)
    if possible:
        raise UserError(
            f"{name_of(path)}, line {number}: it has possible links, which only gold links may."
        )
    return sure


def require_inside(links: Links, sources: int, targets: int, path: Path, number: int) -> None:
    """Refuse a link that does not fit a pair of so many words."""
    if outside := [(i, j) for i, j in links if i >= sources or j >= targets]:
        raise UserError(
            f"{name_of(path)}, line {number}: {to_pharaoh({min(outside)})} lies outside a pair of "
            f"{sources} and {targets} words. Links are source-target, from 0."
        )


def to_pharaoh(links: Links) -> str:
    return " ".join([f"{source}-{target}" for source, target in sorted(links)])


def swapped(links: Links) -> Links:
    return {(target, source) for source, target in links}


def fits_clearly_better(
    lines: Iterable[Links], as_read: Iterable[Links], otherwise: Iterable[Links]
) -> bool:
    """Whether another reading of a file matches more of `lines` than chance explains."""
    gained = lost = 0
    for links, first, second in zip(lines, as_read, otherwise, strict=True):
        gained += len(links & (second - first))
        lost += len(links & (first - second))
    return gained - lost > 3 * (gained + lost) ** 0.5  # a sign test at three deviations


def require_counted_from_zero(lines: Sequence[Links], path: Path) -> None:
    """In twenty sentences, some first word has a link."""
    if sum(map(bool, lines)) >= 20 and not any(0 in link for links in lines for link in links):
        raise UserError(
            f"{name_of(path)}: index 0 never occurs, so its links seem to count words from 1. "
            "They must count from 0."
        )
