"""Counts of what is in a corpus, made in bounded memory."""

import unicodedata
from collections import Counter
from typing import NamedTuple

import numpy as np

from eal_nmt.data.formats.corpus import Bitext
from eal_nmt.data.formats.lines import in_chunks
from eal_nmt.data.formats.text import Text
from eal_nmt.data.overlap import Keys, Overlap, keys_of, overlap
from eal_nmt.system.progress import Progress, counted, name_lines, printable

_LOPSIDED = 2.5
_SLACK_BYTES = 10  # so that "No." beside "Certainly not." is in proportion
_EXAMPLES = 5


class Finding(NamedTuple):
    pairs: int
    lines: list[int]  # the first few, from 1


class Side(NamedTuple):
    words: dict[str, float]  # in a line: the `mean`, `median`, `99%` and `longest`
    scripts: dict[str, float]  # each one's share of the letters


class Check(NamedTuple):
    name: str
    pairs: int
    findings: dict[str, Finding]  # `empty`, `repeated`, `copied` and `badly proportioned`
    source: Side
    target: Side
    overlaps: dict[str, Overlap]  # for each other set, how much of it this corpus has

    def __str__(self) -> str:
        lines = [f"{self.name}: {counted(self.pairs, 'pair')}"]
        for kind, (count, first) in self.findings.items():
            where = f"  {name_lines(first)}" if count else ""
            if count > len(first):
                where += ", ..."
            lines.append(f"  {kind:<20}{count:>10,} {count / self.pairs:7.2%}{where}")
        for name, side in (("source", self.source), ("target", self.target)):
            words = ", ".join(f"{figure} {value:g}" for figure, value in side.words.items())
            scripts = ", ".join(f"{script} {share:.1%}" for script, share in side.scripts.items())
            lines += [f"  {name} words: {words}", f"  {name} scripts: {scripts or 'no letters'}"]
        lines += [f"  overlap with {name}: {counts}" for name, counts in self.overlaps.items()]
        return "\n".join(map(printable, lines))


def check_corpus(corpus: Bitext, against: dict[str, Keys]) -> Check:
    with Progress(f"checking {corpus.name}", 4) as progress:
        keys = keys_of(corpus.source, corpus.target)
        progress.advance()
        source, target = _describe(corpus.source), _describe(corpus.target)
        progress.advance(2)
        lopsided = _lopsided(corpus)
    filled = keys.filled()
    repeated = filled.copy()
    # The factor tells a pair from its reverse. The first of equal pairs is no repeat.
    repeated[np.unique(keys.source * np.uint64(3) + keys.target, return_index=True)[1]] = False
    hits = {
        "empty": ~filled,
        "repeated": repeated,
        "copied": filled & (keys.source == keys.target),
        "badly proportioned": filled & lopsided,
    }
    findings = {
        kind: Finding(int(hit.sum()), (np.flatnonzero(hit)[:_EXAMPLES] + 1).tolist())
        for kind, hit in hits.items()
    }
    overlaps = {name: overlap(other, [keys]) for name, other in against.items()}
    return Check(corpus.name, corpus.source.lines, findings, source, target, overlaps)


def _lopsided(corpus: Bitext) -> np.ndarray:
    """Compare each pair's proportion with the whole corpus's, since languages differ in length."""
    usual = corpus.target.size / corpus.source.size
    proportions = (
        (len(target.encode()) + _SLACK_BYTES) / (usual * len(source.encode()) + _SLACK_BYTES)
        for source, target in corpus.pairs()
    )
    return np.fromiter((not 1 / _LOPSIDED <= value <= _LOPSIDED for value in proportions), bool)


def _describe(text: Text) -> Side:
    lengths: Counter[int] = Counter()
    characters: Counter[str] = Counter()
    for chunk in in_chunks(text, 2**16):
        lengths.update(len(line.split()) for line in chunk)
        characters.update("".join(chunk))
    values = sorted(lengths)
    shares = np.cumsum([lengths[value] for value in values]) / text.lines
    words = {
        "mean": round(sum(value * count for value, count in lengths.items()) / text.lines, 1),
        "median": values[np.searchsorted(shares, 0.5)],
        "99%": values[np.searchsorted(shares, 0.99)],
        "longest": values[-1],
    }
    scripts: Counter[str] = Counter()
    for character, count in characters.items():
        if character.isalpha():
            letter = unicodedata.normalize("NFKC", character)[0]
            script = unicodedata.name(letter, "unnamed").split()[0].partition("-")[0].title()
            scripts["Han" if script == "Cjk" else script] += count
    return Side(words, {script: n / scripts.total() for script, n in scripts.most_common(5)})
