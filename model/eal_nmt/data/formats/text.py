"""Texts that have been checked and counted, and can be read again in bounded memory."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

from eal_nmt.data.formats.lines import as_bytes, in_chunks
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import Progress, counted

_CHUNK_CHARACTERS = 2**14


@dataclass(frozen=True)
class Text:
    name: str
    lines: int
    filled: int  # lines up to the last that is not blank
    size: int
    digest: str  # SHA-256 of the clean lines: the same however the file was saved
    read: Callable[[], Iterable[str]]  # reads the file anew at each call

    def __iter__(self) -> Iterator[str]:
        digest = hashlib.sha256()
        for chunk in in_chunks(islice(self.read(), self.lines), _CHUNK_CHARACTERS):
            digest.update(as_bytes(chunk))
            yield from chunk
        if digest.hexdigest() != self.digest:
            raise UserError(f"{self.name} changed while it was being read. Start again.")


def scan(name: str, read: Callable[[], Iterable[str]]) -> Text:
    """Check, count and fingerprint a text in one reading."""
    digest, size, filled = hashlib.sha256(), 0, 0
    with Progress(f"reading {name}", None) as progress:
        for chunk in in_chunks(read(), _CHUNK_CHARACTERS):
            content = as_bytes(chunk)
            digest.update(content)
            size += len(content)
            numbered = enumerate(chunk, progress.done + 1)
            filled = max((number for number, line in numbered if line.strip()), default=filled)
            progress.advance(len(chunk))
    return Text(name, progress.done, filled, size, digest.hexdigest(), read)


def as_text(name: str, lines: Sequence[str]) -> Text:
    return scan(name, lambda: lines)


def parallel(*texts: Text) -> list[Text]:
    """Return texts of equal length. Blank lines past the end of the shortest are left out."""
    shortest = min(texts, key=lambda text: text.lines)
    for text in texts:
        if text.filled > shortest.lines:
            first, second = sorted((text, shortest), key=texts.index)
            require_parallel(first.name, first.lines, second.name, second.lines)
    count = shortest.lines
    return [t if t.lines == count else scan(t.name, partial(islice, t, count)) for t in texts]


def require_parallel(first: str, first_lines: int, second: str, second_lines: int) -> None:
    if first_lines != second_lines:
        raise UserError(
            f"{first} has {counted(first_lines, 'line')} but {second} has {second_lines:,}. "
            "Line i of one must belong to line i of the other, and blank lines count."
        )
