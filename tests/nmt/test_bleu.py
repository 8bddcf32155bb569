import json

import pytest
import sacrebleu
from sacrebleu.metrics import BLEU
from sacrebleu.significance import PairedTest

from eal_nmt import bleu
from eal_nmt.data import synthetic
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


@pytest.mark.parametrize(
    "line",
    [
        "ང་བོད་པ་ཡིན།",
        "ฉันรักแมว",
        "ꆈꌠꁱꂷꇬꄉ",
        "ꦲꦏꦸꦱꦼꦤꦼꦁ",
        "ᨾᩯ᩠ᩅᨠᩥ᩠ᨶ",
        "ﾈｺｶﾞｽｷ",
        "𠀀𠀁𠀂𠀃𠀄",
        "እኔ፡ድመት፡እወዳለሁ።",
    ],
)
def test_identical_files_score_100_in_any_script_without_spaces(eal, tmp_path, line):
    assert eal("score", *[write(tmp_path / "a", [line])] * 2).out.startswith("BLEU 100.00")


def test_decomposed_accents_score_as_composed_ones(eal, tmp_path):
    composed, decomposed = "über a b c", "u\u0308ber a b c"
    files = (
        write(tmp_path / "h", [decomposed, composed]),
        write(tmp_path / "r", [composed, decomposed]),
    )
    scores = json.loads(eal("score", *files, "--json").out)
    assert (scores["bleu"], scores["chrf"]) == pytest.approx((100, 100))
    assert bleu.bleu([composed], [decomposed]) == pytest.approx(100)


def test_counts_that_are_summed_in_parts_give_sacrebleus_own_scores():
    right, other = ([pair.target for pair in synthetic.generate(500, seed)] for seed in (0, 1))
    own = [line if n % 3 else line[:-9] for n, line in enumerate(other[:250] + right[250:])]
    found = bleu.score(own, [right, other[::-1]])
    for ours, metric in ((found[::2], sacrebleu.BLEU()), (found[1::2], sacrebleu.CHRF())):
        theirs = metric.corpus_score(own, [right, other[::-1]]).score
        assert ours == (pytest.approx(theirs), str(metric.get_signature()))


def test_two_references_on_a_line_get_their_score_or_the_cause(eal, refused, tmp_path):
    own = write(tmp_path / "h", ["a b c d", "e f g x"])
    for name, cause in (("refs", "has tabs in most lines"), ("refs.tsv", "both columns")):
        path = write(tmp_path / name, ["a b c d\ta b y d", "e f g h\te f g x"])
        assert cause in refused("score", own, path)
        assert eal("score", own, f"{path}:1", f"{path}:2").out.startswith("BLEU 100.00  nrefs:2")


def test_bad_requests_are_named(refused, data):
    files = data / "test.tgt", data / "test.tgt"
    assert "unknown tokenizer 'moses'" in refused("score", *files, "--tokenize", "moses")
    assert "only one file" in refused("score", "-", "-", stdin=b"a")


def test_the_paired_bootstrap_gives_sacrebleus_own_p():
    references = [f"the dog {n} runs over field {n % 7} ." for n in range(40)]
    first, second = (
        [line if n % every else line.replace("runs", "sits") for n, line in enumerate(references)]
        for every in (3, 4)
    )
    systems = [("first", first), ("second", second)]
    theirs = PairedTest(systems, {"BLEU": BLEU()}, [references], "bs", n_samples=1000)()[1]["BLEU"]
    test = bleu.PairedBootstrap(references, "13a")
    ours = test.resample(first), test.resample(second)
    assert [system.bleu for system in ours] == [system.score for system in theirs]
    assert 0.002 < ours[0].p_value(ours[1]) == theirs[1].p_value < 0.5
    assert ours[0].p_value(ours[0]) == 1
