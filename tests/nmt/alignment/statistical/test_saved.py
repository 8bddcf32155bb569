import gzip
import json
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import eal_nmt
from eal_nmt.alignment.statistical import stored
from eal_nmt.alignment.statistical.aligner import METHODS
from eal_nmt.data.links import to_pharaoh
from tests.nmt.support import pairs_of, write


@pytest.fixture
def files(data):
    return data / "train.src", data / "train.tgt"


@pytest.fixture
def saved(files, tmp_path):
    eal_nmt.train_aligner(files).save(tmp_path / "saved")
    return tmp_path / "saved"


@pytest.mark.parametrize("method", METHODS)
def test_a_saved_aligner_gives_its_training_runs_links_and_scores(eal, files, tmp_path, method):
    saved, scores = tmp_path / "saved", [tmp_path / "first", tmp_path / "second"]
    first = eal("align", *files, "--method", method, "--save", saved, "--scores", scores[0]).out
    assert eal("align", *files, "--aligner", saved, "--scores", scores[1]).out == first
    assert scores[0].read_text() == scores[1].read_text()
    aligner, lines = eal_nmt.load_aligner(saved), [path.read_text().splitlines() for path in files]
    assert list(map(to_pharaoh, aligner.align(*lines))) == first.splitlines()
    assert aligner.score(*lines) == pytest.approx(np.loadtxt(scores[0]), abs=1e-4)
    assert aligner.align([lines[0][9]], [lines[1][9]]) == aligner.align(*lines)[9:10]
    assert aligner.align([], []) == []


def test_an_aligner_of_format_1_still_gives_its_links():
    aligner = eal_nmt.load_aligner(Path(__file__).with_name("stored-by-0.7.0.aligner"))
    links = aligner.align(["das rote Buch", "ein Buch"], ["the book red", "a book"])
    assert links == [{(0, 0), (2, 1)}, {(0, 0), (1, 1)}]


def test_applying_takes_its_pairs_as_a_stream(saved, data, monkeypatch):
    monkeypatch.setattr("eal_nmt.alignment.statistical.aligner._CELLS_AT_ONCE", 500)
    pairs = ((source.split(), target.split()) for source, target in pairs_of(data) * 100)
    next(eal_nmt.load_aligner(saved, threads=2).core.align_words(pairs))
    assert len(list(pairs)) > 14_900


def test_a_damaged_foreign_or_newer_file_is_named(refused, files, saved, trained, tmp_path):
    whole, arrays = saved.read_bytes(), load_file(saved)
    with safe_open(saved, "numpy") as file:
        note = json.loads(file.metadata()["eal-aligner"])
    others = (
        whole[:-9],
        whole[:-9] + b"\7" * 9,
        b"",
        b"0-0\n",
        (trained / "model.safetensors").read_bytes(),
    )
    for content in others:
        saved.write_bytes(content)
        assert "damaged, or is not" in refused("align", *files, "--aligner", saved)
    arrays["jump_kinds"][1] = 30_000
    sound_sum = {"sha256": stored._digest(arrays, note["method"])}
    for change, message in (({"format": 2}, "has format 2"), (sound_sum, "damaged")):
        save_file(arrays, saved, {"eal-aligner": json.dumps(note | change)})
        assert message in refused("align", *files, "--aligner", saved)
    assert "there is no file" in refused("align", *files, "--aligner", tmp_path)


def test_what_cannot_be_right_is_refused_before_any_line(refused, files, saved, tmp_path):
    assert "other direction" in refused("align", *files[::-1], "--aligner", saved)
    late = write(tmp_path / "late", ["a"] * 5000 + ["a " * 4097])
    assert "line 5001: 4,097 words" in refused("align", late, late, "--aligner", saved)
    assert "is an input" in refused("align", *files, "--save", files[0])
    assert "is an input" in refused("align", *files, "--aligner", saved, "--scores", saved)
    assert "same file" in refused("align", *files, "--save", saved, "--scores", saved)
    assert "cannot write" in refused("align", *files, "--save", tmp_path / "no" / "file")
    assert "nothing for --save" in refused("align", *files, "--aligner", saved, "--save", late)


def test_the_order_of_a_saved_vocabulary_tells_nothing_of_the_sentences(tmp_path):
    text = write(tmp_path / "text", ["the secret code is zebra apple"])
    eal_nmt.train_aligner((text, text)).save(tmp_path / "saved")
    arrays = load_file(tmp_path / "saved")
    keys = json.loads(arrays["words"].tobytes())
    assert keys == sorted(keys)
    assert arrays["jump_kinds"][1:7, 0].tolist() == [2, 3, 4, 5, 6, 7]


def test_outputs_are_compressed_by_their_names(eal, refused, files, saved, tmp_path):
    compressed, scores = tmp_path / "a.gz", tmp_path / "scores.gz"
    links = eal("align", *files, "--save", compressed, "--scores", scores).out
    assert gzip.decompress(compressed.read_bytes()) == saved.read_bytes()
    assert gzip.decompress(scores.read_bytes()).count(b"\n") == 150
    assert eal("align", *files, "--aligner", compressed).out == links
    saved.replace(compressed)  # as 0.8.0 wrote such a name
    assert eal("align", *files, "--aligner", compressed).out == links
    assert "need a file" in refused("align", *files, "--scores", "-")
