"""Links between words, and the Pharaoh form that they are written in."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice, starmap
from unicodedata import normalize

from eal_nmt.data.formats.text import Text
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import name_lines, say

Link = tuple[int, int]  # a source word and a target word, counted from 0
Links = set[Link]

_LINK = re.compile(r"([0-9]{1,9})([-p?])([0-9]{1,9})")
_ID = re.compile(r"^\s*[0-9]+(\s+(?=[0-9]+[-p?])|\t\s*$)")  # a pair's number, before its links
_OTHER_SPACE = re.compile(r"[^\S ]")
LINES_TO_CHECK = 2000


def split_words(line: str) -> list[str]:
    """Split at the ASCII space alone. Gold links count U+3000 and no-break spaces as text."""
    return [word for word in normalize("NFC", line).split(" ") if word]


def parse_marked(line: str, name: str, number: int) -> tuple[Links, Links]:
    """Return a line's sure links, `i-j`, and those that are only possible, `ipj` or `i?j`."""
    sure: Links = set()
    possible: Links = set()
    for text in _ID.sub("", line).split():
        if (match := _LINK.fullmatch(text)) is None:
            hint = " Of a table, name the links' column, as in FILE:3." if "\t" in line else ""
            raise UserError(
                f"{name}, line {number}: {text[:40]!r} is not a link such as 0-1.{hint}"
            )
        (sure if match[2] == "-" else possible).add((int(match[1]), int(match[3])))
    return sure, possible - sure


def parse(line: str, name: str, number: int) -> Links:
    sure, possible = parse_marked(line, name, number)
    if possible:
        raise UserError(f"{name}, line {number}: it has possible links, which only gold links may.")
    return sure


def read_links(text: Text) -> Iterator[Links]:
    def parsed() -> Iterator[Links]:
        return (parse(line, text.name, number) for number, line in enumerate(text, 1))

    require_counted_from_zero(list(islice(parsed(), LINES_TO_CHECK)), text.name)
    return parsed()


def linked_words(
    source: Text, target: Text, links: Text
) -> Iterator[tuple[list[str], list[str], Links]]:
    """Yield each pair's words and its links, which must fit them."""
    doubtful = []
    for number, (own, *pair) in enumerate(zip(read_links(links), source, target, strict=True), 1):
        require_inside(own, pair, links.name, number)
        if own and any(_OTHER_SPACE.search(line.strip()) for line in pair):
            doubtful.append(number)
        yield split_words(pair[0]), split_words(pair[1]), own
    if doubtful:
        say(
            f"note: {links.name} is read as counting words between ASCII spaces. If its aligner "
            f"also splits at tabs or no-break spaces, links shift in {name_lines(doubtful)}"
        )


def require_inside(links: Links, pair: Sequence[str], name: str, number: int) -> None:
    """Refuse a link that does not fit a source and a target."""
    sources, targets = (len(split_words(line)) for line in pair)
    if outside := [(i, j) for i, j in links if i >= sources or j >= targets]:
        cause = "Links are source-target, from 0."
        if all(i < len(pair[0].split()) and j < len(pair[1].split()) for i, j in links):
            cause = (
                "Its aligner seems to split words at tabs or no-break spaces too. Replace those "
                "with plain spaces in the corpus, and the same links will fit."
            )
        raise UserError(
            f"{name}, line {number}: {to_pharaoh({min(outside)})} lies outside a pair of "
            f"{sources} and {targets} words. {cause}"
        )


def to_pharaoh(links: Links) -> str:
    return " ".join(starmap(_spelt, sorted(links)))


@lru_cache(2**14)
def _spelt(source: int, target: int) -> str:
    return f"{source}-{target}"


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


def require_counted_from_zero(lines: Sequence[Links], name: str) -> None:
    """In twenty sentences, some first word has a link."""
    if sum(map(bool, lines)) >= 20 and not any(0 in link for links in lines for link in links):
        raise UserError(
            f"{name}: index 0 never occurs, so its links seem to count words from 1. "
            "They must count from 0."
        )
