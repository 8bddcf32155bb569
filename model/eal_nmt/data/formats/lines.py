"""A file's lines, whatever it is packed in."""

import bz2
import gzip
import io
import lzma
import os
import re
import stat
import sys
import zipfile
import zlib
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any, BinaryIO

from eal_nmt.system.errors import UserError

STDIN = Path("-")
MAX_LINE_BYTES = 2**20
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".xz": lzma.open, ".bz2": bz2.open}
COMPRESSORS: dict[str, Callable[[BinaryIO], Any]] = {
    # With no name or time in gzip's header, equal contents give equal files.
    ".gz": lambda file: gzip.GzipFile("", "wb", fileobj=file, mtime=0),
    ".xz": partial(lzma.LZMAFile, mode="wb"),
    ".bz2": partial(bz2.BZ2File, mode="wb"),
}
# How the first line of other files begins, only so that the message can say what they are.
_NOT_TEXT = {
    rb"\xff\xfe|\xfe\xff|(.\0){3}": "UTF-16 or UTF-32. Save it as UTF-8",
    rb"\x1f\x8b|BZh\d1AY&SY|\xfd7zXZ": "packed. End its name in .gz, .bz2 or .xz",
    rb"PK\x03\x04": "a zip archive or an Office file. Name it .zip, or save it as CSV",
    rb"PAR1\x15|ARROW1\0|\xff{4}": "Parquet or Arrow. Write it as JSONL",
    rb"\x28\xb5\x2f\xfd|7z\xbc\xaf|.{256}\0ustar": "a zstd, 7z or tar archive. Unpack it",
}


def name_of(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)


def is_pipe(path: Path) -> bool:
    return path == STDIN or path.is_fifo() or path.is_char_device()


def archive_of(path: Path) -> Path | None:
    """Return the zip file that `path` is, or leads into, as `corpus.zip/deu.txt` does."""
    zips = (part for part in (path, *path.parents) if part.suffix.lower() == ".zip")
    return next(filter(Path.is_file, zips), None)


def suffix_of(path: Path) -> str:
    """Return the suffix that a file has when it is unpacked."""
    if archive := archive_of(path):
        with _naming_unreadable(str(path)), zipfile.ZipFile(archive) as files:
            path = Path(_member(files, archive, path))
    return (Path(path.stem) if path.suffix.lower() in _OPENERS else path).suffix.lower()


def read_lines(path: Path, name: str | None = None) -> Iterator[str]:
    """Yield the lines of a UTF-8 file, without their ends. `-` is standard input.

    Only LF and CRLF end a line. Any other separator inside one would shift all later pairs.
    """
    with unpacked(path) as file:
        yield from _decoded(file, name or name_of(path))


def is_live(path: Path) -> bool:
    """Whether its lines may come one by one, from a program or a person who waits for answers."""
    with suppress(OSError):
        mode = (os.fstat(sys.stdin.fileno()) if path == STDIN else path.stat()).st_mode
        live = stat.S_ISFIFO(mode) or stat.S_ISCHR(mode) or stat.S_ISSOCK(mode)
        return live and path.suffix.lower() not in _OPENERS
    return False


def read_bursts(path: Path) -> Iterator[list[str]]:
    """Yield all the lines that have come, each time that there is one."""
    name, opened = name_of(path), sys.stdin.fileno() if path == STDIN else path
    with (
        _naming_unreadable(name),
        io.BufferedReader(io.FileIO(opened, closefd=path != STDIN), 2**17) as file,
    ):
        lines = _decoded(file, name)
        while waiting := file.peek():
            yield list(islice(lines, max(1, waiting.count(b"\n"))))
        if not file.isatty():
            next(lines, None)  # which refuses an empty input


def _decoded(file: IO[bytes], name: str) -> Iterator[str]:
    number = 0
    try:
        for number, raw in enumerate(iter(partial(file.readline, MAX_LINE_BYTES + 3), b""), 1):
            line = raw.rstrip(b"\r\n")
            for start, kind in _NOT_TEXT.items() if number == 1 and line.strip(b"\0") else ():
                if re.match(start, line):
                    raise UserError(f"{name} is {kind}.")
            if number == 1 and b"\r" in line and not raw.endswith(b"\n"):
                raise UserError(f"{name} ends its lines with CR alone. Save it with LF or CRLF.")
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
    if number == 0:
        raise UserError(f"{name} is empty.")


@contextmanager
def unpacked(path: Path) -> Iterator[IO[bytes]]:
    with _naming_unreadable(name_of(path)):
        if path == STDIN:
            yield sys.stdin.buffer
        elif archive := archive_of(path):
            with (
                zipfile.ZipFile(archive) as files,
                files.open(_member(files, archive, path)) as file,
            ):
                yield file
        else:
            with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
                yield file


@contextmanager
def _naming_unreadable(name: str) -> Iterator[None]:
    try:
        yield
    except (
        OSError, EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile, NotImplementedError
    ) as error:  # fmt: skip
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"cannot read {name}: {cause}.") from error


def _member(files: zipfile.ZipFile, archive: Path, path: Path) -> str:
    names = [n for n in files.namelist() if not (n.endswith("/") or n.startswith("__MACOSX/"))]
    name = names[0] if path == archive and len(names) == 1 else path.relative_to(archive).as_posix()
    if name not in names:
        raise UserError(
            f"{archive} holds {', '.join(names[:10]) or 'nothing'}. Name one as {archive}/NAME."
        )
    if files.getinfo(name).flag_bits & 1:
        raise UserError(f"{archive} has a password. Unpack it.")
    return name


def require_no_input(output: Path, inputs: Iterable[Path]) -> None:
    """Refuse to replace a file that is read, under whatever name, or as standard input."""
    for path in inputs if output.is_file() else ():
        with suppress(OSError):
            read = (
                os.fstat(sys.stdin.fileno()) if path == STDIN else (archive_of(path) or path).stat()
            )
            if os.path.samestat(read, output.stat()):
                raise UserError(f"{output} is an input of this command. Choose another output.")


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
