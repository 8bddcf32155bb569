import pytest

import eal_nmt
from bench.common import write_lines
from bench.quality import align, fine_tune, label, table3
from eal_nmt.data import synthetic
from tests.nmt.support import SMALL


def cells_of(table):
    return [line.strip("| ").split(" | ") for line in table.strip().splitlines()[2:]]


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    synthetic.write_corpus(tmp_path, {"text": 90, "gold": 12})
    monkeypatch.setenv("EAL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return ["text.src", "text.tgt", "gold.src", "gold.tgt", "gold.links"]


def stand_in_for_eflomal(folder, script):
    write_lines(folder / "eflomal", ["#!/bin/sh", script]).chmod(0o755)
    return str(folder / "eflomal")


def test_table_3_has_each_reading_of_both_runs_and_resumes(corpus, tmp_path, capsys):
    write_lines(tmp_path / "small.toml", (f"{key} = {value!r}" for key, value in SMALL.items()))
    command = [*corpus, "--held-back=4", "--updates=4", "--out=work", "--config=small.toml"]
    table3.main(command)
    table = capsys.readouterr().out
    readings = "the default reading", *table3.READINGS
    assert [(row[0], row[1].partition(",")[0]) for row in cells_of(table)] == [
        (run, reading) for run in ("eal", "control") for reading in readings
    ]
    assert eal_nmt.load("work/control").record.settings.eal.gamma == 0
    train, test = (
        (tmp_path / f"work/{n}.source").read_text().splitlines() for n in ("long", "test")
    )
    assert " ".join(train[:2]) in train
    assert not {*train} & {*test}
    table3.main(command)
    again = capsys.readouterr()
    assert (again.out, again.err.count("resuming at update 4")) == (table, 2)


def test_held_back_gold_is_not_scored():
    gold = align.Gold(["1-1 2-2"] * 3, base=1, held_back=1)
    links = ["0-1 1-0", "0-0 1-1", "0-0", "1-0"]
    assert tuple(gold.rates(links, gold.scored)) == pytest.approx((100 / 7, 100, 75))


@pytest.mark.full
def test_an_aligner_that_knows_the_gold_has_no_error(corpus, tmp_path, capsys):
    eflomal = stand_in_for_eflomal(tmp_path, f"tee forward < {tmp_path}/gold.links > reverse")
    align.main([*corpus, "--parts=sizes", "--sizes=90", f"--eflomal={eflomal}"])
    ours, *theirs = cells_of(capsys.readouterr().out)
    assert [row[1:4] for row in theirs] == [["100.0", "100.0", "0.0"]] * 2
    assert 0 <= float(ours[3]) < 50


def test_a_label_is_sure_where_both_directions_agree(tmp_path, capsys):
    script = "printf '0-0 1-1\\n0-0\\n' > forward; printf '0-0 0-1\\n0-0\\n' > reverse"
    text = str(write_lines(tmp_path / "text", ["a b"]))
    label.main([*[text] * 4, "--eflomal", stand_in_for_eflomal(tmp_path, script)])
    assert capsys.readouterr().out == "0-0 0p1 1p1\n"


def test_eflomal_is_given_as_many_words_as_links_count():
    assert label.bare("„Ein Hund,“ 3\xa0m . ") == "ein hund 3_m ."


def test_the_fine_tuning_table_has_each_arms_best_bleu_and_best_loss():
    rows = [{"bleu": 30.0, "loss": 1.5}, {"bleu": 33.0, "loss": 1.6}, {"bleu": 32.0, "loss": 1.7}]
    assert fine_tune.table({"stock": {"validations": rows}}).endswith("| 33.00 | 2 | 1.500 | 1 |")
