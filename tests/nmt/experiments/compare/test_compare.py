import gc
import json
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import time
from functools import partial
from types import SimpleNamespace

import pytest
import torch

import eal_nmt
from eal_nmt import bleu
from eal_nmt.data.holdout import HeldOut
from eal_nmt.data.overlap import Overlap
from eal_nmt.experiments.compare.arms import EQUAL, SETS, Arm, choose_arms, read_set
from eal_nmt.experiments.compare.table import ScoredSet, make_tables
from eal_nmt.recipes import read_recipe, with_preset
from eal_nmt.runs.comparison import Row, Terms, read_row, set_key
from eal_nmt.runs.folder import RunFolder
from eal_nmt.settings import DECLARED, Settings
from eal_nmt.training import plan
from eal_nmt.training.evaluation import Validation
from eal_nmt.training.updater import Updater
from eal_nmt.translation.pipeline import Pipeline
from tests.nmt.support import (
    cells,
    compare_arguments,
    launch,
    pairs_of,
    results,
    train_arguments,
    without_valid,
    write,
)

ONE_ARM = "--arm", "plain", "--seeds", 1


@pytest.fixture
def updates(monkeypatch):
    """The numbers of the updates that this process makes."""
    made, update = [], Updater.update
    monkeypatch.setattr(Updater, "update", lambda *given: (made.append(given[1]), update(*given)))
    return made


@pytest.fixture
def no_search(monkeypatch):
    """An untrained model writes to its length limit, which is most of a test's time."""

    def copy(self, lines, *_):
        return [SimpleNamespace(text=line) for line in lines]

    monkeypatch.setattr(Pipeline, "translate", copy)


def test_arms_share_their_plain_updates_and_equal_runs_of_their_own(eal, data, tmp_path, updates):
    early = "--arm", "early", "eal.warmup=1", "eal.kl=1"
    arms = [
        word for arm in read_set("paper") + read_set("controls")[1:] for word in ("--arm", arm.name)
    ]
    given = *arms, *early, "--seeds", 7, "--equal", "updates"
    table = cells(eal(*compare_arguments(data, tmp_path / "c", *given)).out)
    assert [row["Updates"] for row in table.values()] == ["6", "10", "6", "6", "6", "6", "6"]
    assert [row["Passes"] for row in table.values()] == ["6", "10", "10", "10", "10", "10", "11"]
    assert len(updates) == 10 + 4 * 4 + 5
    for arm, values in {
        "plain": {"eal__enabled": "false"},
        "plain-equal-passes": {"eal__enabled": "false", "train__max_updates": 10},
        "two-pass": {"eal__gamma": 0.0, "eal__kl": 0},
        "eal": {"eal__kl": 0, "eal__gamma": 0.1},
        "r-drop": {"eal__gamma": 0.0},
        "eal-kl": {},
        "early": {"eal__warmup": 1, "eal__kl": 1},
    }.items():
        values = {"train__max_updates": 6, "eal__warmup": 2, "train__valid_every": 3} | values
        eal(*train_arguments(data, tmp_path / arm, "--seed", 7, **values))
        assert results(tmp_path / f"c/runs/{arm}.seed-7") == results(tmp_path / arm), arm


@pytest.mark.usefixtures("no_search")
def test_each_arm_gets_the_updates_that_the_default_runs_passes_buy(eal, data, tmp_path, updates):
    arms = "--arm", "plain", "--arm", "plain-equal-passes", "--arm", "eal-kl"
    arms += "--arm", "third", "eal.share=0.34", "--arm", "late", "eal.warmup=4"
    arms += "--arm", "short", "train.max_updates=3"
    outcome = eal(*compare_arguments(data, tmp_path / "c", *arms, "--seeds", 1, eal__share=1))
    assert {arm: (row["Updates"], row["Passes"]) for arm, row in cells(outcome.out).items()} == {
        "plain": ("10", "10"),
        "eal-kl": ("6", "10"),
        "third": ("8", "10"),
        "late": ("7", "10"),
        "short": ("3", "4"),
    }
    assert "plain-equal-passes is left out, since plain makes as many passes" in outcome.err
    assert "at equal cost, with a budget of 10 passes" in outcome.out
    assert len(updates) == 10 + 4 + 6 + 3 + 1
    values = {"train__max_updates": 8, "eal__warmup": 2, "train__valid_every": 3}
    eal(*train_arguments(data, tmp_path / "alone", eal__share=0.34, **values))
    assert results(tmp_path / "c/runs/third.seed-1") == results(tmp_path / "alone")


def test_an_arm_with_more_updates_starts_eal_where_the_others_do():
    shared = {"train.max_updates": 1000, "eal.share": 1.0}
    settings = Arm("half", {"eal.share": 0.5}).settings(shared, 1, budget=1750)
    assert (settings.eal.warmup, settings.train.max_updates) == (250, 1250)


@pytest.mark.parametrize(("equal", "other", "length"), [(*EQUAL, "10"), (*EQUAL[::-1], "6")])
@pytest.mark.usefixtures("no_search")
def test_a_comparison_keeps_its_way_and_its_budget(
    eal, refused, data, tmp_path, equal, other, length
):
    def command(out, *extra):
        extra += "--preset", "auto", "--results", tmp_path / "rows"
        given = compare_arguments(data, tmp_path / out, *extra)
        return [word for word in given if out == "a" or "max_updates" not in str(word)]

    eal(*command("a", "--arm", "eal-kl", "--seeds", 1, "--equal", equal))
    assert f"began at equal {equal}" in refused(*command("b", *ONE_ARM, "--equal", other))
    assert cells(eal(*command("b", *ONE_ARM)).out)["plain"]["Updates"] == length


@pytest.mark.parametrize("warmup", [2, 6])
@pytest.mark.usefixtures("no_search")
def test_arms_with_patience_share_their_plain_updates_and_end_as_runs_of_their_own(
    eal, data, tmp_path, updates, monkeypatch, warmup
):
    no_gain = {"valid_loss": 1.0, "valid_bleu": 0.0}
    monkeypatch.setattr(Validation, "__call__", lambda *_: no_gain)
    values = {"train__max_updates": 20, "train__valid_every": 2, "train__patience": 1}
    values |= {"eal__warmup": warmup, "eal__share": 1}
    given = compare_arguments(data, tmp_path / "c", *ONE_ARM, "--arm", "eal-kl", **values)
    table = cells(eal(*given).out)
    # Each arm's first validation is its best, and the second ends it.
    assert [row["Passes"] for row in table.values()] == ["4", str(warmup + 2 * 4)]
    assert len(updates) == 4 + (warmup + 4) - min(warmup, 4)
    for arm, flags in {"plain": ["--no-eal"], "eal-kl": []}.items():
        eal(*train_arguments(data, tmp_path / arm, *flags, **values))
        assert results(tmp_path / f"c/runs/{arm}.seed-1") == results(tmp_path / arm), arm


@pytest.mark.usefixtures("no_search")
def test_one_plan_serves_all_arms_and_seeds_on_any_machine(eal, data, tmp_path, monkeypatch):
    def compare(*extra, status=0):
        given = compare_arguments(data, tmp_path, "--preset", "auto", "--seeds", 1, *extra)
        left_open = re.compile("--set=(train.max_updates|eal.warmup)")
        return eal(*(word for word in given if not left_open.search(str(word))), status=status)

    def on_a_machine_that_plans(**values):
        def schedule(tokens, languages, limits, ranks, asked):
            return {key: v for key, v in planned.items() if key not in asked}

        planned = {key.replace("__", "."): value for key, value in values.items()}
        monkeypatch.setattr(plan, "schedule", schedule)

    def interrupt(*_):
        raise KeyboardInterrupt

    on_a_machine_that_plans(train__max_updates=4, eal__warmup=3, train__learning_rate=0.001)
    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "fork", interrupt)
        compare("--arm", "plain", "--arm", "eal-kl", status=130)
    assert [len(list(tmp_path.glob(f"{name}/*"))) for name in ("warm-ups", "runs")] == [1, 0]
    on_a_machine_that_plans(train__max_updates=9, model__dropout=0.3)
    arms = "--arm", "plain", "--arm", "eal-kl", "--arm", "adam", "train.optimizer=adam"
    arms += "--arm", "long", "train.max_updates=8"
    table, log = compare(*arms)[1:]
    assert "keeps the settings that it began with" not in log
    rows = {path.name.split(".")[0]: read_row(path).settings for path in tmp_path.glob("results/*")}
    assert {
        arm: (s.train.max_updates, s.plain_updates, s.train.learning_rate, s.model.dropout)
        for arm, s in rows.items()
    } == {
        "plain": (round(rows["eal-kl"].passes), round(rows["eal-kl"].passes), 0.001, 0.05),
        "eal-kl": (4, 3, 0.001, 0.05),
        "adam": (4, 3, 0.003, 0.05),
        "long": (8, 2, 0.001, 0.05),
    }
    over_terms = "translate", tmp_path / "runs/plain.seed-1", "--output", tmp_path / "terms.json"
    assert "is a part of a run or a comparison" in eal(*over_terms, stdin=b"a", status=1).err
    monkeypatch.setattr(plan, "choose", None)
    for name in ("runs", "warm-ups"):
        shutil.rmtree(tmp_path / name)
    assert compare(*arms, "--no-train").out == table


@pytest.mark.usefixtures("no_search")
def test_the_table_says_what_a_set_shares_with_the_training_text(eal, data, tmp_path):
    (a, b, c), unseen = pairs_of(data)[:3], pairs_of(data, "test")[0]
    pairs = [a, (b[0], unseen[1]), (unseen[0], c[1]), (c[0], unseen[1]), unseen]
    test = "--test", write(tmp_path / "test.tsv", map("\t".join, pairs))
    table = eal(*compare_arguments(data, tmp_path / "c", *ONE_ARM, *test)).out
    assert "training text: 3 sources, 2 targets and 1 whole pairs of 5." in table
    # Pairs that are held out of the corpus are not trained on.
    table = eal(*without_valid(compare_arguments(data, tmp_path / "d", *ONE_ARM))).out
    assert "training text: 0 sources, 0 targets and 0 whole pairs of 7." in table


def test_finished_rows_are_not_repeated_even_without_their_runs(eal, data, tmp_path, updates):
    def compare(out, *extra):
        test = "--test", data / "test.src", data / "test.tgt"
        given = "--results", tmp_path / "rows", "--arm", "plain", *test, *extra
        return eal(*compare_arguments(data, tmp_path / out, *given)).out

    first = compare("a", "--seeds", 1)
    assert first.startswith("Test set")
    assert (tmp_path / "a/table.md").read_text() == first
    updates.clear()
    assert compare("b", "--seeds", 1, "--set", "train.save_every=2") == first
    assert compare("b", "--seeds", 1, "--on-valid").startswith("Validation set")
    partial = cells(compare("b", "--seeds", 1, 2, "--arm", "eal", "--no-train"))
    assert (partial["plain"]["Seeds"], partial["eal"]["Seeds"], updates) == ("1", "0", [])
    assert cells(compare("b", "--seeds", 1, 2))["plain"]["Seeds"] == "2"
    assert len(updates) == 10


@pytest.mark.usefixtures("no_search")
def test_a_row_of_another_experiment_is_refused_and_kept(eal, refused, data, tmp_path):
    eal(*compare_arguments(data, tmp_path, *ONE_ARM))
    row = (tmp_path / "results/plain.seed-1.json").read_bytes()
    other = refused(*compare_arguments(data, tmp_path, *ONE_ARM, model__dropout=0.2))
    assert "model.dropout was 0.05 and is now 0.2" in other
    valid = "--valid", data / "test.src", data / "test.tgt"
    assert "the text differs" in refused(*compare_arguments(data, tmp_path, *ONE_ARM, *valid))
    assert (tmp_path / "results/plain.seed-1.json").read_bytes() == row


@pytest.mark.usefixtures("no_search")
def test_a_new_test_set_is_added_to_a_row_and_never_trains_it_again(eal, data, tmp_path, updates):
    def compare(name, status=0):
        test = "--test", data / f"{name}.src", data / f"{name}.tgt"
        return eal(*compare_arguments(data, tmp_path, *ONE_ARM, *test), status=status)

    compare("valid")
    shutil.rmtree(tmp_path / "runs/plain.seed-1/checkpoints")
    table = compare("test").out
    shutil.rmtree(tmp_path / "runs")
    assert "its weights are not in" in compare("train", status=1).err
    assert (compare("test").out, len(updates)) == (table, 10)


@pytest.mark.usefixtures("no_search")
def test_a_stopped_comparison_resumes_without_its_warm_ups(eal, data, tmp_path, monkeypatch):
    def arguments(name):
        return compare_arguments(
            data, tmp_path / name, *ONE_ARM, "--arm", "eal", train__update_batches=2
        )

    def interrupting(self, number, batches, tokens, with_eal, update=Updater.update):
        update(self, number, batches, tokens, with_eal)
        if with_eal and number == 4:
            os.kill(os.getpid(), signal.SIGINT)

    eal(*arguments("whole"))
    monkeypatch.setattr(Updater, "update", interrupting)
    eal(*arguments("parts"), status=130)
    shutil.rmtree(tmp_path / "parts/warm-ups")
    assert "resuming at update 4" in eal(*arguments("parts")).err
    assert results(tmp_path / "parts/runs/eal.seed-1") == results(
        tmp_path / "whole/runs/eal.seed-1"
    )
    assert not any(
        type(alive) is Updater and alive.settings.update_batches for alive in gc.get_objects()
    )


def test_a_copied_warm_up_is_on_the_disk_before_it_counts_as_begun(trained, tmp_path, monkeypatch):
    run, copy, synced = RunFolder(trained), tmp_path / "copy", set()
    monkeypatch.setattr(os, "fsync", lambda fd: copy.exists() or synced.add(os.fstat(fd).st_ino))
    run.fork(copy, run.record().settings)
    assert [path for path in copy.rglob("*") if path.stat().st_ino not in synced] == []
    assert results(copy) == results(trained)


def test_other_defaults_for_eal_change_no_stored_result(eal, data, tmp_path, monkeypatch, updates):
    table = eal(*compare_arguments(data, tmp_path, *ONE_ARM)).out
    monkeypatch.setattr(DECLARED["eal.kl"], "default", 5.0)
    monkeypatch.setattr(DECLARED["eal.share"], "default", 0.1)
    assert (eal(*compare_arguments(data, tmp_path, *ONE_ARM)).out, len(updates)) == (table, 10)
    shutil.rmtree(tmp_path / "results")  # as if the run had been stopped before its row
    assert (eal(*compare_arguments(data, tmp_path, *ONE_ARM)).out, len(updates)) == (table, 10)


@pytest.mark.usefixtures("no_search")
def test_new_arms_keep_the_defaults_that_the_comparison_began_with(
    eal, data, tmp_path, monkeypatch
):
    def settings(out, *arms):
        eal(*compare_arguments(data, tmp_path / out, *arms))
        rows = (tmp_path / out / "results").iterdir()
        return {path.name: read_row(path).settings.decisive_values() for path in rows}

    deeper = "--arm", "deeper", "model.dropout=0.3", "model.decoder_layers=3"
    every = *deeper, "--arm", "plain", "--arm", "eal-kl", "--arm", "adam", "train.optimizer=adam"
    every += "--seeds", 1
    expected = settings("whole", *every)
    settings("parts", *deeper, *ONE_ARM)
    for key, value in {"eal.gamma": 0.3, "train.average": 0.5, "model.dropout": 0.2}.items():
        monkeypatch.setattr(DECLARED[key], "default", value)
    assert settings("parts", *every) == expected


@pytest.mark.usefixtures("no_search")
def test_gold_links_put_each_arms_aer_beside_its_bleu(eal, refused, data, tmp_path, updates):
    files = [data / f"train.{kind}" for kind in ("src", "tgt", "links")]
    given = compare_arguments(data, tmp_path / "c", *ONE_ARM, "--arm", "eal-kl")
    assert "SRC TGT LINKS" in refused(*given, "--gold", files[2])
    assert "has 6 lines" in refused(
        *given, "--gold", data / "test.src", data / "test.tgt", files[2]
    )
    outside = write(tmp_path / "outside", ["0-99"] * 150)
    assert "outside a pair" in refused(*given, "--gold", *files[:2], outside, "--gold-base", 0)
    assert not updates
    eal(*given)
    updates.clear()
    assert cells(eal(*given, "--gold", *files, "--no-train").out)["plain"]["AER"] == ""
    table = eal(*given, "--gold", *files).out
    assert not updates
    eal("report", tmp_path / "c", "--gold", *files)
    page = (tmp_path / "c/report.html").read_text()
    for arm, row in cells(table).items():
        links = eal("align", *files[:2], "--model", tmp_path / f"c/runs/{arm}.seed-1").out
        rates = eal_nmt.aer(write(tmp_path / "links", links.splitlines()), files[2])
        assert row["AER"] == f"{rates.aer:.1f}"
        assert f"<td>{rates.aer:.1f}</td><td>{rates.precision:.1f}</td>" in page
    shutil.rmtree(tmp_path / "c/runs")
    assert eal(*given, "--gold", *files).out == table
    assert "needs the weights" in refused("report", tmp_path / "c", "--gold", *files)


@pytest.mark.usefixtures("no_search")
def test_the_table_says_when_auto_gave_its_runs_other_precisions(eal, data, tmp_path, monkeypatch):
    def compare(has_bf16, *extra):
        monkeypatch.setattr("eal_nmt.system.devices._cpu_has_bf16", lambda: has_bf16)
        return eal(*compare_arguments(data, tmp_path, *extra, train__precision="auto")).out

    assert "precision" not in compare(False, *ONE_ARM, "--arm", "two-pass")
    # `eal` goes on from the warm-up that the first machine left.
    assert compare(True, *ONE_ARM, "--arm", "eal").endswith(
        "The runs differ in precision (fp32: plain.seed-1, eal.seed-1; bf16: eal.seed-1).\n"
    )


@pytest.mark.usefixtures("no_search")
def test_a_failing_arm_does_not_stop_the_others(eal, data, tmp_path):
    arms = "--arm", "bad", "data.subwords=10", *ONE_ARM
    outcome = eal(*compare_arguments(data, tmp_path, *arms), status=1)
    assert [row["Seeds"] for row in cells(outcome.out).values()] == ["0", "1"]
    assert "bad, seed 1 failed: data.subwords is 10" in outcome.err
    assert outcome.err.endswith("error: the table lacks what failed: bad, seed 1.\n")


@pytest.mark.usefixtures("no_search")
def test_only_an_arm_that_asks_for_links_trains_on_them(eal, data, tmp_path):
    given = "--arm", "joint-align", *ONE_ARM, "--links", data / "train.links"
    eal(*compare_arguments(data, tmp_path, *given))
    logs = (tmp_path / f"runs/{arm}.seed-1/metrics.jsonl" for arm in ("plain", "joint-align"))
    assert ["link_loss" in log.read_text() for log in logs] == [False, True]


def test_runs_side_by_side_give_the_results_of_runs_in_turn(eal, data, tmp_path, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    for jobs in (1, 2):
        eal(
            *compare_arguments(data, tmp_path / str(jobs), *ONE_ARM, "--arm", "eal", "--jobs", jobs)
        )
    for run in ("runs/plain.seed-1", "runs/eal.seed-1"):
        assert results(tmp_path / "1" / run) == results(tmp_path / "2" / run)


def test_a_signal_makes_runs_in_other_processes_save(data, tmp_path):
    process = launch(
        *compare_arguments(data, tmp_path, *ONE_ARM, "--jobs", 2, "--max-updates", 10**6)
    )
    while not list(tmp_path.glob("runs/*/checkpoints/*.safetensors")):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.05)
    process.terminate()
    err = process.communicate()[1]
    assert process.returncode == 128 + signal.SIGTERM
    [update] = re.findall(r"\[plain, seed 1] stopped at update (\d+)", err)
    assert RunFolder(tmp_path / "runs/plain.seed-1").checkpoints.updates()[-1] == int(update)


def test_the_table_has_means_spreads_and_sacrebleus_own_p(data, tmp_path):
    references = (data / "train.tgt").read_text().splitlines()
    held = HeldOut("", None, references, references)

    def system(every):
        return [line if n % every else "a dog" for n, line in enumerate(references)]

    def row(every, loss):
        curve, texts = [{"update": 250 * every}], {set_key(held): system(every)}
        return Row(Settings.from_values({}), "", 1, loss, 90.0, "", curve, texts)

    rows = {"a": {1: row(4, 1.0), 2: row(3, 2.0)}, "b": {2: row(4, 1.0)}, "c": {2: row(4, 1.0)}}
    arms = [Arm("a", {}), Arm("b", {}), Arm("c", {}, control="b")]
    scored = ScoredSet(held, rows, Overlap(150, 0, 0, 0), "auto", None)
    header, a, b, c = make_tables("Test", arms, rows, [scored], Terms("updates", {}))[0].cells
    assert a[2] == "1,000"  # the longest run's, since each may stop early
    third, quarter = (bleu.bleu(system(every), references) for every in (3, 4))
    spread = f"{(third + quarter) / 2:.2f} ± {statistics.stdev([third, quarter]):.2f}"
    assert (header[4], a[4], a[6:]) == ("BLEU", spread, ["1.500 ± 0.707", "1.5", "", "", "", ""])
    files = [write(tmp_path / str(every), system(every)) for every in (3, 4)]
    command = "-m", "sacrebleu", data / "train.tgt", "-i", *files, "--paired-bs", "-f", "json"
    theirs = json.loads(subprocess.check_output([sys.executable, *command]))[1]["BLEU"]["p_value"]
    assert 0.002 < theirs < 0.5
    assert b[8:10] == [f"{quarter - third:+.2f}", f"{theirs:.3f}"]
    assert b[5] == f"{bleu.score(system(4), [references]).chrf:.2f}"
    assert c[10:] == ["+0.00", "1.000"]


@pytest.mark.parametrize("name", SETS)
def test_the_arms_of_each_set_differ_on_the_papers_model(name):
    shared = with_preset(read_recipe("iwslt14-de-en"))
    arms = [(arm.settings(shared, 1), arm.links) for arm in read_set(name)]
    assert len(set(arms)) == len(arms) > 2
    assert not arms[0][0].eal.enabled


def test_a_file_of_arms_takes_both_toml_spellings(tmp_path):
    lines = ["[a]", "eal.gamma = 0.3", "seeds = 1", '["kl-0.5".eal]', "kl = 0.5"]
    lines += ["[kl-0.25]", "eal.kl = 0.25", "[kl-0.75]", 'control = "a"']
    assert choose_arms(str(write(tmp_path / "arms.toml", lines)), []) == [
        Arm("a", {"eal.gamma": 0.3}, seeds=1),
        Arm("kl-0.5", {"eal.kl": 0.5}),
        Arm("kl-0.25", {"eal.kl": 0.25}),
        Arm("kl-0.75", {}, control="a"),
    ]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("--arm ../up eal.kl=1", "an arm's name takes"),
        ("--arm mine", "needs its KEY=VALUEs"),
        ("--arm mine gamma=1", "Did you mean eal.gamma"),
        ("--arm mine control=nobody", "is not an arm"),
        ("--arm eal --arm eal", "different names"),
        ("--arm joint-align", "needs --links"),
        ("--arms layers", "eal.layer is 3 but the decoder has 2 layers"),
        ("--arms table", "--arms takes controls"),
        ("--seeds 1 1", "a seed twice"),
        ("--seeds -1", "train.seed must be"),
        ("--set train.seed=4", "from --seeds"),
        ("--no-train --results typo", "typo holds no finished row"),
        ("--test - x", "is a pipe"),
    ],
)
def test_a_bad_request_is_refused_before_anything_is_written(refused, data, tmp_path, given, cause):
    assert cause in refused(*compare_arguments(data, tmp_path / "c", *given.split()))
    assert not (tmp_path / "c").exists()


@pytest.mark.usefixtures("no_search")
def test_a_control_that_the_user_names_is_trained_too(eal, data, tmp_path):
    given = "--arm", "mine", "eal.gamma=0.5", "control=two-pass", "--seeds", 1
    table = cells(eal(*compare_arguments(data, tmp_path, *given)).out)
    assert list(table) == ["mine", "two-pass"]
    assert table["mine"]["Over its control"]


@pytest.mark.usefixtures("no_search")
def test_a_damaged_summary_is_made_again_but_a_newer_one_is_kept(eal, refused, data, tmp_path):
    command, summary = compare_arguments(data, tmp_path, *ONE_ARM), tmp_path / "comparison.json"
    table, whole = eal(*command).out, summary.read_bytes()
    summary.write_bytes(whole[:50])
    assert (eal(*command).out, summary.read_bytes()) == (table, whole)
    summary.write_text('{"format": 99}')
    assert "has format 99" in refused(*command)


def test_a_folder_that_holds_something_else_is_refused(refused, data, trained):
    assert "is not a comparison" in refused(*compare_arguments(data, trained))
