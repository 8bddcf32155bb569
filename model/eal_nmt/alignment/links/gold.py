"""Gold links in their usual formats, checked against the links that they are to score."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice, pairwise, repeat
from typing import NamedTuple

from eal_nmt.data.formats.corpus import Files
from eal_nmt.data.formats.text import Text, require_parallel
from eal_nmt.data.links import Link, Links, fits_clearly_better, parse_gold, swapped
from eal_nmt.system.errors import UserError

# WPT 2003: sentence, source word, target word, then optionally S or P and a confidence.
_WPT_ROW = re.compile(
    r"\s*([0-9]{1,9})\s+([0-9]{1,9})\s+([0-9]{1,9})(?:\s+([SP]))?(?:\s+[0-9.]+)?\s*"
)


class Gold(NamedTuple):
    """One pair's links."""

    sure: Links
    allowed: Links  # the sure and the possible ones


class GoldFiles(NamedTuple):
    corpus: Files  # with the gold as its `links`
    base: int | None
    reverse: bool | None


def read_gold(
    text: Text, scored: Text, sample: list[Links], base: int | None, reverse: bool | None
) -> Iterator[Gold]:
    """Yield the gold for each line of `scored`. A `base` or `reverse` of None refuses doubt.

    `sample` holds the first lines of `scored`, which show whether the gold is read rightly.
    """
    name = text.name
    wpt = _WPT_ROW.fullmatch(next(filter(str.strip, text), "")) is not None
    if not wpt and (text.filled > scored.lines or scored.filled > text.lines):
        require_parallel(scored.name, scored.lines, name, text.lines)

    def written() -> Iterator[Gold]:
        lines = _parse_wpt(text, scored) if wpt else _parse_pharaoh(text)
        padded = chain(lines, repeat(Gold(set(), set())))  # for blank lines at the end
        for pair in islice(padded, scored.lines):
            yield Gold(*map(swapped, pair)) if reverse else pair

    with_zero = (n for n, pair in enumerate(written(), 1) if 0 in chain(*pair.allowed))
    zero_line = next(with_zero, None)
    if base is None and not (wpt or zero_line) and any(pair.allowed for pair in written()):
        raise UserError(
            f"{name}: index 0 never occurs, so its words may be counted from 1. "
            "Give --gold-base 1 or --gold-base 0."
        )
    from_one = base == 1 or (wpt and base is None)

    def gold() -> Iterator[Gold]:
        return (Gold(*map(_lowered, pair)) if from_one else pair for pair in written())

    as_written = [pair.sure for pair in islice(written(), len(sample))]
    sure, allowed = zip(*islice(gold(), len(sample)), strict=True)
    # Where words count from 1, index 0 stands for no word. But the file may count from 0.
    if wpt and zero_line and base is None and _hits(sample, as_written) > _hits(sample, sure):
        raise UserError(
            f"{name} fits the links better when it counts words from 0, which is unusual in this "
            "format. Give --gold-base 0, or 1 if index 0 stands for no word."
        )
    if not wpt and zero_line and base == 1 and not fits_clearly_better(sample, as_written, sure):
        raise UserError(f"{name}, line {zero_line}: index 0 occurs, but --gold-base is 1.")
    if reverse is None and fits_clearly_better(sample, allowed, map(swapped, allowed)):
        raise UserError(
            f"{name} fits the links better when it is read as target-source. Give --gold-reversed "
            "if it is, or --no-gold-reversed if it is not."
        )
    if base is None and fits_clearly_better(sample, sure, map(_lowered, sure)):
        raise UserError(
            f"{name} fits the links better when its indices are lowered by 1. Check what both "
            "files count from, and give --gold-base."
        )
    return gold()


def _hits(sample: list[Links], gold: Iterable[Links]) -> int:
    return sum(len(links & sure) for links, sure in zip(sample, gold, strict=True))


def _lowered(links: Links) -> Links:
    return {(i - 1, j - 1) for i, j in links if i and j}


def _parse_pharaoh(text: Text) -> Iterator[Gold]:
    for number, line in enumerate(text, 1):
        sure, possible = parse_gold(line, text.name, number)
        yield Gold(sure, sure | possible)


def _wpt_rows(text: Text) -> Iterator[tuple[int, Link, bool]]:
    """Yield a sentence's number, a link, and whether it is sure."""
    for number, line in enumerate(text, 1):
        if not line.strip():
            continue
        if (row := _WPT_ROW.fullmatch(line)) is None or int(row[1]) == 0:
            raise UserError(
                f"{text.name}, line {number}: not a row such as `1 2 3 S`, counted from 1."
            )
        yield int(row[1]), (int(row[2]), int(row[3])), row[4] != "P"


def _parse_wpt(text: Text, scored: Text) -> Iterator[Gold]:
    if not scored.filled <= (last := max(row[0] for row in _wpt_rows(text))) <= scored.lines:
        raise UserError(
            f"{text.name} has {last:,} sentences but the links have {scored.lines:,} lines."
        )
    in_order = all(first[0] <= second[0] for first, second in pairwise(_wpt_rows(text)))
    rows = _wpt_rows(text) if in_order else sorted(_wpt_rows(text))
    done = 0
    for sentence, group in groupby(rows, key=lambda row: row[0]):
        yield from (Gold(set(), set()) for _ in range(done + 1, sentence))
        links = [(link, sure) for _, link, sure in group]
        yield Gold({link for link, sure in links if sure}, {link for link, _ in links})
        done = sentence
