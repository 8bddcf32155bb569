import itertools
import types

from bench import adapter


def test_the_benchmark_divides_each_familys_eal_update_by_its_plain_one(capsys, monkeypatch, mixes):
    # On this clock, an update takes 1 second and mixing takes 2 more.
    ticks = itertools.count()
    clock = types.SimpleNamespace(perf_counter=lambda: next(ticks) + 2 * len(mixes))
    monkeypatch.setattr(adapter, "time", clock)
    adapter.main(["--size", "toy", "--tokens", "64", "--rounds", "1", "--device", "cpu"])
    assert capsys.readouterr().out.splitlines()[4:] == [
        f"| {name} | 1000 | 3000 | 3.00 | 3.00-3.00 | no |" for name in adapter.FAMILIES.values()
    ]
