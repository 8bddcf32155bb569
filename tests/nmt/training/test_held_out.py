"""No held-out pair is trained on, and what overlaps is counted."""

import json
import re

import pytest

import eal_nmt
from eal_nmt.data.formats.corpus import reading
from eal_nmt.runs.corpora import validation_pairs
from eal_nmt.runs.folder import RunFolder
from tests.nmt.support import course, pairs_of, train_arguments, without_valid, write


@pytest.fixture
def train(eal, data, tmp_path):
    def run(name, *extra, status=0):
        arguments = train_arguments(data, tmp_path / name, "--no-eal", "--max-updates", 2, *extra)
        return eal(*without_valid(arguments), status=status).err

    return run


def held_out(run):
    with reading() as reader:
        held = validation_pairs(RunFolder(run), reader)
    return list(zip(held.sources, held.references, strict=True))


def test_no_held_out_sentence_is_trained_on_in_any_corpus_or_direction(train, data, tmp_path):
    pairs = pairs_of(data)
    texts = pairs, [(f"le {s}", f" {t}") for s, t in pairs], [(t, s) for s, t in pairs]
    paths = [write(tmp_path / f"{n}.tsv", map("\t".join, text)) for n, text in enumerate(texts)]
    said = train("run", *(word for path in paths for word in ("--train", path)))
    lines = RunFolder(tmp_path / "run").record().held_out
    held = {
        side.strip()
        for text, chosen in zip(texts, lines, strict=True)
        for n in chosen
        for side in text[n]
    }
    skipped = [
        row.split("\t")[:2] for row in (tmp_path / "run/skipped.tsv").read_text().splitlines()
    ]
    assert list(map(len, lines)) == [7, 7, 7]
    for path, text in zip(paths, texts, strict=True):
        expected = [n for n, pair in enumerate(text, 1) if held & set(map(str.strip, pair))]
        assert [int(number) for name, number in skipped if name == str(path)] == expected
    assert said.count("0 sources, 0 targets and 0 whole pairs of 7") == 3


def test_a_run_without_valid_resumes(train, tmp_path):
    assert "train.tgt: 143 pairs" in train("whole", "--max-updates", 6)
    train("parts")
    assert "resuming at update 2" in train("parts", "--max-updates", 6)
    assert course(tmp_path / "parts") == course(tmp_path / "whole")


def test_too_little_text_to_hold_out_asks_for_valid(train, data):
    assert "Give --valid" in train("run", "--train", data / "test.src", data / "test.tgt", status=1)


def test_nothing_that_an_ancestor_trained_on_is_held_out(train, data, tmp_path):
    pairs = pairs_of(data)
    first, both, other = (
        write(tmp_path / f"{name}.tsv", map("\t".join, text))
        for name, text in (("first", pairs[:100]), ("both", pairs), ("other", pairs[100:]))
    )
    train("parent", "--train", first)
    train("child", "--train", other, "--init-from", tmp_path / "parent")
    train("grandchild", "--train", both, "--init-from", tmp_path / "child")
    unseen = {*held_out(tmp_path / "parent"), *held_out(tmp_path / "child")}
    assert set(held_out(tmp_path / "grandchild")) == unseen
    first.unlink()
    assert "resuming" in train("grandchild", "--train", both, "--max-updates", 3)


def test_a_parent_that_trained_on_every_pair_leaves_none_to_hold_out(
    train, data, trained, tmp_path
):
    reverse = "--train", write(tmp_path / "a.tsv", (f"{t}\t{s}" for s, t in pairs_of(data)))
    for given in ((), reverse):
        assert "was trained on all of these" in train(
            "run", *given, "--init-from", trained, status=1
        )


def test_the_overlap_stands_beside_each_score(eal, data, tmp_path):
    seen = pairs_of(data)[:3]
    lines = [*pairs_of(data, "test"), *seen[:2], (seen[2][0], "another")]
    test = write(tmp_path / "test.tsv", map("\t".join, lines))
    outcome = eal(*train_arguments(data, tmp_path / "run", "--max-updates", 1, "--test", test))
    assert (
        "test overlap with the training text: 3 sources, 2 targets and 2 whole pairs of 9"
        in outcome.out
    )
    assert re.search(r"valid BLEU \d.*training text: 0 sources, .* of 6", outcome.err)
    stored = json.loads((tmp_path / "run/test.json").read_text())["overlap"]
    assert stored == {"lines": 9, "sources": 3, "targets": 2, "pairs": 2}
    assert ">3 of 9<" in eal_nmt.write_report(tmp_path / "run").read_text()
