"""A file as users name it, `PATH[:FORMAT][:COLUMNS]`, and the format that follows from that."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Self

from eal_nmt.data.formats.lines import STDIN, archive_of, name_of, read_lines, suffix_of
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import AnyPath, as_path

# A table of one column has no delimiter, so it is read with one that no text holds.
DELIMITERS = {"quoted-lines": "\x1f", "comma-csv": ",", "semicolon-csv": ";", "quoted-tsv": "\t"}
FORMATS = ("lines", "tsv", "csv", "pipes", "jsonl", "tmx", *DELIMITERS)
HEAD = 200  # the rows in which a file's format and columns are looked for
PIPES = re.compile(r"(?:^| )\|\|\|(?: |$)")
_SUFFIXES = {".tsv": "tsv", ".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".tmx": "tmx"}
_MARKUP = re.compile(r"\s*<(\?xml|!DOCTYPE|tmx|xliff|mteval|(src|ref|tst)set|(doc|seg) \w+=)", re.I)


class Spec(NamedTuple):
    path: Path
    format: str | None = None
    columns: tuple[str, ...] = ()
    copy: Path | None = None  # of a pipe, which can be read only once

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

    def lines(self) -> Iterator[str]:
        return read_lines(self.copy or self.path, self.name)

    def spelt(self, *columns: str, format: str | None = None) -> str:
        """Return this file's name with other columns or another format, for a message."""
        path = "/dev/stdin" if self.path == STDIN else str(self.path)
        return ":".join(filter(None, [path, format or self.format, ",".join(columns)]))

    def named_format(self) -> str | None:
        return self.format or _SUFFIXES.get(suffix_of(self.path))


def format_of(spec: Spec, holds_both_sides: bool = False) -> str:
    """Return the format that the name gives or, if it gives none, that the first lines show."""
    named = spec.named_format()
    if named and (spec.format or named != "tsv"):
        return named
    head = [line for line in islice(spec.lines(), HEAD) if line.strip()] or [""]
    if _MARKUP.match(head[0]):
        if any("<tmx" in line for line in head):
            return "tmx"
        raise UserError(
            f"{spec.name} is XML or SGML, of which only TMX is read. Write its sentences one on a "
            f"line or, if it is that already, name it {spec.spelt(format='lines')}."
        )
    if suffix_of(spec.path) == ".json" or re.match(r'\s*\{\s*"[^"]*"\s*:', head[0]):
        return "jsonl"
    if not named and 2 * sum(bool(PIPES.search(line)) for line in head) > len(head):
        return "pipes"
    # Plain text has a stray tab now and then.
    tabbed = sum("\t" in line.strip() for line in head)
    if spec.columns or 2 * tabbed > len(head) or (named and tabbed):
        return "tsv"
    return "tsv" if holds_both_sides and "\t" in head[0] else "lines"
