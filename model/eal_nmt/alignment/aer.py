"""The alignment error rate of Och and Ney, against gold links in their usual forms."""

import re
from pathlib import Path
from typing import NamedTuple

from eal_nmt.data import links as pharaoh
from eal_nmt.data.links import Links, fits_clearly_better, swapped
from eal_nmt.data.text import name_of, read_lines, require_one_stdin, require_parallel
from eal_nmt.system.errors import UserError

# WPT 2003: sentence, source word, target word, then optionally S or P and a confidence.
_WPT_ROW = re.compile(
    r"\s*([0-9]{1,9})\s+([0-9]{1,9})\s+([0-9]{1,9})(?:\s+([SP]))?(?:\s+[0-9.]+)?\s*"
)


class Gold(NamedTuple):
    sure: list[Links]
    allowed: list[Links]  # the sure and the possible ones


class Rates(NamedTuple):
    """In percent."""

    aer: float
    precision: float
    recall: float

    def __str__(self) -> str:
        return f"AER {self.aer:.2f}  precision {self.precision:.2f}  recall {self.recall:.2f}"


def rates(found: list[Links], gold: Gold) -> Rates:
    on_sure, on_allowed = _hits(found, gold.sure), _hits(found, gold.allowed)
    count, sure = sum(map(len, found)), sum(map(len, gold.sure))
    return Rates(
        100 * (1 - (on_sure + on_allowed) / (count + sure)),
        100 * on_allowed / max(count, 1),
        100 * on_sure / sure,
    )


def score_files(
    links_path: Path, gold_path: Path, base: int | None = None, reverse: bool | None = None
) -> Rates:
    """Score a file of links. If `base` or `reverse` is None and the files leave doubt, refuse."""
    require_one_stdin([links_path, gold_path])
    found = read_links(links_path)
    gold = read_gold(gold_path, found, name_of(links_path), base, reverse)
    if not any(gold.sure):
        raise UserError(f"{name_of(gold_path)} has no sure link, so there is no recall to measure.")
    return rates(found, gold)


def read_links(path: Path) -> list[Links]:
    found = [pharaoh.parse(line, path, n) for n, line in enumerate(read_lines(path), 1)]
    pharaoh.require_counted_from_zero(found, path)
    return found


def read_gold(
    gold_path: Path, found: list[Links], found_name: str, base: int | None, reverse: bool | None
) -> Gold:
    """Read the gold for the lines of `found`, whose links show whether it is read rightly."""
    lines, name = list(read_lines(gold_path)), name_of(gold_path)
    wpt = _WPT_ROW.fullmatch(next((line for line in lines if line.strip()), "")) is not None
    if not wpt:
        require_parallel(found_name, len(found), name, len(lines))
    written = _parse_wpt(lines, name, len(found)) if wpt else _parse_pharaoh(lines, gold_path)
    if reverse:
        written = Gold(*([swapped(links) for links in lines] for lines in written))
    lowered = Gold(*map(_lowered, written))
    zero = next((n for n, links in enumerate(written.allowed, 1) if any(0 in k for k in links)), 0)
    if base is None and not (wpt or zero) and any(written.allowed):
        raise UserError(
            f"{name}: index 0 never occurs, so its words may be counted from 1. "
            "Give --gold-base 1 or --gold-base 0."
        )
    gold = lowered if base == 1 or (wpt and base is None) else written

    # Where words count from 1, index 0 stands for no word. But the file may count from 0.
    if wpt and zero and base is None and _hits(found, written.sure) > _hits(found, gold.sure):
        raise UserError(
            f"{name} fits the links better when it counts words from 0, which is unusual in this "
            "form. Give --gold-base 0, or 1 if index 0 stands for no word."
        )
    if not wpt and zero and base == 1 and not fits_clearly_better(found, written.sure, gold.sure):
        raise UserError(f"{name}, line {zero}: index 0 occurs, but --gold-base is 1.")
    if reverse is None and fits_clearly_better(found, gold.allowed, map(swapped, gold.allowed)):
        raise UserError(
            f"{name} fits the links better when it is read as target-source. Give --gold-reversed "
            "if it is, or --no-gold-reversed if it is not."
        )
    if base is None and fits_clearly_better(found, gold.sure, _lowered(gold.sure)):
        raise UserError(
            f"{name} fits the links better when its indices are lowered by 1. Check what both "
            "files count from, and give --gold-base."
        )
    return gold


def _hits(found: list[Links], right: list[Links]) -> int:
    return sum(len(links & own) for links, own in zip(found, right, strict=True))


def _lowered(lines: list[Links]) -> list[Links]:
    return [{(i - 1, j - 1) for i, j in links if i and j} for links in lines]


def _parse_pharaoh(lines: list[str], path: Path) -> Gold:
    marked = [pharaoh.parse_marked(line, path, number) for number, line in enumerate(lines, 1)]
    return Gold([sure for sure, _ in marked], [sure | possible for sure, possible in marked])


def _parse_wpt(lines: list[str], name: str, sentences: int) -> Gold:
    gold, last = Gold([set() for _ in range(sentences)], [set() for _ in range(sentences)]), 0
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        if (row := _WPT_ROW.fullmatch(line)) is None or int(row[1]) == 0:
            raise UserError(f"{name}, line {number}: not a row such as `1 2 3 S`, counted from 1.")
        sentence, link = int(row[1]), (int(row[2]), int(row[3]))
        last = max(last, sentence)
        if sentence <= sentences:
            gold.allowed[sentence - 1].add(link)
            if row[4] != "P":
                gold.sure[sentence - 1].add(link)
    if last != sentences:
        raise UserError(f"{name} has {last:,} sentences but the links have {sentences:,} lines.")
    return gold
