"""A file's bytes and lines, however it is compressed."""

import bz2
import gzip
import lzma
import os
import re
import stat
import sys
import zipfile
import zlib
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

from eal_nmt.system.errors import UserError

STDIN = Path("-")
MAX_LINE_BYTES = 2**20
COMPRESSORS: dict[str, Callable[[BinaryIO], Any]] = {
    # With no name or time in gzip's header, equal contents give equal files.
    ".gz": lambda file: gzip.GzipFile("", "wb", fileobj=file, mtime=0),
    ".xz": partial(lzma.LZMAFile, mode="wb"),
    ".bz2": partial(bz2.BZ2File, mode="wb"),
}
_DECOMPRESSORS = {".xz": lzma.LZMADecompressor, ".bz2": bz2.BZ2Decompressor}
_BLOCK_BYTES = 2**16
_UNREADABLE = OSError, EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile, NotImplementedError
# How other files begin, only so that the message can say what they are.
_NOT_TEXT = {
    rb"\xff\xfe|\xfe\xff|[^\0\n]\0(.\0){2}": "UTF-16 or UTF-32. Save it as UTF-8",
    rb"\x1f\x8b|BZh\d1AY&SY|\xfd7zXZ": "compressed. End its name in .gz, .bz2 or .xz",
    rb"PK\x03\x04": "a zip archive or an Office file. Name it .zip, or save it as CSV",
    rb"PAR1\x15|ARROW1\0|\xff{4}": "Parquet or Arrow. Write it as JSONL",
    rb"\x28\xb5\x2f\xfd|7z\xbc\xaf|.{256}\0ustar": "a zstd, 7z or tar archive. Unpack it",
}


def name_of(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)


def is_pipe(path: Path) -> bool:
    return path == STDIN or path.is_fifo() or path.is_char_device()


def status_of(path: Path) -> os.stat_result:
    return os.fstat(sys.stdin.fileno()) if path == STDIN else (archive_of(path) or path).stat()


def is_live(path: Path) -> bool:
    """Whether its lines may come one by one, from a program or a person who waits for answers."""
    with suppress(OSError):
        kind = stat.S_IFMT(status_of(path).st_mode)
        return kind in (stat.S_IFIFO, stat.S_IFCHR, stat.S_IFSOCK)
    return False


def archive_of(path: Path) -> Path | None:
    """Return the zip file that `path` is, or leads into, as `corpus.zip/deu.txt` does."""
    zips = (part for part in (path, *path.parents) if part.suffix.lower() == ".zip")
    return next(filter(Path.is_file, zips), None)


def suffix_of(path: Path) -> str:
    """Return the suffix that a file has when it is decompressed."""
    if archive := archive_of(path):
        with _naming_unreadable(path), zipfile.ZipFile(archive) as files:
            path = Path(_member(files, archive, path))
    return (Path(path.stem) if path.suffix.lower() in COMPRESSORS else path).suffix.lower()


def read_blocks(path: Path) -> Iterator[bytes]:
    """Yield a file's decompressed bytes. From a pipe, a block is whatever has arrived."""
    with _naming_unreadable(path), ExitStack() as stack:
        suffix = path.suffix.lower()
        file: Any
        if path == STDIN:
            file = sys.stdin.buffer
        elif archive := archive_of(path):
            files = stack.enter_context(zipfile.ZipFile(archive))
            file = stack.enter_context(files.open(_member(files, archive, path)))
        else:
            file = stack.enter_context(gzip.GzipFile(path) if suffix == ".gz" else path.open("rb"))
        blocks = iter(partial(file.read1, _BLOCK_BYTES), b"")
        if suffix in _DECOMPRESSORS:
            blocks = _all_streams(blocks, _DECOMPRESSORS[suffix])
        yield from blocks


def _all_streams(blocks: Iterable[bytes], new_decompressor: Callable[[], Any]) -> Iterator[bytes]:
    """`lzma.open` and `bz2.open` stop in silence at padding or damage after the first stream."""
    decompressor = new_decompressor()
    for block in blocks:
        while block or not (decompressor.eof or decompressor.needs_input):
            if decompressor.eof:
                block = block.lstrip(b"\0")
                if not block:
                    break
                decompressor = new_decompressor()
            yield decompressor.decompress(block, _BLOCK_BYTES)
            block = decompressor.unused_data
    if not decompressor.eof:
        raise EOFError("the file ended before its compressed stream did")


@contextmanager
def _naming_unreadable(path: Path) -> Iterator[None]:
    try:
        yield
    except _UNREADABLE as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"cannot read {name_of(path)}: {cause}.") from error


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


def read_lines(path: Path, name: str | None = None) -> Iterator[str]:
    """Yield the lines of a UTF-8 file, without their ends. `-` is standard input."""
    return chain.from_iterable(read_chunks(path, name or name_of(path)))


def read_chunks(path: Path, name: str) -> Iterator[list[str]]:
    """Yield the lines that each block completes.

    Only LF and CRLF end a line. Any other separator inside one would shift all later pairs.
    """
    done, unfinished = 0, b""
    for block in read_blocks(path):
        content = unfinished + block
        end = content.rfind(b"\n") + 1
        unfinished = content[end:]
        if end:
            lines = _decode(content[:end], name, done)
            done += len(lines)
            yield lines
        if len(unfinished) > MAX_LINE_BYTES + 1:
            break  # to be refused below, before it fills the memory
    # Some editors save a BOM for a file with nothing in it.
    if unfinished not in (b"", BOM_UTF8):
        yield _decode(unfinished, name, done)
    elif done == 0 and not (path == STDIN and sys.stdin.isatty()):
        raise UserError(f"{name} is empty.")


def _decode(content: bytes, name: str, lines_before: int) -> list[str]:
    # Only the first line can have begun in an earlier block, and so be too long.
    first, line_end, _ = content.partition(b"\n")
    first = first.rstrip(b"\r")
    if lines_before == 0:
        for start, kind in _NOT_TEXT.items():
            if re.match(start, first):
                raise UserError(f"{name} is {kind}.")
        if b"\r" in first and not line_end:
            raise UserError(f"{name} ends its lines with CR alone. Save it with LF or CRLF.")
    if len(first) > MAX_LINE_BYTES or (not line_end and len(content) > MAX_LINE_BYTES + 1):
        raise UserError(
            f"{name}, line {lines_before + 1}: longer than the limit of {MAX_LINE_BYTES:,} bytes. "
            "Put one sentence on each line."
        )
    try:
        lines = content.decode().removesuffix("\n").split("\n")
    except UnicodeDecodeError as error:
        before = content[: error.start].split(b"\n")
        raise UserError(
            f"{name}, line {lines_before + len(before)}: byte {len(before[-1]) + 1} "
            f"(0x{content[error.start]:02X}) is not UTF-8. Save the file as UTF-8 text."
        ) from error
    # Files joined with `cat` have a BOM wherever one of them began.
    return [line.rstrip("\r").removeprefix("\ufeff") for line in lines]


def as_bytes(lines: Iterable[str]) -> bytes:
    return "\n".join([*lines, ""]).encode()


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
