import itertools
import random
import re

import pytest

from eal_nmt.data.subwords import count_characters
from eal_nmt.runs.folder import RunFolder
from eal_nmt.settings import Settings
from eal_nmt.training import forecast, plan
from tests.nmt.support import course, write

LIMITS = pytest.mark.parametrize("limits", [plan.CPU, plan.GPU], ids=["cpu", "gpu"])
PAIRS_500, MULTI30K, KFTT, WMT = 12_000, 500_000, 14_000_000, 1_100_000_000  # tokens


def planned(tokens, limits, languages=1, ranks=1, **given):
    asked = {key.replace("__", "."): value for key, value in given.items()}
    values = plan.schedule(tokens, languages, limits, ranks, asked)
    assert not values.keys() & asked.keys()
    return Settings.from_values(values | asked)


def update_tokens(settings):
    return settings.train.batch_tokens * settings.train.accumulate


def epochs(settings, tokens):
    return settings.train.max_updates * update_tokens(settings) / tokens


@LIMITS
def test_500_pairs_get_a_small_model_small_batches_and_much_dropout(limits):
    settings = planned(PAIRS_500, limits)
    assert (settings.model.width, update_tokens(settings)) == (128, 512)
    assert settings.model.dropout >= 0.2
    assert settings.train.patience > 0


def test_a_small_corpus_gets_the_same_plan_on_every_device():
    assert planned(MULTI30K, plan.CPU) == planned(MULTI30K, plan.GPU)


def test_36_million_pairs_get_the_papers_base_on_a_gpu_and_a_bounded_run_on_a_cpu():
    settings = planned(WMT, plan.GPU)
    model = settings.model
    assert (model.width, model.ffn_width, model.heads, model.decoder_layers) == (512, 2048, 8, 6)
    assert update_tokens(settings) == 32_768
    assert 2 < epochs(settings, WMT) < 4
    assert planned(WMT, plan.GPU, ranks=4).train.accumulate == 1
    on_cpu = planned(WMT, plan.CPU)
    assert on_cpu.passes * update_tokens(on_cpu) <= plan.CPU.run_tokens


@LIMITS
@pytest.mark.parametrize("tokens", [1, 300, PAIRS_500, MULTI30K, 3_000_000, KFTT, WMT])
def test_eal_waits_for_repeats_but_always_gets_enough_updates_to_teach(tokens, limits):
    settings = planned(tokens, limits)
    with_eal = settings.train.max_updates - settings.plain_updates
    assert with_eal >= 250
    is_last_stretch = with_eal <= max(250, settings.train.max_updates / 10) + 1
    assert is_last_stretch or (settings.plain_updates + 1) * update_tokens(settings) >= tokens
    several = planned(tokens, limits, languages=2)
    assert several.plain_updates <= several.train.max_updates / 4


def test_what_the_user_gives_stays_and_the_rest_follows_from_it():
    settings = planned(KFTT, plan.GPU, model__width=96, train__max_updates=40)
    assert (settings.model.ffn_width, settings.model.heads) == (384, 4)
    assert (settings.eal.warmup, settings.train.patience) == (10, 0)
    halved = planned(KFTT, plan.GPU, train__batch_tokens=4096)
    assert epochs(halved, KFTT) == pytest.approx(epochs(planned(KFTT, plan.GPU), KFTT), rel=0.01)


def test_characters_are_counted_up_to_the_coverage():
    lines = ["a" * 90, "b" * 9, "é"]
    assert [count_characters(lines, share) for share in (0.9, 0.98, 1.0)] == [1, 2, 3]


def test_a_text_of_thousands_of_characters_trains_and_resumes_by_its_stored_plan(
    eal, tmp_path, monkeypatch
):
    rng = random.Random(0)
    han = [chr(0x4E00 + index) for index in range(5000)]
    rng.shuffle(han)
    english = ["the temple was built", "a monk lived in Kyoto"]
    source = write(tmp_path / "ja", ["".join(han[n : n + 10]) for n in range(0, 5000, 10)])
    target = write(tmp_path / "en", [rng.choice(english) for _ in range(500)])
    valid = write(tmp_path / "valid.ja", han[:2]), write(tmp_path / "valid.en", english)

    def train(name, updates):
        corpora = "--train", source, target, "--valid", *valid
        given = "--max-updates", updates, "--eal-warmup", 1, "--set=model.width=16"
        return eal("train", *corpora, *given, "--device", "cpu", "--out", tmp_path / name).err

    assert re.search(r"plan: 4 \+ 4 layers .* 3 updates of 512 tokens", train("whole", 3))
    run = RunFolder(tmp_path / "whole")
    assert len(run.subwords(run.record()).encode(english)[0]) == 4
    train("resumed", 2)
    monkeypatch.setattr(plan, "limits_of", lambda _: plan.CPU._replace(batch_tokens=64, merges=9))
    log = train("resumed", 3)
    assert "resuming at update 2" in log
    assert "note:" not in log
    assert course(tmp_path / "resumed") == course(tmp_path / "whole")


def test_the_forecast_is_said_once_counts_second_passes_and_ignores_a_slow_start(
    monkeypatch, capsys
):
    clock = itertools.chain([0.0, 8.0], itertools.count(13.0, 5.0))
    monkeypatch.setattr(forecast.time, "monotonic", lambda: next(clock))
    told = forecast.Forecast(Settings.from_values({"train.max_updates": 975, "eal.warmup": 675}))
    for update in range(25, 500, 25):
        told.note(update)
    # 1,200 passes are left, at 5 seconds for 25.
    assert capsys.readouterr().err == "the remaining updates will take about 4 minutes\n"
