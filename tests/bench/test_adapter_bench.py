import itertools
import json
import types

from bench import adapter, fine_tune


def test_the_benchmark_divides_each_familys_eal_update_by_its_plain_one(
    capsys, monkeypatch, mixes, tmp_path
):
    # On this clock, an update takes 1 second and mixing takes 2 more.
    ticks = itertools.count()
    clock = types.SimpleNamespace(perf_counter=lambda: next(ticks) + 2 * len(mixes))
    monkeypatch.setattr(adapter, "time", clock)
    options = ["--size=toy", "--rounds=1", "--device=cpu", f"--json={tmp_path / 'out.json'}"]
    adapter.main([*options, "--families", "bart", "t5"])
    rows = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()[4:]]
    assert [row[:6] for row in rows] == [
        [name, "1000", "3000", "3.00", "3.00-3.00", "no"] for name in ("BART", "T5")
    ]
    assert all(0 < float(row[6]) < float(row[7]) for row in rows)
    time, memory, *_ = json.loads((tmp_path / "out.json").read_text())["targets"]
    assert (time["value"], time["verdict"]) == (3, "MISSED")
    assert memory["value"] > 1


def test_the_fine_tuning_table_has_each_arms_best_bleu_and_best_loss():
    rows = [{"bleu": 30.0, "loss": 1.5}, {"bleu": 33.0, "loss": 1.6}, {"bleu": 32.0, "loss": 1.7}]
    assert fine_tune.table({"stock": {"validations": rows}}).endswith("| 33.00 | 2 | 1.500 | 1 |")
