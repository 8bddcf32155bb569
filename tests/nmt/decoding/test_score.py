import json

import pytest

from tests.nmt.support import write


def test_tokenised_newstest2014_has_its_multi_bleu(eal, data_dir):
    files = (data_dir / "newstest2014" / name for name in ("hypothesis.de", "reference.de"))
    assert eal("score", *files, "--tokenize", "none").out.startswith("BLEU 27.86  nrefs:1|")


def test_bleu_is_the_mean_of_four_precisions(eal, tmp_path):
    reference = write(tmp_path / "reference", ["a b c d e", "f g h i"])
    scores = json.loads(eal("score", "-", reference, "--json", stdin=b"a b c d x\r\nf g h i").out)
    assert scores["bleu"] == pytest.approx(100 * (8 / 9 * 6 / 7 * 4 / 5 * 2 / 3) ** 0.25)
    assert 0 < scores["chrf"] < 100
    assert "tok:13a" in scores["signature"]


@pytest.mark.parametrize(
    ("hypothesis", "reference", "tokenizer"),
    [
        ("我们今天去公园玩", "我们明天去公园玩", "zh"),
        ("私は猫がとても好きです", "私は犬がとても好きです", "char"),
    ],
)
def test_scripts_without_spaces_do_not_score_zero(eal, tmp_path, hypothesis, reference, tokenizer):
    files = write(tmp_path / "h", [hypothesis]), write(tmp_path / "r", [reference])
    scores = json.loads(eal("score", *files, "--json").out)
    assert scores["bleu"] > 50
    assert f"tok:{tokenizer}" in scores["signature"]


def test_decomposed_accents_on_one_side_are_named_as_the_cause_of_a_low_score(eal, tmp_path):
    files = write(tmp_path / "h", ["u\u0308ber a b c"]), write(tmp_path / "r", ["über a b c"])
    assert "only the translations have text that is not in" in eal("score", *files).err
    assert eal("score", files[0], files[0]).err == ""


def test_bad_requests_are_named(refused, data):
    files = data / "test.tgt", data / "test.tgt"
    assert "unknown tokenizer 'moses'" in refused("score", *files, "--tokenize", "moses")
    assert "only one file" in refused("score", "-", "-")
