"""The forms that text comes in, each read as rows of cells."""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Self
from xml.etree import ElementTree

from eal_nmt.data.formats.lines import STDIN, archive_of, name_of, read_lines, suffix_of, unpacked
from eal_nmt.system.errors import UserError

FORMS = ("lines", "tsv", "quoted-tsv", "csv", "pipes", "jsonl", "tmx")
KEYED = ("jsonl", "tmx")  # their cells have names, where the others' have numbers
HEAD = 200  # rows by which a file is judged
_SUFFIXES = {".tsv": "tsv", ".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".tmx": "tmx"}
_MARKUP = re.compile(r"\s*<(\?xml|!DOCTYPE|tmx|xliff|mteval|(src|ref|tst)set|(doc|seg) \w+=)", re.I)
_PIPES = re.compile(r"(?:^| )\|\|\|(?: |$)")
_QUOTED = re.compile(r'"([^"]*(?:""[^"]*)*)"')
_BREAKS = re.compile(r"[\r\n]+")
_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"

Row = tuple[int, dict[str, str]]  # a line's number, and its cells by their number or name


class Spec(NamedTuple):
    """A file as users name it: `PATH[:FORM][:COLUMN[,COLUMN]]`."""

    path: Path
    form: str | None = None
    columns: tuple[str, ...] = ()

    @classmethod
    def parse(cls, given: Path) -> Self:
        parts = str(given).split(":")
        for count in range(len(parts), 0, -1):
            path, rest = Path(":".join(parts[:count])), parts[count:]
            if path in (STDIN, Path("/dev/stdin")):
                path = STDIN
            elif not (path.exists() or (archive_of(path) and ":" not in path.name)):
                continue
            form = rest.pop(0) if rest and rest[0] in FORMS else None
            return cls(path, form, tuple(":".join(rest).split(",")) if rest else ())
        return cls(given)

    @property
    def name(self) -> str:
        return name_of(self.path)

    def spelt(self, *parts: str) -> str:
        """Return how to name this file with other `parts`, for a message."""
        path = "/dev/stdin" if self.path == STDIN else str(self.path)
        return ":".join(
            [path, *([self.form] if self.form and parts[0] not in FORMS else []), *parts]
        )

    def named_form(self) -> str | None:
        return self.form or _SUFFIXES.get(suffix_of(self.path))


def form_of(spec: Spec, path: Path) -> str:
    """Return the form that is stated, or that the name or the first lines show."""
    if (named := spec.named_form()) and (spec.form or named != "tsv"):
        return named
    head = [line for line in islice(read_lines(path, spec.name), HEAD) if line.strip()] or [""]
    if _MARKUP.match(head[0]):
        if any("<tmx" in line for line in head):
            return "tmx"
        raise UserError(
            f"{spec.name} is XML or SGML, of which only TMX is read. Write its sentences one on a "
            f"line or, if it is that already, name it {spec.spelt('lines')}."
        )
    if suffix_of(spec.path) == ".json" or re.match(r'\s*\{\s*"[^"]*"\s*:', head[0]):
        return "jsonl"
    if not named and 2 * sum(bool(_PIPES.search(line)) for line in head) > len(head):
        return "pipes"
    tabbed = sum("\t" in line.strip() for line in head)
    return "tsv" if spec.columns or 2 * tabbed > len(head) or (named and tabbed) else "lines"


def quoting_of(spec: Spec, path: Path) -> str:
    """Tell a spreadsheet's quotation marks from the text's own, or refuse if both could be."""
    first = quoted = without_cause = plain = plain_with_comma = 0
    doubled = False
    for number, line in enumerate(read_lines(path, spec.name), 1):
        for cell in line.split("\t"):
            if '"' not in cell:
                plain += any(map(str.isalpha, cell))
                plain_with_comma += "," in cell
            elif match := _QUOTED.fullmatch(cell):
                first, quoted, doubled = first or number, quoted + 1, doubled or '""' in match[1]
                without_cause += not re.search('[,;"]', match[1])
            else:
                return "tsv"  # no program that quotes leaves a mark bare
    all_quoted, commas_quoted = not plain, not (without_cause or plain_with_comma)
    if doubled or (quoted >= 5 and (all_quoted or commas_quoted)):
        return "quoted-tsv"
    if not quoted or (without_cause and not all_quoted):
        return "tsv"
    raise UserError(
        f"{spec.name}, line {first}: the quotation marks may be a spreadsheet's or the text's own. "
        f"Name the file {spec.spelt('quoted-tsv', *_listed(spec))} to drop them, or "
        f"{spec.spelt('tsv', *_listed(spec))} to keep them."
    )


def _listed(spec: Spec) -> list[str]:
    return [",".join(spec.columns)] if spec.columns else []


def read_rows(form: str, path: Path, name: str) -> Iterator[Row]:
    if form == "tmx":
        return _tmx(path, name)
    lines = read_lines(path, name)
    if form == "jsonl":
        return _jsonl(lines, name)
    if form in ("csv", "quoted-tsv"):
        return _csv(lines, name, _delimiter(path, name) if form == "csv" else "\t")
    split = _PIPES.split if form == "pipes" else lambda line: line.split("\t")
    return ((number, _numbered(split(line))) for number, line in enumerate(lines, 1))


def _numbered(cells: Iterable[str]) -> dict[str, str]:
    return {str(number): cell for number, cell in enumerate(cells, 1)}


def _one_line(text: str) -> str:
    lines = _BREAKS.split(text)
    return " ".join(filter(None, map(str.strip, lines))) if lines[1:] else text


def _delimiter(path: Path, name: str) -> str:
    """Spreadsheets write semicolons in many countries. The right one stands in most rows."""
    head = [_QUOTED.sub("", line) for line in islice(read_lines(path, name), HEAD)]
    return max("\t;,", key=lambda mark: sum(mark in line for line in head))


def _csv(lines: Iterable[str], name: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(
        (f"{line}\n" for line in lines), delimiter=delimiter, strict=True, skipinitialspace=True
    )
    number = 1
    try:
        for cells in reader:
            yield number, _numbered(map(_one_line, cells))
            number = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{name}, line {number}: its quoting is broken ({error}).") from error


def _jsonl(lines: Iterable[str], name: str) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        try:
            yield number, dict(_fields(json.loads(line))) if line.strip() else {}
        except (ValueError, AttributeError, RecursionError) as error:
            raise UserError(
                f"{name}, line {number}: not a JSON object of sound text. JSONL has one a line. "
                "For plain text, add :lines to the name."
            ) from error


def _fields(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _fields(value, prefix if key == "translation" else f"{prefix}{key}.")
        elif isinstance(value, list):
            yield from _fields(_numbered(value), f"{prefix}{key}.")
        else:
            # Encoding refuses half of a surrogate pair, which JSON can spell.
            yield prefix + key, _one_line("" if value is None else str(value)).encode().decode()


def _tmx(path: Path, name: str) -> Iterator[Row]:
    """The number is that of the translation unit."""
    number, parents = 0, []
    try:
        with unpacked(path) as file:
            for event, element in ElementTree.iterparse(file, ("start", "end")):
                if event == "start":
                    parents.append(element)
                    continue
                parents.pop()
                if element.tag.rpartition("}")[2] == "tu" and parents:
                    number += 1
                    yield number, dict(map(_variant, element.iterfind("{*}tuv")))
                    parents[-1].remove(element)
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise UserError(f"{name} is not sound XML: {error}.") from error


def _variant(element: ElementTree.Element) -> tuple[str, str]:
    language = element.get(_LANGUAGE) or element.get("lang") or ""
    return language.lower(), _one_line("".join(map(_words, element.iterfind("{*}seg"))).strip())


def _words(element: ElementTree.Element) -> str:
    """Inline elements other than `hi` hold the document's formatting codes."""
    inner = ((_words(e) if e.tag.endswith("hi") else "") + (e.tail or "") for e in element)
    return (element.text or "") + "".join(inner)
