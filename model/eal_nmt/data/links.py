"""Links between words, and the Pharaoh format that they are written in."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from eal_nmt.data.formats.corpus import SOURCE, TARGET, Bitext
from eal_nmt.data.formats.text import Text
from eal_nmt.data.words import is_unsegmented, split_words, tokenize
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import name_lines, say, tracked

Link = tuple[int, int]  # a source word and a target word, counted from 0
Links = set[Link]
LinkedWords = tuple[list[str], list[str], Links]

LINES_TO_CHECK = 2000
_LINK = re.compile(r"([0-9]{1,9})([-p?])([0-9]{1,9})")
_PAIR_NUMBER = re.compile(r"^\s*[0-9]+(\s+(?=[0-9]+[-p?])|\t\s*$)")
_OTHER_SPACE = re.compile(r"[^\S ]")


def parse_gold(line: str, name: str, number: int) -> tuple[Links, Links]:
    """Return a line's sure links, `i-j`, and those that are only possible, `ipj` or `i?j`."""
    sure: Links = set()
    possible: Links = set()
    for text in _PAIR_NUMBER.sub("", line).split():
        if (match := _LINK.fullmatch(text)) is None:
            hint = " Of a table, name the links' column, as in FILE:3." if "\t" in line else ""
            raise UserError(
                f"{name}, line {number}: {text[:40]!r} is not a link such as 0-1.{hint}"
            )
        (sure if match[2] == "-" else possible).add((int(match[1]), int(match[3])))
    return sure, possible - sure


def parse(line: str, name: str, number: int) -> Links:
    sure, possible = parse_gold(line, name, number)
    if possible:
        raise UserError(f"{name}, line {number}: it has possible links, which only gold links may.")
    return sure


def read_links(text: Text) -> Iterator[Links]:
    def parsed() -> Iterator[Links]:
        return (parse(line, text.name, number) for number, line in enumerate(text, 1))

    # Among twenty sentences, some first word has a link.
    sample = list(filter(None, islice(parsed(), LINES_TO_CHECK)))
    if len(sample) >= 20 and not any(0 in link for links in sample for link in links):
        raise UserError(
            f"{text.name}: index 0 never occurs, so its links seem to count words from 1. "
            "They must count from 0."
        )
    return parsed()


def linked_words(
    source: Iterable[str], target: Iterable[str], links: Text
) -> Iterator[LinkedWords]:
    """Yield each pair's words and its links, which must fit them."""
    doubtful = []
    rows = zip(read_links(links), source, target, strict=True)
    for number, (pair_links, *pair) in enumerate(rows, 1):
        require_inside(pair_links, pair, links.name, number)
        if pair_links and any(_OTHER_SPACE.search(line.strip()) for line in pair):
            doubtful.append(number)
        yield split_words(pair[0]), split_words(pair[1]), pair_links
    if doubtful:
        say(
            f"note: {links.name} is read as counting words between ASCII spaces. If its aligner "
            f"also splits at tabs or no-break spaces, links shift in {name_lines(doubtful)}"
        )


def read_linked(corpus: Bitext) -> Iterator[LinkedWords]:
    """As `linked_words`, but a side with no spaces is cut into words, as `eal align` cuts it."""
    assert corpus.links is not None
    source = _segmented(corpus.source, SOURCE, corpus.links)
    target = _segmented(corpus.target, TARGET, corpus.links)
    return tracked(linked_words(source, target, corpus.links), "reading links", corpus.source.lines)


def _segmented(text: Text, side: int, links: Text) -> Iterable[str]:
    sample = list(islice(text, LINES_TO_CHECK))
    if not is_unsegmented(sample):
        return text
    lengths = (len(split_words(line)) for line in sample)
    pairs = zip(lengths, read_links(links), strict=False)
    if not any(link[side] >= length for length, pair_links in pairs for link in pair_links):
        raise UserError(
            f"{text.name} has no spaces between its words, and {links.name} links the whole "
            "clauses between its spaces. Link its words with `eal align`, or give another "
            "aligner the output of `eal tokenize`."
        )
    return (" ".join(tokenize(line)) for line in text)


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
        elif any(is_unsegmented([line]) for line in pair):
            cause = "If the links count the words of `eal tokenize`, give its output as the text."
        raise UserError(
            f"{name}, line {number}: {to_pharaoh({min(outside)})} lies outside a pair of "
            f"{sources} and {targets} words. {cause}"
        )


def to_pharaoh(links: Links) -> str:
    return " ".join([f"{source}-{target}" for source, target in sorted(links)])


def swapped(links: Links) -> Links:
    return {(target, source) for source, target in links}


def fits_clearly_better(
    lines: Iterable[Links], as_read: Iterable[Links], otherwise: Iterable[Links]
) -> bool:
    """Whether another reading of a file matches significantly more of the links in `lines`."""
    gained = lost = 0
    for links, first, second in zip(lines, as_read, otherwise, strict=True):
        gained += len(links & (second - first))
        lost += len(links & (first - second))
    return gained - lost > 3 * (gained + lost) ** 0.5  # a sign test at three deviations
