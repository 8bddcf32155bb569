import gzip
import hashlib
import shlex
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from eal_nmt.data import download
from tests.nmt.support import SMALL


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A folder, and the command that downloads it from a server on this machine."""
    folder = tmp_path / "mirror"
    folder.mkdir()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield folder, ("data", "multi30k", "--url", f"http://127.0.0.1:{server.server_port}/")
        server.shutdown()


def publish(folder, name, text):
    (folder / f"{name.replace('test2016', 'test_2016_flickr')}.gz").write_bytes(
        gzip.compress(text, 1)
    )


@pytest.fixture
def small(mirror, data, monkeypatch):
    """The synthetic corpus in Multi30k's place."""
    digests = {}
    for theirs, ours in (("train", "train"), ("val", "valid"), ("test2016", "test")):
        for language, side in (("de", "src"), ("en", "tgt")):
            text = (data / f"{ours}.{side}").read_bytes()
            publish(mirror[0], f"{theirs}.{language}", text + b"\n")
            digests[f"{theirs}.{language}"] = hashlib.sha256(text).hexdigest()
    monkeypatch.setattr(download, "MULTI30K", digests)
    return mirror


def test_the_real_corpus_passes_its_checksums(eal, mirror, data_dir, tmp_path):
    names = [
        f"{part}.{side}" for part in ("train", "val", "test2016") for side in ("de", "en", "fr")
    ]
    real = {name: (data_dir / "multi30k" / name).read_bytes() for name in names}
    for name, text in real.items():
        publish(mirror[0], name, text)
    eal(*mirror[1])
    assert {path.name: path.read_bytes() for path in (tmp_path / "data/multi30k").iterdir()} == real


def test_the_printed_command_trains_and_a_second_call_fetches_nothing(eal, small):
    command = shlex.split(eal(*small[1], "--out", "my data").out)
    assert "fetching" not in eal(*small[1], "--out", "my data").err
    settings = (f"--set={key}={value}" for key, value in SMALL.items())
    assert eal(*command[1:], "--max-updates", 1, *settings).out.startswith("test BLEU")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.unlink(), "404"),
        (lambda path: path.write_bytes(path.read_bytes()[:-20]), "ended before"),
        (lambda path: path.write_bytes(b"<html>Sign in</html>"), "Not a gzipped file"),
        (lambda path: path.write_bytes(gzip.compress(b"other\n")), "checksum differs"),
    ],
)
def test_a_bad_download_leaves_no_file_and_is_resumed(eal, refused, small, tmp_path, spoil, cause):
    path = small[0] / "val.de.gz"
    good = path.read_bytes()
    spoil(path)
    error = refused(*small[1])
    assert cause in error
    assert "/val.de.gz" in error
    assert sorted(p.name for p in (tmp_path / "data/multi30k").iterdir()) == [
        "train.de",
        "train.en",
    ]
    path.write_bytes(good)
    assert eal(*small[1]).err.count("fetching") == 4


def test_a_users_file_is_never_replaced(refused, small, tmp_path):
    (tmp_path / "val.en").write_text("mine\n")
    assert "holds other text" in refused(*small[1], "--out", tmp_path)
    assert (tmp_path / "val.en").read_text() == "mine\n"
