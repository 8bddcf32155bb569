"""A file as users name it, `PATH[:FORMAT][:COLUMNS]`, and the columns that this name picks."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from eal_nmt.data.formats.lines import STDIN, archive_of, name_of, read_lines, suffix_of
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import AnyPath, as_path
from eal_nmt.system.progress import counted, excerpt

# A table of one column has no delimiter, so it is read with one that no text holds.
DELIMITERS = {"quoted-lines": "\x1f", "comma-csv": ",", "semicolon-csv": ";", "quoted-tsv": "\t"}
FORMATS = ("lines", "tsv", "csv", "pipes", "jsonl", "tmx", *DELIMITERS)
HEAD = 200  # the rows that are looked at before a file is read
_SUFFIXES = {".tsv": "tsv", ".csv": "csv", ".tmx": "tmx"}
_SUFFIXES |= dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl")
_LINE_BREAKS = re.compile(r"[\r\n]+")


class Table(NamedTuple):
    """The chosen columns of a file."""

    keys: list[str]  # their numbers or names
    rows: Callable[[], Iterator[list[str]]]  # reads their cells anew at each call


class Spec(NamedTuple):
    path: Path
    format: str | None = None
    columns: tuple[str, ...] = ()
    copy: Path | None = None  # of a pipe, which can be read only once
    is_glossary: bool = False  # its cells are terms, so they may look like names or labels

    @classmethod
    def parse(cls, name: AnyPath) -> Self:
        """The path is the longest beginning that exists, since a path may hold colons too."""
        parts = str(as_path(name)).split(":")
        for count in range(len(parts), 0, -1):
            path, rest = Path(":".join(parts[:count])), parts[count:]
            if path in (STDIN, Path("/dev/stdin")):
                path = STDIN
            elif not (path.exists() or (archive_of(path) and ":" not in path.name)):
                continue
            format = rest.pop(0) if rest and rest[0] in FORMATS else None
            return cls(path, format, tuple(":".join(rest).split(",")) if rest else ())
        return cls(Path(name))

    @property
    def name(self) -> str:
        return name_of(self.path)

    @property
    def is_numbered(self) -> bool:
        return all(map(_is_number, self.columns))

    def lines(self) -> Iterator[str]:
        return read_lines(self.copy or self.path, self.name)

    def spelt(self, *columns: str, format: str | None = None) -> str:
        """Return this file's name with other columns or another format, for a message."""
        path = "/dev/stdin" if self.path == STDIN else str(self.path)
        return ":".join(filter(None, [path, format or self.format, ",".join(columns)]))

    def named_format(self) -> str | None:
        return self.format or _SUFFIXES.get(suffix_of(self.path))

    def places(self, names: Sequence[str], advice: str = "") -> list[int]:
        """Return where the columns stand among `names`, from 0."""
        places = []
        for wanted in self.columns:
            is_number = _is_number(wanted) and int(wanted) <= len(names) and "0" not in self.columns
            candidates = [int(wanted) - 1] if is_number else matches(wanted, names)
            if len(candidates) != 1:
                fault = "several columns" if candidates else "no column"
                listed = ", ".join(excerpt(name, 30) for name in names[:8])
                raise UserError(
                    f"{self.name} has {fault} {wanted!r}. "
                    f"Its {counted(len(names), 'column')}, from 1: {listed}.{advice}"
                )
            places += candidates
        if len(set(places)) < len(set(self.columns)):
            raise UserError(f"{self.name}: {' and '.join(self.columns)} are the same column.")
        return places


def _is_number(column: str) -> bool:
    """Numbers count from 1, so `0,1` are names, as pandas gives them."""
    return column.isdecimal() and int(column) > 0


def matches(wanted: str, names: Sequence[str]) -> list[int]:
    """Return the places of a name or, failing that, of it in another case or with a region."""
    if wanted in names:
        return [place for place, name in enumerate(names) if name == wanted]
    loose = re.compile(rf"(?i:{re.escape(wanted)})(-[\w-]+|_[A-Z]\w+)?")
    return [place for place, name in enumerate(names) if loose.fullmatch(name)]


def one_line(cell: str) -> str:
    if "\n" not in cell and "\r" not in cell:
        return cell
    return " ".join(filter(None, map(str.strip, _LINE_BREAKS.split(cell))))
