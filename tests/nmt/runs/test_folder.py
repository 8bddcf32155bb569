"""A run's folder gives away no text, and loses no result."""

import shutil

import pytest

from eal_nmt.runs.folder import RunFolder
from tests.nmt.support import pairs_of, results, train_arguments, without_valid


@pytest.mark.parametrize("change", [list, without_valid])
def test_no_file_holds_a_sentence_of_the_corpora(eal, data, tmp_path, change):
    run, given = tmp_path / "runs/run", ("--max-updates", 4, "--save-every", 1)
    eal(*change(train_arguments(data, run, *given)))
    eal("average", run, "--out", tmp_path / "runs/mean")
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    sentences = [
        side for name in ("train", "valid") for pair in pairs_of(data, name) for side in pair
    ]
    assert len(stored) > 10**5
    assert [sentence for sentence in sentences if sentence.encode() in stored] == []


def test_another_test_set_keeps_the_first_ones_results(eal, data, trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")

    def test(name):
        eal(*train_arguments(data, run, "--test", data / f"{name}.src", data / f"{name}.tgt"))
        return {path.name: path.read_bytes() for path in run.glob("test*")}

    first, both = test("test"), test("valid")
    assert sorted(both) == ["test-2.hyp", "test-2.json", "test.hyp", "test.json"]
    assert first.items() < both.items()
    assert test("test") == test("valid") == both


@pytest.mark.parametrize("damage", [lambda b: b[:200], lambda b: b[:-900] + bytes(900)])
def test_damaged_weights_are_refused_and_the_same_command_restores_them(
    eal, refused, data, trained, tmp_path, damage
):
    run = RunFolder(shutil.copytree(trained, tmp_path / "run"))
    run.weights_path.write_bytes(damage(run.weights_path.read_bytes()))
    assert "damaged" in refused("translate", run.path, stdin=b"vata")
    eal(*train_arguments(data, run.path, "--max-updates", 100))
    assert results(run.path) == results(trained)
