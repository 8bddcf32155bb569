from bench import to_bleu
from eal_nmt.data import synthetic
from tests.nmt.support import ROOT, SMALL


def test_a_run_counts_as_there_with_its_first_weights_that_are_good_enough(
    tmp_path, monkeypatch, capsys
):
    synthetic.write_corpus(tmp_path, {"text": 60, "valid": 4})
    scores = iter([50.0, 60.0])
    monkeypatch.setattr(to_bleu.bleu, "bleu", lambda *_: next(scores, 10.0))
    given = [tmp_path / f"{name}.{side}" for name in ("text", "valid") for side in ("src", "tgt")]
    given += ["--rival", ROOT, "--bleu", 38, "--out", tmp_path / "out", "--max-updates", 3]
    to_bleu.main([*map(str, given), *(f"--set={key}={value}" for key, value in SMALL.items())])
    ours, rival = (line.split(" | ") for line in capsys.readouterr().out.splitlines()[2:])
    assert (ours[2], ours[4], rival[1], rival[4]) == ("3", "60.00", "never", "10.00")
