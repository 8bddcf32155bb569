import pytest

from bench import arms
from eal_nmt.data import synthetic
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
    run()
    assert capsys.readouterr().out.splitlines()[4:8] == [
        "| plain | 40.0 | 1.00 | 1.00-1.00 |",
        "| plain-equal-passes | 70.0 | 1.75 | 1.75-1.75 |",
        "| two-pass | 70.0 | 1.75 | 1.75-1.75 |",
        "| eal | 70.0 | 1.75 | 1.75-1.75 |",
    ]


def test_an_arm_with_links_is_not_timed_as_if_it_had_none(run):
    with pytest.raises(SystemExit, match="joint-align trains on links"):
        run("--arms", "rivals")
