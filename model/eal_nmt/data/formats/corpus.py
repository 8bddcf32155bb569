"""The one reader of corpora, for every command and the API."""

import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from eal_nmt.data.formats.columns import Columns, choose_columns
from eal_nmt.data.formats.lines import (
    STDIN,
    as_bytes,
    in_chunks,
    is_live,
    is_pipe,
    read_bursts,
    read_lines,
)
from eal_nmt.data.formats.rows import Spec, form_of, quoting_of
from eal_nmt.data.formats.text import Text, parallel, scan
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import AnyPath, as_path, naming_failures
from eal_nmt.system.progress import excerpt, say

LANGUAGE = re.compile(r"[A-Za-z][\w-]{0,31}")
SOURCE, TARGET = 0, 1


class Files(NamedTuple):
    """A corpus as the user names it. Each name may end in a form and columns, as `a.csv:de,en`."""

    source: AnyPath
    target: AnyPath | None = None  # with none, `source` holds both sides
    language: str | None = None  # the target's, in a run with language tags
    links: AnyPath | None = None  # for JointAlign
    weight: float = 1.0  # in training, the factor on its share of each epoch
    back_translated: bool = False  # its sources are a model's, and get a tag that says so

    def paths(self) -> list[Path]:
        return paths_of([self.source, self.target, self.links])


Corpus = AnyPath | tuple[AnyPath, AnyPath] | Files


class Bitext(NamedTuple):
    """A corpus whose files have been checked."""

    name: str
    source: Text
    target: Text
    files: Files
    links: Text | None = None

    @property
    def language(self) -> str | None:
        return self.files.language

    def pairs(self) -> Iterator[tuple[str, str]]:
        return zip(self.source, self.target, strict=True)


def as_files(corpus: Corpus) -> Files:
    return Files(*corpus) if isinstance(corpus, tuple) else Files(corpus)


def paths_of(names: Iterable[AnyPath | None]) -> list[Path]:
    return [Spec.parse(as_path(name)).path for name in names if name is not None]


def holds_pairs(name: AnyPath) -> bool:
    """Whether a file is a corpus by itself. Of a pipe, only the name can tell."""
    spec = Spec.parse(Path(name))
    if spec.columns or is_pipe(spec.path):
        return len(spec.columns) == 2 or (not spec.columns and spec.form not in (None, "lines"))
    columns = _columns(spec, spec.path)
    return columns is not None and len(columns.keys) == 2


class Reader:
    """Opens files as texts. A pipe can be read only once, so `scratch` gets a copy of it."""

    def __init__(self, scratch: Path, quiet: bool = False) -> None:
        self._scratch, self._quiet, self._stdin_read = scratch, quiet, False
        self._copies: dict[Path, Path] = {}  # of pipes that `stream` has read to their end

    def corpus(self, files: Files) -> Bitext:
        if files.language is not None and not LANGUAGE.fullmatch(files.language):
            raise UserError(
                f"{files.language!r} is not a language tag such as de or pt-BR. "
                "A corpus is one file or two and, if you like, its target's language."
            )
        if files.target is None:
            spec, path = self._open(files.source)
            columns = _columns(spec, path, one_file=True)
            if columns is None or len(columns.keys) != 2:
                raise UserError(
                    f"{spec.name} does not hold a source and a target. Give two files, SRC TGT, or "
                    f"a table's form and two columns, as in {spec.spelt('csv', '1,2')}."
                )
            name, sides = spec.name, scan([f"{spec.name}:{key}" for key in columns.keys], columns)
        else:
            sides = [self.side(files.source), self.side(files.target)]
            name = f"{sides[SOURCE].name} and {sides[TARGET].name}"
        texts = parallel(*sides, *([] if files.links is None else [self.links(files.links)]))
        bitext = Bitext(name, texts[SOURCE], texts[TARGET], files, *texts[2:])
        self._show(f"{name}: the first pair is", bitext.pairs())
        return bitext

    def side(self, name: AnyPath, role: int | None = None) -> Text:
        """Open one side. Of a file that holds both, take the `role`'s, or with none refuse."""
        texts = self.sides(name)
        if len(texts) > 1 and role is None:
            spec = Spec.parse(Path(name))
            raise UserError(
                f"{spec.name} holds a source and a target, so it is a corpus by itself. Give it "
                f"alone, or name one column, as in {spec.spelt('2')}."
            )
        return texts[min(role or 0, len(texts) - 1)]

    def sides(self, name: AnyPath) -> list[Text]:
        """Open a file where plain text is expected: one side, or both if it is a corpus."""
        spec, path = self._open(name)
        if not (spec.columns or spec.named_form()) and form_of(spec, path) == "tsv":
            raise UserError(
                f"{spec.name} has tabs in most lines, as a corpus or several references would. "
                f"Give a column as {spec.spelt('1')}, or whole lines as {spec.spelt('lines')}."
            )
        if (columns := _columns(spec, path)) is None:
            return [_plain(spec, path)]
        texts = scan([f"{spec.name}:{key}" for key in columns.keys], columns)
        self._show(f"{spec.name}: the first row is", columns())
        return texts

    def stream(self, name: AnyPath, role: int) -> Text | Iterator[list[str]]:
        """Open one side. If it is plain text from a pipe, yield its lines as they come."""
        spec = Spec.parse(Path(name))
        if spec.columns or spec.named_form() not in (None, "lines") or not is_live(spec.path):
            return self.side(name, role)
        self._claim(spec)
        return self._as_it_comes(name, spec, role)

    def _as_it_comes(self, name: AnyPath, spec: Spec, role: int) -> Iterator[list[str]]:
        bursts = read_bursts(spec.path)
        for first in bursts:
            if not any(map(str.strip, first)):
                yield first
            elif form_of(spec, self._copied([first])) == "lines":
                yield from chain([first], bursts)
            else:
                say(
                    f"note: {spec.name} looks like a table, so it is read to its end first. For "
                    f"plain text, name it {spec.spelt('lines')}."
                )
                self._copies[spec.path] = self._copied(chain([first], bursts))
                yield from in_chunks(self.side(name, role), 2**17)

    def links(self, name: AnyPath) -> Text:
        """Open a file of links, or one column of a table."""
        spec = Spec.parse(Path(name))
        return self.side(name) if spec.columns else _plain(*self._open(name))

    def _open(self, name: AnyPath) -> tuple[Spec, Path]:
        spec = Spec.parse(Path(name))
        if len(spec.columns) > 2:
            raise UserError(f"{name}: give one column, or those of the source and the target.")
        if not is_pipe(spec.path):
            return spec, spec.path
        if spec.path in self._copies:
            return spec, self._copies.pop(spec.path)
        self._claim(spec)
        return spec, self._copied(in_chunks(read_lines(spec.path), 2**16))

    def _claim(self, spec: Spec) -> None:
        if spec.path == STDIN and self._stdin_read:
            raise UserError("standard input (-) can stand for only one file.")
        self._stdin_read |= spec.path == STDIN

    def _copied(self, chunks: Iterable[list[str]]) -> Path:
        with (
            naming_failures(self._scratch),
            tempfile.NamedTemporaryFile(dir=self._scratch, delete=False) as copy,
        ):
            copy.writelines(map(as_bytes, chunks))
        return Path(copy.name)

    def _show(self, label: str, rows: Iterable[Sequence[str]]) -> None:
        filled = (row for row in rows if all(map(str.strip, row)))
        if not self._quiet and (first := next(filled, None)):
            say(f"{label} {' and '.join(map(excerpt, first))}")


@contextmanager
def reading(quiet: bool = False) -> Iterator[Reader]:
    """Yield a reader. Its texts can be read until the block ends."""
    with tempfile.TemporaryDirectory() as scratch:
        yield Reader(Path(scratch), quiet)


def _plain(spec: Spec, path: Path) -> Text:
    return scan([spec.name], lambda: zip(read_lines(path, spec.name)))[0]


def _columns(spec: Spec, path: Path, one_file: bool = False) -> Columns | None:
    form = form_of(spec, path)
    if form == "lines" and one_file and not spec.form:
        # Too few of its lines have a tab. If the first has, the others are at fault.
        form = "tsv" if "\t" in next(filter(str.strip, read_lines(path)), "") else form
    if form == "tsv" and not spec.form:
        form = quoting_of(spec, path)
    return None if form == "lines" else choose_columns(spec, form, path)
