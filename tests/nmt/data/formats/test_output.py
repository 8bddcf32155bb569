import bz2
import gzip
import lzma
import os

import pytest

from eal_nmt.data.formats.output import open_output
from eal_nmt.system.errors import UserError


def put(name, content=b"text\n", **options):
    output = open_output(name, **options)
    with output as file:
        file.write(content)
    return output


@pytest.mark.parametrize(("suffix", "module"), [(".gz", gzip), (".XZ", lzma), (".bz2", bz2)])
def test_the_suffix_chooses_the_compression(tmp_path, suffix, module):
    first, second = tmp_path / f"a.svg{suffix}", tmp_path / f"b.svg{suffix}"
    assert put(first, suffixes=[".png", ".svg"]).suffix == ".svg"
    assert module.decompress(first.read_bytes()) == b"text\n"
    assert put(second).path.read_bytes() == first.read_bytes()


def test_a_failure_leaves_the_old_file_and_no_other(tmp_path):
    path = put(tmp_path / "a", b"old").path

    def interrupted():
        with open_output(path) as file:
            file.write(b"new")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == {path: b"old"}


def test_a_link_stays_a_link(tmp_path):
    (tmp_path / "link").symlink_to("real")
    put(tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_bytes() == b"text\n"


def test_a_fifo_is_written_and_not_replaced(tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    reader = os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)
    output = put(fifo, suffixes=[".svg", ".png"])
    assert (os.read(reader, 99), fifo.is_fifo()) == (b"text\n", True)
    assert (output.is_stream, output.suffix) == (True, ".svg")
    os.close(reader)


def test_a_dash_is_standard_output(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert put("-").is_stream
    assert (capsys.readouterr().out, list(tmp_path.iterdir())) == ("text\n", [])


def test_a_descriptor_of_a_file_is_appended_to(tmp_path):
    with (tmp_path / "log").open("ab", buffering=0) as log:
        log.write(b"before\n")
        put(f"/dev/fd/{log.fileno()}")
    assert (tmp_path / "log").read_bytes() == b"before\ntext\n"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        (".", "it is a folder"),
        ("missing/a", "there is no folder"),
        ("a.zip", "end its name in .gz"),
        (["a"], "not the list"),
    ],
)
def test_a_bad_place_is_refused_at_the_call(tmp_path, monkeypatch, name, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=cause):
        open_output(name)
    assert list(tmp_path.iterdir()) == []
