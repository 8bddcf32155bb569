"""Gold links in their usual formats, and the alignment error rate of Och and Ney."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, islice, repeat
from typing import NamedTuple

from eal_nmt.data.formats.corpus import Files
from eal_nmt.data.formats.text import Text, require_parallel
from eal_nmt.data.links import Links, fits_clearly_better, parse_gold, swapped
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


def read_gold(
    text: Text, scored: Text, sample: list[Links], base: int | None, reverse: bool | None
) -> Iterator[Gold]:
    """Yield the gold for each line of `scored`. A `base` or `reverse` of None refuses doubt.

    `sample` holds the first lines of `scored`, which show whether the gold is read rightly.
    """
    name = text.name
    wpt = _parse_wpt(text, scored)
    if not wpt and (text.filled > scored.lines or scored.filled > text.lines):
        require_parallel(scored.name, scored.lines, name, text.lines)

    def written() -> Iterator[Gold]:
        padded = chain(wpt or _parse_pharaoh(text), repeat(Gold(set(), set())))  # for blank lines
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


def _parse_wpt(text: Text, scored: Text) -> list[Gold] | None:
    """Return None for a text in another format."""
    if not _WPT_ROW.fullmatch(next(filter(str.strip, text), "")):
        return None
    sentences = defaultdict[int, Gold](lambda: Gold(set(), set()))
    for number, line in enumerate(text, 1):
        if (row := _WPT_ROW.fullmatch(line)) and int(row[1]):
            gold, link = sentences[int(row[1])], (int(row[2]), int(row[3]))
            gold.allowed.add(link)
            if row[4] != "P":
                gold.sure.add(link)
        elif line.strip():
            raise UserError(
                f"{text.name}, line {number}: not a row such as `1 2 3 S`, counted from 1."
            )
    if not scored.filled <= (last := max(sentences)) <= scored.lines:
        raise UserError(
            f"{text.name} has {last:,} sentences but the links have {scored.lines:,} lines."
        )
    return [sentences[number] for number in range(1, last + 1)]
