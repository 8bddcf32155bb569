"""The one reader of corpora, for every command and the API."""

import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from eal_nmt.data.formats import lines
from eal_nmt.data.formats.delimited import PIPES, open_delimited
from eal_nmt.data.formats.jsonl import open_jsonl
from eal_nmt.data.formats.spec import HEAD, Spec, Table
from eal_nmt.data.formats.text import Text, parallel, scan
from eal_nmt.data.formats.tmx import open_tmx
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import AnyPath, naming_failures
from eal_nmt.system.progress import excerpt, say

LANGUAGE = re.compile(r"[A-Za-z][\w-]{0,31}")
SOURCE, TARGET = 0, 1
_MARKUP = re.compile(r"\s*<(\?xml|!DOCTYPE|tmx|xliff|mteval|(src|ref|tst)set|(doc|seg) \w+=)", re.I)


class Files(NamedTuple):
    """A corpus as the user names it. A name may end in a format and columns, as `a.csv:de,en`."""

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
    if isinstance(corpus, list) or (isinstance(corpus, tuple) and not 1 <= len(corpus) <= 6):
        raise UserError(
            "a corpus is the name of one file, a tuple of two names or Files(...), not a "
            f"{type(corpus).__name__} of {len(corpus):,}. Text must be in files for this call."
        )
    return Files(*corpus) if isinstance(corpus, tuple) else Files(corpus)


def paths_of(names: Iterable[AnyPath | None]) -> list[Path]:
    return [Spec.parse(name).path for name in names if name is not None]


def holds_pairs(name: AnyPath) -> bool:
    """Whether a file is a corpus by itself. Of a pipe, only the name can tell."""
    spec = Spec.parse(name)
    if spec.columns:
        return len(spec.columns) == 2
    if lines.is_pipe(spec.path):
        return spec.format not in (None, "lines")
    table = _open_table(spec)
    return table is not None and len(table.keys) == 2


class Reader:
    """Opens files as texts. A pipe can be read only once, so `scratch` gets a copy of it."""

    def __init__(self, scratch: Path, quiet: bool = False) -> None:
        self._scratch, self._quiet, self._stdin_read = scratch, quiet, False
        self._directions: dict[tuple[str | None, ...], Spec] = {}  # by tag, source and target

    def corpus(self, files: Files, is_glossary: bool = False) -> Bitext:
        if files.language is not None and not LANGUAGE.fullmatch(str(files.language)):
            raise UserError(
                f"{files.language!r} is not a language tag such as de or pt-BR. "
                "A corpus is one file or two and, if you like, its target's language."
            )
        if files.target is None:
            spec = self._open(files.source)._replace(is_glossary=is_glossary)
            name, texts = spec.name, self._both_sides(spec, files.language)
        else:
            texts = [self.side(files.source), self.side(files.target)]
            name = " and ".join(text.name for text in texts)
        if files.links is not None:
            texts.append(self.links(files.links))
        source, target, *links = parallel(*texts)
        bitext = Bitext(name, source, target, files, *links)
        self._show(f"{name}: the first pair is", bitext.pairs())
        return bitext

    def _both_sides(self, spec: Spec, language: str | None) -> list[Text]:
        table = _open_table(spec)
        if table is None or len(table.keys) != 2:
            raise UserError(
                f"{spec.name} does not hold a source and a target. Give two files, SRC TGT, or a "
                f"table's format and two columns, as in "
                f"{spec.spelt('1', '2', format='csv' if table is None else None)}."
            )
        # A translation memory's own direction may be the reverse of the other corpora's.
        other = self._directions.get((language, *table.keys[::-1]))
        if other and not (spec.columns and other.columns) and not table.keys[0].isdecimal():
            raise UserError(
                f"{spec.name} and {other.name} have {' and '.join(table.keys)} in either order. "
                f"Name the source and then the target for both, as in {spec.spelt(*table.keys)}."
            )
        self._directions[language, *table.keys] = spec
        return _texts(spec, table)

    def side(self, name: AnyPath | Spec, role: int | None = None) -> Text:
        """Open one side. Of a file that holds both, take the `role`'s, or with none refuse."""
        spec = self._open(name)
        texts = self.sides(spec)
        if len(texts) == 1:
            return texts[0]
        if role is None:
            raise UserError(
                f"{spec.name} holds a source and a target, so it is a corpus by itself. Give it "
                f"alone, or name one column, as in {spec.spelt('2')}."
            )
        return texts[role]

    def sides(self, name: AnyPath | Spec) -> list[Text]:
        """Open a file where plain text is expected: one side, or both if it is a corpus."""
        spec = self._open(name)
        if not (spec.columns or spec.named_format()) and _format_of(spec, spec.lines()) == "tsv":
            raise UserError(
                f"{spec.name} has tabs in most lines, as a corpus or several references would. "
                f"Give a column as {spec.spelt('1')}, or lines as {spec.spelt(format='lines')}."
            )
        if (table := _open_table(spec)) is None:
            return [scan(spec.name, spec.lines)]
        texts = _texts(spec, table)
        self._show(f"{spec.name}: the first row is", table.rows())
        return texts

    def stream(self, name: AnyPath, role: int) -> Text | Iterator[list[str]]:
        """Open one side. If it is plain text from a pipe, yield its lines as they come."""
        spec = Spec.parse(name)
        is_table = spec.columns or spec.named_format() not in (None, "lines")
        if is_table or not lines.is_live(spec.path):
            return self.side(name, role)
        self._claim(spec)
        return self._as_it_comes(spec, role)

    def _as_it_comes(self, spec: Spec, role: int) -> Iterator[list[str]]:
        chunks = lines.read_chunks(spec.path, spec.name)
        for first in chunks:
            if not any(map(str.strip, first)):
                yield first
            elif _format_of(spec, first) == "lines":
                yield from chain([first], chunks)
            else:
                say(
                    f"note: {spec.name} looks like a table, so it is read to its end first. For "
                    f"plain text, name it {spec.spelt(format='lines')}."
                )
                text = self.side(self._copied(spec, chain([first], chunks)), role)
                yield from lines.in_chunks(text, 2**17)

    def links(self, name: AnyPath) -> Text:
        """Open a file of links, or one column of a table."""
        spec = self._open(name)
        return self.side(spec) if spec.columns else scan(spec.name, spec.lines)

    def _open(self, name: AnyPath | Spec) -> Spec:
        if isinstance(name, Spec):
            return name
        spec = Spec.parse(name)
        if len(spec.columns) > 2:
            raise UserError(f"{name}: give one column, or those of the source and the target.")
        if not lines.is_pipe(spec.path):
            return spec
        self._claim(spec)
        return self._copied(spec, lines.read_chunks(spec.path, spec.name))

    def _claim(self, spec: Spec) -> None:
        if spec.path == lines.STDIN:
            if self._stdin_read:
                raise UserError("standard input (-) can stand for only one file.")
            self._stdin_read = True

    def _copied(self, spec: Spec, chunks: Iterable[list[str]]) -> Spec:
        with (
            naming_failures(self._scratch),
            tempfile.NamedTemporaryFile(dir=self._scratch, delete=False) as copy,
        ):
            copy.writelines(map(lines.as_bytes, chunks))
        return spec._replace(copy=Path(copy.name))

    def _show(self, label: str, rows: Iterable[Sequence[str]]) -> None:
        filled = (row for row in rows if all(map(str.strip, row)))
        if not self._quiet and (first := next(filled, None)):
            say(f"{label} {' and '.join(map(excerpt, first))}")


@contextmanager
def reading(quiet: bool = False) -> Iterator[Reader]:
    """Yield a reader. Its texts can be read until the block ends."""
    with tempfile.TemporaryDirectory() as scratch:
        yield Reader(Path(scratch), quiet)


def _format_of(spec: Spec, text: Iterable[str]) -> str:
    """Return the format that the name gives or, if it gives none, that the first lines show."""
    if named := spec.named_format():
        return named
    head = [line for line in islice(text, HEAD) if line.strip()] or [""]
    if _MARKUP.match(head[0]):
        if any("<tmx" in line for line in head):
            return "tmx"
        raise UserError(
            f"{spec.name} is XML or SGML, of which only TMX is read. Write its sentences one on a "
            f"line or, if it is that already, name it {spec.spelt(format='lines')}."
        )
    if re.match(r'\s*\{\s*"[^"]*"\s*:', head[0]):
        return "jsonl"
    # Plain text has a stray tab now and then.
    has_tabs = 2 * sum("\t" in line.strip() for line in head) > len(head)
    if 2 * sum(bool(PIPES.search(line)) for line in head) <= len(head):
        return "tsv" if has_tabs or spec.columns else "lines"
    if has_tabs:
        names = " or ".join(spec.spelt(*spec.columns, format=name) for name in ("pipes", "tsv"))
        raise UserError(f"{spec.name} has both ||| and tabs in most lines. Name it {names}.")
    return "pipes"


def _open_table(spec: Spec) -> Table | None:
    format = _format_of(spec, spec.lines())
    if format == "lines":
        return None
    if format == "tmx":
        return open_tmx(spec)
    return open_jsonl(spec) if format == "jsonl" else open_delimited(spec, format)


def _texts(spec: Spec, table: Table) -> list[Text]:
    def column(place: int) -> Iterator[str]:
        return (cells[place] for cells in table.rows())

    return [scan(f"{spec.name}:{key}", partial(column, n)) for n, key in enumerate(table.keys)]
