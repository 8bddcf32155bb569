"""What `eal train` is asked for, and the texts that it names."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from eal_nmt.data import synthetic
from eal_nmt.data.formats.corpus import Bitext, Files, Reader
from eal_nmt.data.formats.lines import is_pipe
from eal_nmt.recipes import Asked, gather
from eal_nmt.settings import POSITIVE
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import say


class Texts(NamedTuple):
    train: list[Bitext]
    valid: list[Bitext]
    test: list[Bitext]


@dataclass(frozen=True)
class Request:
    train: Sequence[Files]
    valid: Sequence[Files]  # with none, some of `train` is held out
    test: Sequence[Files]
    out: Path
    asked: Asked
    init_from: Path | None = None
    device: str = "auto"
    subwords: Path | None = None  # a SentencePiece model, in place of learning one
    to_be_continued: bool = False  # it is a warm-up, whose copies validate its last update

    def require_files(self, readers: str) -> None:
        paths = (path for files in (*self.train, *self.valid, *self.test) for path in files.paths())
        if pipe := next(filter(is_pipe, paths), None):
            raise UserError(f"{pipe} is a pipe, which {readers} cannot all read. Use a file.")

    def languages(self) -> list[str]:
        return sorted({files.language for files in self.train if files.language is not None})

    def read(self, reader: Reader) -> Texts:
        """Check all corpora now, so that a bad test set does not come to light days later."""
        if not self.train:
            raise UserError("there is no corpus to train on.")
        if len({files.links is None for files in self.train}) > 1:
            raise UserError("either every training corpus has links, or none has.")
        if all(files.back_translated for files in self.train):
            raise UserError("only back-translated sources get a tag, so give real pairs as well.")
        if self.subwords and self.init_from:
            raise UserError("--init-from keeps that run's subwords, so leave out --subwords.")
        for files in self.train:
            if not POSITIVE.holds(files.weight):
                raise UserError(f"a corpus's weight must be above 0, not {files.weight!r}.")
        if any(files.back_translated or files.weight != 1 for files in (*self.valid, *self.test)):
            raise UserError("only a training corpus has a weight, or is back-translated.")
        texts = Texts(*(list(map(reader.corpus, c)) for c in (self.train, self.valid, self.test)))
        for files in (*self.train, *self.valid, *self.test):
            if files.language is None and self.languages():
                raise UserError(
                    f"the corpus {files.source} needs its target's language after it, since other "
                    "corpora have one."
                )
            if files.language not in (None, *self.languages()):
                raise UserError(f"no training corpus has the language {files.language}.")
        return texts


def write_demo(out: Path, device: str) -> Request:
    """Write a synthetic corpus, and return the request that trains and tests on it."""
    data, sizes = out / "data", {"train": 10_000, "valid": 200, "test": 200}
    synthetic.write_corpus(data, sizes)
    say(f"a synthetic corpus and its true links are in {data}")
    train, valid, test = ([Files(data / f"{name}.src", data / f"{name}.tgt")] for name in sizes)
    asked = gather(None, "demo", None, {})
    return Request(train, valid, test, out / "run", asked, device=device)
