import bz2
import gzip
import hashlib
import io
import lzma
import tracemalloc
import zipfile

import pytest

import eal_nmt
from eal_nmt.data.formats.corpus import Files, Reader
from eal_nmt.data.formats.lines import MAX_LINE_BYTES, read_lines
from eal_nmt.system.errors import UserError
from tests.nmt.support import train_arguments, write


def scan(path, scratch):
    return Reader(scratch).side(path)


def zipped(**files):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(zipfile.ZipInfo(name), text)
    return content.getvalue()


LINES = ["Grüße", "", "zwei\tWörter "]
CLEAN = "Grüße\n\nzwei\tWörter \n".encode()
BOM = "\ufeff".encode()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain", CLEAN),
        ("bom", BOM + CLEAN),
        ("joined", BOM + CLEAN.replace(b"zwei", BOM + b"zwei")),
        ("crlf", CLEAN.replace(b"\n", b"\r\n")),
        ("unended", CLEAN[:-1]),
        ("windows.gz", gzip.compress(BOM + CLEAN.replace(b"\n", b"\r\n"), mtime=0)),
        ("a.xz", lzma.compress(CLEAN)),
        (
            "padded.xz",
            lzma.compress(CLEAN[:3]) + bytes(4) + lzma.compress(CLEAN[3:]) + bytes(2**17),
        ),
        ("joined.bz2", bz2.compress(CLEAN[:3]) + bz2.compress(CLEAN[3:])),
        ("a.bz2", bz2.compress(CLEAN)),
        ("a.zip", zipped(text=CLEAN)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert list(read_lines(tmp_path / name)) == LINES
    clean = write(tmp_path / "clean", LINES)
    assert scan(tmp_path / name, tmp_path).digest == scan(clean, tmp_path).digest


@pytest.mark.parametrize("stray", ["\r", "\u2028", "\x85", "\x0c"])
def test_only_a_line_feed_ends_a_line(tmp_path, stray):
    (tmp_path / "text").write_bytes(f"a{stray}b\nc\n".encode())
    assert list(read_lines(tmp_path / "text")) == [f"a{stray}b", "c"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("latin1", "ok\nGrüße\n".encode("latin-1"), "line 2: byte 3 (0xFC) is not UTF-8"),
        ("utf16", "ok\n".encode("utf-16"), "is UTF-16"),
        ("utf16le", "okay\n".encode("utf-16-le"), "is UTF-16"),
        ("a.parquet", b"PAR1\x15\x04\x15\xf0", "is Parquet"),
        ("a.xlsx", zipped(sheet=b""), "an Office file"),
        ("unnamed", gzip.compress(CLEAN, mtime=0), "End its name in .gz"),
        ("two.zip", zipped(a=CLEAN, b=CLEAN), "holds a, b. Name one"),
        ("cut.zip", zipped(a=CLEAN)[:-30], "not a zip file"),
        ("a.sgm", b'<refset setid="x">\n<seg id="1">a</seg>\n', "XML or SGML"),
        ("a.json", b'[\n{"de": "a"}\n]', "not a JSON object"),
        ("empty", b"", "is empty"),
        ("bom-alone", BOM, "is empty"),
        ("mac", b"a\rb\r", "CR alone"),
        ("cut.gz", gzip.compress(CLEAN, mtime=0)[:-12], "ended before"),
        ("cut.xz", lzma.compress(CLEAN)[:-12], "ended before"),
        ("tail.xz", lzma.compress(CLEAN) + b"?" + lzma.compress(CLEAN), "format not supported"),
        ("tail.bz2", bz2.compress(CLEAN) + b"?" + bz2.compress(CLEAN), "Invalid data"),
        ("plain.xz", CLEAN, "format not supported"),
        ("missing", None, "No such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_command_names_a_bad_file_and_the_cause(
    refused, data, trained, tmp_path, name, content, cause
):
    path, out = tmp_path / name, tmp_path / "out"
    if content is not None:
        path.write_bytes(content)
    for command in (
        ["score", path, data / "test.tgt"],
        ["translate", trained, "--input", path, "--output", out],
        train_arguments(data, out, "--test", data / "test.src", path),
    ):
        message = refused(*command)
        assert str(path) in message
        assert cause in message
        assert not out.exists()


def test_unequal_files_are_refused_with_both_counts(refused, data, tmp_path):
    long, short = write(tmp_path / "a", ["x"] * 2000), write(tmp_path / "b", ["y"] * 1999)
    commands = [
        train_arguments(data, tmp_path / "run", flag, long, short)
        for flag in ("--train", "--valid", "--test")
    ]
    for command in (["score", long, short], *commands):
        assert f"{long} has 2,000 lines but {short} has 1,999" in refused(*command)


def test_blank_lines_at_the_end_of_one_file_change_nothing(tmp_path):
    source, target = write(tmp_path / "a", ["x", ""]), write(tmp_path / "b", ["y", "", " ", ""])
    corpus = Reader(tmp_path).corpus(Files(source, target))
    assert list(corpus.pairs()) == [("x", "y"), ("", "")]
    assert corpus.target.digest == scan(write(tmp_path / "c", ["y", ""]), tmp_path).digest


def test_a_gigabyte_with_no_newline_is_refused_in_bounded_memory(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(2**30)
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match="huge, line 1: longer than the limit"):
            scan(tmp_path / "huge", tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 8 * MAX_LINE_BYTES
    finally:
        tracemalloc.stop()


def test_a_line_at_the_byte_limit_is_read_whole(tmp_path):
    (tmp_path / "text").write_bytes(b"a" * MAX_LINE_BYTES + b"\r\nb\r\n")
    assert [len(line) for line in read_lines(tmp_path / "text")] == [MAX_LINE_BYTES, 1]


def test_a_file_that_changes_between_two_readings_is_noticed(tmp_path):
    text = scan(write(tmp_path / "text", ["one"]), tmp_path)
    write(tmp_path / "text", ["two"])
    with pytest.raises(UserError, match="changed while"):
        list(text)


def test_a_name_cannot_steer_the_terminal(refused, tmp_path):
    message = refused("score", tmp_path / "\x1b[2J\n[red]", tmp_path / "b")
    assert r"\x1b[2J\n[red]" in message


@pytest.mark.parametrize(("suffix", "compress"), [("", bytes), (".xz", lzma.compress)])
def test_lines_and_their_numbers_do_not_depend_on_blocks(tmp_path, suffix, compress):
    lines = [f"{number} {'ü' * (number % 50)}" for number in range(5000)]
    content, path = "\r\n".join(lines).encode(), tmp_path / f"text{suffix}"
    path.write_bytes(compress(content))
    assert list(read_lines(path)) == lines
    path.write_bytes(compress(content + b"\nok\nab\xfc"))
    with pytest.raises(UserError, match="line 5002: byte 3 "):
        list(read_lines(path))


def test_digests_are_those_that_stored_runs_hold(tmp_path):
    (tmp_path / "a.csv").write_bytes(b'de,en\r\n"Ein\r\nHund", A dog\r\n\r\nja,yes \r\n')
    corpus = Reader(tmp_path).corpus(Files(tmp_path / "a.csv:de,en"))
    assert corpus.source.digest == hashlib.sha256(b"Ein Hund\n\nja\n").hexdigest()
    assert corpus.target.digest == hashlib.sha256(b"A dog\n\nyes \n").hexdigest()
    assert corpus.target.name == f"{tmp_path}/a.csv:2"


@pytest.mark.parametrize(
    "call",
    [
        lambda: eal_nmt.score(["A dog."], ["A dog."]),
        lambda: eal_nmt.check([["Ein Hund."], ["A dog."]]),
        lambda: eal_nmt.check((["Ein Hund."], ["A dog."])),
        lambda: eal_nmt.check(()),
        lambda: list(eal_nmt.tokenize(["A dog."])),
        lambda: eal_nmt.download("multi30k", 7),
    ],
)
def test_python_values_in_place_of_files_get_the_cause(call):
    with pytest.raises(UserError, match=r"name of .* not (the|a) (list|tuple|int)"):
        call()
