"""Calls on text alone."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from eal_nmt.api import Corpora, as_list, as_path
from eal_nmt.data import words
from eal_nmt.data.formats.corpus import reading
from eal_nmt.data.references import read_scored
from eal_nmt.settings import one_of, require
from eal_nmt.system.files import AnyPath

if TYPE_CHECKING:
    from eal_nmt.bleu import Scores
    from eal_nmt.data.check import Check


def score(hypotheses: AnyPath, *references: AnyPath, tokenize: str | None = None) -> "Scores":
    """Return BLEU and chrF of a file, against one file of references or several."""
    from eal_nmt import bleu

    with reading() as reader:
        translations, *reference_texts = read_scored(reader, hypotheses, references)
        return bleu.score(translations, reference_texts, tokenize)


def check(corpus: Corpora, *, against: Corpora = None) -> "list[Check]":
    """Describe each corpus, and count how much of each set in `against` it holds."""
    from eal_nmt.data.check import check_corpus
    from eal_nmt.data.overlap import keys_of

    with reading() as reader:
        others = map(reader.corpus, as_list(against))
        keys = {other.name: keys_of(other.source, other.target) for other in others}
        return [check_corpus(reader.corpus(files), keys) for files in as_list(corpus)]


def tokenize(file: AnyPath = "-") -> Iterator[list[str]]:
    """Yield the words of each line of raw text."""
    with reading() as reader:
        yield from map(words.tokenize, reader.side(file))


def download(name: str, out: AnyPath | None = None, *, url: str | None = None) -> Path:
    """Fetch and check a public corpus, and return its folder."""
    from eal_nmt.data.download import MULTI30K_URL, download_multi30k

    require(one_of("multi30k"), name=name)
    folder = as_path(out) or Path("data", name)
    download_multi30k(folder, url or MULTI30K_URL)
    return folder
