"""A corpus in one TSV file, and a run with no validation set."""

import gzip
import json

import pytest

from eal_nmt.data.corpus import Files, scan_bitext
from eal_nmt.data.holdout import hold_out
from eal_nmt.system.errors import UserError
from tests.nmt.support import results, train_arguments, write


def pairs_of(data, name="train"):
    sides = ((data / f"{name}.{side}").read_text().splitlines() for side in ("src", "tgt"))
    return list(zip(*sides, strict=True))


def without_valid(arguments):
    place = arguments.index("--valid")
    return arguments[:place] + arguments[place + 3 :]


def test_a_tsv_file_trains_as_its_two_columns_do(eal, data, tmp_path):
    text = "\ufeff" + "\r\n".join(map("\t".join, pairs_of(data)))
    (tmp_path / "a.tsv.gz").write_bytes(gzip.compress(text.encode()))
    eal(*train_arguments(data, tmp_path / "two", "--max-updates", 2))
    eal(
        *train_arguments(
            data, tmp_path / "one", "--max-updates", 2, "--train", tmp_path / "a.tsv.gz"
        )
    )
    eal(
        *train_arguments(data, tmp_path / "in", "--max-updates", 2, "--train", "-"),
        stdin=text.encode(),
    )
    assert results(tmp_path / "one") == results(tmp_path / "two") == results(tmp_path / "in")


def test_a_tsv_file_takes_a_language_and_blank_lines(eal, data, tmp_path):
    path = write(tmp_path / "a.tsv", ["", "alone\t", *map("\t".join, pairs_of(data))])
    arguments = train_arguments(data, tmp_path / "run", "--max-updates", 1, "--train", path, "en")
    assert "a blank side: lines 1 and 2" in eal(*without_valid(arguments)).err
    assert json.loads((tmp_path / "run/run.json").read_text())["languages"] == ["en"]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["a\tb", "c,d"], "line 2: it has 0 tabs"),
        (["1\ta\tb"], "line 1: it has 2 tabs"),
        (["a\tb", '"he said ""no"""\t"c, d"'], "line 2: fields are in quotation marks"),
        (["source\ttarget", "a\tb"], "line 1: 'source\\ttarget' looks like a header"),
        (["", "\t", "de\ten", "a\tb"], "line 3: 'de\\ten' looks like a header"),
        (['"a"\t"b"'], "line 1: fields are in quotation marks"),
        (['"a, b"\tc'] * 20, "line 1: fields are in quotation marks"),
    ],
)
def test_a_file_that_is_not_two_plain_columns_is_refused(refused, data, tmp_path, lines, cause):
    path = write(tmp_path / "a.tsv", lines)
    assert cause in refused(*train_arguments(data, tmp_path / "run", "--train", path))


@pytest.mark.parametrize(
    "header",
    ["German\tEnglish", "src_text\ttgt_text", "0\t1", "en-US\tpt_BR", "sentence1\tsentence2"],
)
def test_the_usual_headers_are_refused(tmp_path, header):
    with pytest.raises(UserError, match="looks like a header"):
        scan_bitext(Files(write(tmp_path / "a.tsv", [header, "a\tb"])), tmp_path)


@pytest.mark.parametrize("first", ["Text\ttext", "source\tQuelle", "Ende\tdear", "1\t1", "de\t"])
def test_a_short_first_pair_is_no_header_and_nor_is_a_later_line(tmp_path, first):
    path = write(tmp_path / "a.tsv", [first, "it\tes"])
    assert scan_bitext(Files(path), tmp_path).target.read() == [first.split("\t")[1], "es"]


def test_quotation_marks_of_the_text_itself_are_kept(tmp_path):
    path = write(tmp_path / "a.tsv", ['"Go!"\t"Geh!"'] * 30 + ['He said "no".\t"Nein", sagte er.'])
    assert scan_bitext(Files(path), tmp_path).target.read()[-2:] == ['"Geh!"', '"Nein", sagte er.']


def test_no_held_out_source_is_left_in_any_training_corpus(data, tmp_path):
    pairs = pairs_of(data)
    texts = pairs + [(f" {source}", "again") for source, _ in pairs], pairs[::-1][:100]
    paths = [write(tmp_path / str(n), map("\t".join, text)) for n, text in enumerate(texts)]
    training, valid = hold_out([scan_bitext(Files(path), tmp_path) for path in paths], tmp_path)
    assert [text.source.lines for text in valid] == [7, 5]
    assert set(zip(valid[0].source, valid[0].target, strict=True)) < set(pairs)
    held = {source for text in valid for source in text.source}
    for text, lines in zip(training, texts, strict=True):
        assert text.held_out == tuple(n for n, (x, _) in enumerate(lines) if x.strip() in held)


def test_a_run_without_valid_validates_on_listed_lines_and_resumes(eal, data, tmp_path):
    def train(name, updates):
        arguments = train_arguments(data, tmp_path / name, "--no-eal", "--max-updates", updates)
        return eal(*without_valid(arguments)).err

    assert "train.tgt: 143 pairs" in train("whole", 6)
    assert (tmp_path / "whole/skipped.tsv").read_text().count("held out for validation") == 7
    train("parts", 2)
    assert "resuming at update 2" in train("parts", 6)
    assert results(tmp_path / "parts") == results(tmp_path / "whole")


def test_too_little_text_to_hold_out_asks_for_valid(refused, data, tmp_path):
    given = "--train", data / "test.src", data / "test.tgt"
    assert "Give --valid" in refused(
        *without_valid(train_arguments(data, tmp_path / "run", *given))
    )
