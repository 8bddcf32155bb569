"""The one reader of text, for every command."""

import bz2
import gzip
import hashlib
import lzma
import sys
import tempfile
import zlib
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any, BinaryIO

from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import Progress, counted

STDIN = Path("-")
MAX_LINE_BYTES = 2**20
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".xz": lzma.open, ".bz2": bz2.open}


def name_of(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)


def is_pipe(path: Path) -> bool:
    return path == STDIN or path.is_fifo() or path.is_char_device()


def read_lines(path: Path) -> Iterator[str]:
    """Yield the lines of a UTF-8 file, without their ends. `-` is standard input.

    Only LF and CRLF end a line. Any other separator inside one would shift all later pairs.
    """
    name, number = name_of(path), 0
    try:
        with _open(path) as file:
            for number, raw in enumerate(iter(partial(file.readline, MAX_LINE_BYTES + 3), b""), 1):
                line = raw.rstrip(b"\r\n")
                if number == 1 and b"\r" in line and not raw.endswith(b"\n"):
                    raise UserError(
                        f"{name} ends its lines with CR alone. Save it with LF or CRLF."
                    )
                if len(line) > MAX_LINE_BYTES:
                    raise UserError(
                        f"{name}, line {number}: longer than the limit of {MAX_LINE_BYTES:,} "
                        "bytes. Put one sentence on each line."
                    )
                if raw == BOM_UTF8:
                    number -= 1  # what some editors save for a file with nothing in it
                    continue
                # Files joined with `cat` have a BOM wherever one of them began.
                yield line.decode("utf-8").removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        raise UserError(
            f"{name}, line {number}: byte {error.start + 1} (0x{error.object[error.start]:02X}) "
            "is not UTF-8. Save the file as UTF-8 text."
        ) from error
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"cannot read {name}: {cause}.") from error
    if number == 0:
        raise UserError(f"{name} is empty.")


def _open(path: Path) -> AbstractContextManager[BinaryIO]:
    if path == STDIN:
        return nullcontext(sys.stdin.buffer)
    return _OPENERS.get(path.suffix.lower(), open)(path, "rb")


def packing(file: BinaryIO, path: Path) -> AbstractContextManager[BinaryIO]:
    """Compress what is written to `file`, if its name says so."""
    opener = _OPENERS.get(path.suffix.lower())
    return nullcontext(file) if opener is None else opener(file, "wb")


def as_bytes(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def in_chunks(lines: Iterable[str], characters: int = 2**20) -> Iterator[list[str]]:
    """Group lines, so that a file of any size is worked on in bounded memory."""
    chunk: list[str] = []
    size = 0
    for line in lines:
        chunk.append(line)
        size += len(line) + 1
        if size >= characters:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def require_one_stdin(paths: Iterable[Path]) -> None:
    if sum(path == STDIN for path in paths) > 1:
        raise UserError("standard input (-) can stand for only one file.")


def require_parallel(first: str, first_lines: int, second: str, second_lines: int) -> None:
    if first_lines != second_lines:
        raise UserError(
            f"{first} has {counted(first_lines, 'line')} but {second} has {second_lines:,}. "
            "Line i of one must belong to line i of the other, and blank lines count."
        )


def side_by_side(*paths: Path) -> Iterator[tuple[str, ...]]:
    """Yield line i of each file together, and refuse files of unequal length at their end."""
    require_one_stdin(paths)
    counts = [0] * len(paths)
    for lines in zip_longest(*map(read_lines, paths)):
        counts = [count + (line is not None) for count, line in zip(counts, lines, strict=True)]
        if None not in lines:
            yield lines
    for path, count in zip(paths, counts, strict=True):
        require_parallel(name_of(paths[0]), counts[0], name_of(path), count)


def read_parallel(*paths: Path) -> list[list[str]]:
    return [list(lines) for lines in zip(*side_by_side(*paths), strict=True)]


@dataclass(frozen=True)
class Text:
    """A file that has been read through once without fault, and can be read again."""

    name: str
    path: Path
    lines: int
    size: int
    digest: str  # SHA-256 of the clean lines: the same however the file was saved or packed
    column: int | None = None  # of a TSV file, from 0

    def chunks(self) -> Iterator[list[str]]:
        digest, lines = hashlib.sha256(), read_lines(self.path)
        if (column := self.column) is not None:
            lines = (line.partition("\t")[2 * column] for line in lines)
        for chunk in in_chunks(lines):
            digest.update(as_bytes(chunk))
            yield chunk
        if digest.hexdigest() != self.digest:
            raise UserError(f"{self.name} changed while it was being read. Start again.")

    def __iter__(self) -> Iterator[str]:
        return (line for chunk in self.chunks() for line in chunk)

    def read(self) -> list[str]:
        return list(self)


def scan(path: Path, scratch: Path) -> Text:
    """Check, count and fingerprint a file. A pipe is read only once, so `scratch` gets a copy."""
    digest, size = hashlib.sha256(), 0
    with (
        tempfile.NamedTemporaryFile(dir=scratch, delete=False)
        if is_pipe(path)
        else nullcontext() as copy,
        Progress(f"reading {name_of(path)}", None) as progress,
    ):
        for chunk in in_chunks(read_lines(path)):
            clean = as_bytes(chunk)
            digest.update(clean)
            size += len(clean)
            if copy is not None:
                copy.write(clean)
            progress.advance(len(chunk))
    readable = path if copy is None else Path(copy.name)
    return Text(name_of(path), readable, progress.done, size, digest.hexdigest())
