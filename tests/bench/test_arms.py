import pytest

from bench import arms, gamma, label
from eal_nmt.data import synthetic
from eal_nmt.runs.comparison import Summary, Table
from eal_nmt.transformer import Transformer
from tests.nmt.support import SMALL


@pytest.fixture
def run(tmp_path, monkeypatch):
    synthetic.write_corpus(tmp_path, {"text": 60})
    monkeypatch.setenv("EAL_CACHE_DIR", str(tmp_path / "cache"))
    values = SMALL | {"train.max_updates": 40, "eal.warmup": 10}
    given = [str(tmp_path / "text.src"), str(tmp_path / "text.tgt"), "--device", "cpu"]
    given += [f"--set={key}={value}" for key, value in values.items()]
    return lambda *extra: arms.main([*given, "--batches", "2", "--rounds", "1", *extra])


def test_if_a_pass_takes_a_minute_each_arm_costs_its_passes(run, monkeypatch, capsys):
    passes, forward = [], Transformer.forward
    monkeypatch.setattr(Transformer, "forward", lambda *x: (passes.append(1), forward(*x))[1])
    monkeypatch.setattr(arms, "perf_counter", lambda: 60.0 * len(passes))
    run("--arms", "paper")
    assert capsys.readouterr().out.splitlines()[4:8] == [
        "| plain | 40.0 | 1.00 | 1.00-1.00 |",
        "| plain-equal-passes | 70.0 | 1.75 | 1.75-1.75 |",
        "| two-pass | 70.0 | 1.75 | 1.75-1.75 |",
        "| eal | 70.0 | 1.75 | 1.75-1.75 |",
    ]


def test_an_arm_with_links_is_not_timed_as_if_it_had_none(run):
    with pytest.raises(SystemExit, match="joint-align trains on links"):
        run("--arms", "rivals")


def test_the_sweeps_picture_shows_each_arms_bleu_and_aer():
    cells = [["Arm", "BLEU", "AER"], ["gamma-0", "30.00 ± 0.10", "25.0"], ["other", "1", "1"]]
    cells.append(["gamma-0.5", "31.00", "9.5"])
    arms = {f"gamma-{value}": [{"settings": {"eal.gamma": value}}] for value in (0, 0.5)}
    figure = gamma.draw(Summary([Table("", cells, "")], arms))
    points = [axes.lines[0].get_xydata().tolist() for axes in figure.axes]
    assert points == [[[0, 30], [0.5, 31]], [[0, 25], [0.5, 9.5]]]


def test_eflomal_is_given_as_many_words_as_links_count():
    assert label.bare("„Ein Hund,“ 3\xa0m . ") == "ein hund 3_m ."
