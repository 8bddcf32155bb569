"""Parallel corpora: from a pair of files to the pairs that can be trained on."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from eal_nmt.data import cache, guides, tsv
from eal_nmt.data.cache import Encoded
from eal_nmt.data.subwords import Subwords
from eal_nmt.data.text import Text, require_parallel, scan
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import counted, name_lines, say

LANGUAGE = re.compile(r"[A-Za-z][\w-]{0,31}")


class Files(NamedTuple):
    """A corpus as the user names it."""

    source: Path
    target: Path | None = None  # with none, `source` is TSV and holds both sides
    language: str | None = None  # the target's, in a run with language tags
    links: Path | None = None  # for JointAlign

    def paths(self) -> list[Path]:
        return [path for path in (self.source, self.target, self.links) if path is not None]


class Bitext(NamedTuple):
    """A corpus whose files have been checked."""

    source: Text
    target: Text
    language: str | None
    links: Text | None = None
    held_out: tuple[int, ...] = ()  # lines, from 0, that validate and are not trained on

    @property
    def name(self) -> str:
        if self.source.column is not None:
            return f"the columns of {self.source.name}"
        return f"{self.source.name} and {self.target.name}"


@dataclass(frozen=True)
class Corpus:
    source: Encoded
    target: Encoded
    prefix: list[int]  # the language tag, if any
    lines: np.ndarray  # the pairs in use, as line numbers from 0
    skipped: dict[str, list[int]] = field(default_factory=dict)  # by reason, line numbers from 1
    links: Encoded | None = None  # for each line: source subword, target subword, and so on

    def __len__(self) -> int:
        return len(self.lines)

    def lengths(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the subwords of each pair's source and target, without marks."""
        source, target = (
            np.diff(side.offsets)[self.lines].astype(np.int16)
            for side in (self.source, self.target)
        )
        return source, target


def scan_bitext(files: Files, scratch: Path) -> Bitext:
    if files.language is not None and not LANGUAGE.fullmatch(files.language):
        raise UserError(
            f"{files.language!r} is not a language tag such as de or pt-BR. "
            "A corpus is two files and, if you like, its target's language."
        )
    source = scan(files.source, scratch)
    if files.target is None:
        source, target = tsv.columns(source)
    else:
        target = scan(files.target, scratch)
    links = None if files.links is None else scan(files.links, scratch)
    for text in filter(None, (target, links)):
        require_parallel(source.name, source.lines, text.name, text.lines)
    return Bitext(source, target, files.language, links)


def load_corpus(bitext: Bitext, subwords: Subwords, max_tokens: int) -> Corpus:
    """Encode a corpus, and leave out and name the pairs that are blank or too long."""
    sides = cache.encoded(bitext.source, subwords), cache.encoded(bitext.target, subwords)
    blank, long, held = np.zeros((3, bitext.source.lines), bool)
    held[list(bitext.held_out)] = True
    for side in sides:
        lengths = np.diff(side.offsets)
        blank |= lengths == 0
        long |= lengths > max_tokens
    long &= ~blank
    reasons = {"a blank side": blank, f"over {max_tokens} subwords (data.max_tokens)": long}
    reasons["a source that is held out for validation"] = held & ~(blank | long)
    lines = np.flatnonzero(~(blank | long | held)).astype(np.uint32)
    skipped = {why: (np.flatnonzero(hit) + 1).tolist() for why, hit in reasons.items() if hit.any()}
    if len(lines) == 0:
        raise UserError(f"{bitext.name} hold no usable pair: each has {' or '.join(skipped)}.")
    for reason, numbers in skipped.items():
        pairs = counted(len(numbers), "pair")
        say(f"{bitext.name}: skipped {pairs} with {reason}: {name_lines(numbers)}")
    links = None
    if bitext.links is not None:
        links = guides.subword_links(
            bitext.source, bitext.target, bitext.links, subwords, max_tokens
        )
    return Corpus(*sides, subwords.prefix(bitext.language), lines, skipped, links)


def sampling_shares(sizes: list[int], temperature: float) -> list[float]:
    """Return each corpus's share of an epoch."""
    tempered = [size ** (1 / temperature) for size in sizes]
    return [value / sum(tempered) for value in tempered]
