"""Texts that have been checked and counted, and can be read again in bounded memory."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

from eal_nmt.data.formats.lines import as_bytes, in_chunks
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import Progress, counted

Rows = Callable[[], Iterable[Sequence[str]]]  # reads a file anew at each call


@dataclass(frozen=True)
class Text:
    name: str
    lines: int
    filled: int  # lines up to the last that is not blank
    size: int
    digest: str  # SHA-256 of the clean lines: the same however the file was saved or packed
    rows: Rows
    column: int

    def __iter__(self) -> Iterator[str]:
        digest = hashlib.sha256()
        lines = (row[self.column] for row in islice(self.rows(), self.lines))
        for chunk in in_chunks(lines, 2**14):
            digest.update(as_bytes(chunk))
            yield from chunk
        if digest.hexdigest() != self.digest:
            raise UserError(f"{self.name} changed while it was being read. Start again.")


def scan(names: Sequence[str], rows: Rows) -> list[Text]:
    """Check, count and fingerprint each column in one reading."""
    digests = [hashlib.sha256() for _ in names]
    sizes, filled = [0] * len(names), [0] * len(names)
    with Progress(f"reading {names[0]}", None) as progress:
        for number, row in enumerate(rows(), 1):
            for column, line in enumerate(row):
                clean = f"{line}\n".encode()
                digests[column].update(clean)
                sizes[column] += len(clean)
                if line.strip():
                    filled[column] = number
            progress.advance()
    return [
        Text(name, progress.done, filled[n], sizes[n], digests[n].hexdigest(), rows, n)
        for n, name in enumerate(names)
    ]


def as_text(name: str, lines: Sequence[str]) -> Text:
    return scan([name], lambda: zip(lines))[0]


def parallel(*texts: Text) -> list[Text]:
    """Return texts of equal length. Blank lines past the end of the shortest are left out."""
    shortest = min(texts, key=lambda text: text.lines)
    for text in texts:
        if text.filled > shortest.lines:
            first, second = sorted((text, shortest), key=texts.index)
            require_parallel(first.name, first.lines, second.name, second.lines)
    return [
        text
        if text.lines == shortest.lines
        else scan([text.name], partial(_first_rows, text, shortest.lines))[0]
        for text in texts
    ]


def _first_rows(text: Text, count: int) -> Iterator[tuple[str]]:
    return zip(islice(text, count))


def require_parallel(first: str, first_lines: int, second: str, second_lines: int) -> None:
    if first_lines != second_lines:
        raise UserError(
            f"{first} has {counted(first_lines, 'line')} but {second} has {second_lines:,}. "
            "Line i of one must belong to line i of the other, and blank lines count."
        )
