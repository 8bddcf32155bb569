import itertools
import json
import types

from bench.train import adapter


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
    assert [row[:5] for row in rows] == [
        [name, "1000", "3000", "3.00", "3.00-3.00"] for name in ("BART", "T5")
    ]
    assert all(0 < float(row[5]) < float(row[6]) for row in rows)
    time, memory, *_ = json.loads((tmp_path / "out.json").read_text())["comparisons"]
    assert time[1:] == [3000, 1000]
    assert memory[1] > memory[2]
