"""Calls on text alone."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from eal_nmt.api import Corpora, as_list, require
from eal_nmt.data import words
from eal_nmt.data.formats.corpus import SOURCE, TARGET, AnyPath, reading
from eal_nmt.data.formats.rows import HEAD, Spec
from eal_nmt.data.formats.text import Text, parallel
from eal_nmt.settings import one_of
from eal_nmt.system.errors import UserError

if TYPE_CHECKING:
    from eal_nmt.bleu import Scores
    from eal_nmt.data.check import Check


def score(hypotheses: AnyPath, *references: AnyPath, tokenize: str | None = None) -> "Scores":
    """Return BLEU and chrF of a file, against one file of references or several."""
    from eal_nmt import bleu

    if not references:
        raise UserError("give a file of references.")
    with reading() as reader:
        own, right = reader.side(hypotheses, TARGET), []
        for name in references:
            sides = reader.sides(name)
            spec = Spec.parse(Path(name))
            if len(sides) > 1 and not spec.columns and _shares_words(own, sides[SOURCE]):
                raise UserError(
                    f"both columns of {spec.name} are like the translations. For two references "
                    f"give {spec.spelt('1')} {spec.spelt('2')}, and for one only its column."
                )
            right.append(sides[-1])
        own, *right = parallel(own, *right)
        return bleu.score(own, right, tokenize)


def check(corpus: Corpora, *, against: Corpora = None) -> "list[Check]":
    """Describe each corpus, and count how much of each set in `against` it holds."""
    from eal_nmt.data import check as checking
    from eal_nmt.data.overlap import keys_of

    with reading() as reader:
        others = map(reader.corpus, as_list(against))
        keys = {other.name: keys_of(other.source, other.target) for other in others}
        return [checking.check(reader.corpus(files), keys) for files in as_list(corpus)]


def tokenize(file: AnyPath = "-") -> Iterator[list[str]]:
    """Yield the words of each line of raw text."""
    with reading() as reader:
        yield from map(words.tokenize, reader.side(file))


def download(name: str, out: AnyPath | None = None, *, url: str | None = None) -> Path:
    """Fetch and check a public corpus, and return its folder."""
    from eal_nmt.data.download import MULTI30K_URL, download_multi30k

    require(one_of("multi30k"), name=name)
    folder = Path("data", name) if out is None else Path(out)
    download_multi30k(folder, url or MULTI30K_URL)
    return folder


def _shares_words(hypotheses: Text, other: Text) -> bool:
    """A source has few of its translation's words, and a reference has many."""
    pairs = [
        (a.split(), set(b.split())) for a, b in islice(zip(hypotheses, other, strict=False), HEAD)
    ]
    shared = sum(word in theirs for ours, theirs in pairs for word in ours)
    return 3 * shared > sum(len(ours) for ours, _ in pairs)
