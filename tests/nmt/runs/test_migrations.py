"""What earlier releases stored opens, translates and resumes as it did under them."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from eal_nmt.data import holdout
from eal_nmt.runs import migrations
from eal_nmt.runs.comparison import read_row
from eal_nmt.runs.folder import RunFolder
from eal_nmt.settings import DECLARED
from tests.nmt.support import cells, rows, train_arguments

GIVEN = "--train", "text.tsv", "--config", "settings.toml", "--device", "cpu"


def dropout_until_0_7(residual, branch, rate):
    """The draws behind the losses in `expected`. Another release need not draw alike."""
    if rate > 0:
        generator = np.random.SFC64(int(torch.randint(2**62, ())))
        draws = generator.random_raw(branch.numel()).view(np.uint16)[: branch.numel()]
        dropped = round(rate * 2**16)
        keep = torch.from_numpy(draws >= dropped).view(branch.shape)
        branch = branch * keep / (1 - dropped / 2**16)
    return branch if residual is None else residual + branch


def withheld_until_0_4(corpora, chosen, *_):
    """The pairs behind the losses in `expected`: only a shared source took one out of training."""
    held = np.concatenate([keys.source[lines] for keys, lines in zip(corpora, chosen, strict=True)])
    return [np.isin(keys.source, held) for keys in corpora]


@pytest.fixture
def stored(tmp_path, monkeypatch):
    def enter(release):
        if release < "0.8":
            monkeypatch.setattr("eal_nmt.transformer.add_dropped", dropout_until_0_7)
        if release < "0.5":
            monkeypatch.setattr(holdout, "withheld", withheld_until_0_4)
        original = Path(__file__).with_name(f"stored-by-{release}")
        monkeypatch.chdir(shutil.copytree(original, tmp_path / "stored"))
        return RunFolder(Path("run"))

    return enter


def assert_same_losses(run, expected):
    """Another processor rounds otherwise, which may also change a translation and so BLEU."""
    logged = {row["update"]: row for row in rows(run)}
    for row in map(json.loads, Path("expected", expected).read_text().splitlines()):
        row.pop("valid_bleu", None)
        assert {key: logged[row["update"]][key] for key in row} == pytest.approx(row, abs=1e-3)


def test_a_run_of_the_first_release_translates_and_resumes(eal, stored):
    run = stored("0.1.0")
    assert eal("translate", "run", "--input", "text.src").out == Path("text.tgt").read_text()
    log, text = rows(run.path), ("text.src", "text.tgt")
    options = *GIVEN[2:], "--max-updates", 175, "--out", "run"
    assert (
        "resuming at update 150" in eal("train", "--train", *text, "--valid", *text, *options).err
    )
    assert rows(run.path)[:-1] == log
    assert run.record().settings.eal.kl == 0  # as it began, whatever the default is
    assert rows(run.path)[-1]["loss"] < log[-1]["loss"] + 0.1


@pytest.mark.parametrize("release", ["0.4.0", "0.7.0", "0.8.0", "0.9.0"])
def test_a_stored_run_translates_as_it_did(eal, stored, release):
    stored(release)
    texts = (
        eal("translate", "run", "--input", "test.tsv", "--n-best", 2).out,
        Path("expected/n-best.tsv").read_text(),
    )
    given, expected = ([line.split("\t") for line in text.splitlines()] for text in texts)
    assert [row[::2] for row in given] == [row[::2] for row in expected]
    assert [float(row[1]) for row in given] == pytest.approx(
        [float(row[1]) for row in expected], abs=1e-3
    )


def test_a_run_of_0_4_reports_as_it_did(eal, stored):
    stored("0.4.0")
    eal("report", "run")
    page = Path("run/report.html").read_text()
    assert json.loads(Path("run/sample.json").read_text())["sources"][0] in page
    assert "Test scores" in page


def test_a_run_of_0_4_resumes_with_the_same_losses_whatever_the_defaults(eal, stored, monkeypatch):
    run = stored("0.4.0")
    for key, value in {
        "eal.gamma": 1.0,
        "model.dropout": 0.3,
        "train.label_smoothing": 0.0,
    }.items():
        monkeypatch.setattr(DECLARED[key], "default", value)
    before = {
        name: Path("run", name).read_bytes() for name in ("test.hyp", "test.json", "sample.json")
    }
    assert run.last_checkpoint()[1].best_update == run.weights_update() == 50
    eal("train", *GIVEN, "--test", "test.tsv", "--max-updates", 100, "--out", "run")
    assert_same_losses(run.path, "longer.jsonl")
    assert json.loads(run.record_path.read_text())["format"] == migrations.RUN
    assert {name: Path("run", name).read_bytes() for name in before} == before
    assert json.loads(Path("run/test-2.json").read_text())["update"] == run.weights_update()


def test_a_run_of_0_4_goes_on_without_the_pairs_that_share_a_held_out_target(
    eal, stored, monkeypatch
):
    withheld, run = holdout.withheld, stored("0.4.0")
    monkeypatch.setattr(holdout, "withheld", withheld)
    log = eal("train", *GIVEN, "--max-updates", 75, "--out", "run").err
    skipped_then = len(run.skipped_path.read_text().splitlines()) - 1
    assert int(re.findall(r"skipped (\d+) pairs", log)[0]) > skipped_then
    assert rows(run.path)[-1]["loss"] < rows(run.path)[-2]["loss"]


def test_a_comparison_of_0_4_keeps_its_rows_and_goes_on_from_its_warm_up(eal, stored):
    stored("0.4.0")
    row, table = Path("comparison/results/plain.seed-1.json"), Path("comparison/table.md")
    before, figures = row.read_bytes(), cells(table.read_text())["plain"]
    eal("report", "comparison")
    arms = "--arm", "plain", "--arm", "eal-kl", "--seeds", 1, "--max-updates", 20
    log = eal("compare", *GIVEN, *arms, "--out", "comparison").err
    assert "resuming at update 10" in log
    inherited = re.findall(r"it began with: (.*)", log)[0].split(", ")
    assert {"eal.gamma=0.1", "model.dropout=0.1", "train.average=0.0"} <= set(inherited)
    assert "model.positions=sinusoidal" in inherited
    assert row.read_bytes() == before
    assert cells(table.read_text())["plain"] == figures | {"Passes": "20"}
    assert_same_losses(Path("comparison/runs/eal-kl.seed-1"), "eal-kl.jsonl")
    assert " plain.seed-1 followed releases before 0.5" in table.read_text()
    assert not list(Path("comparison/runs").rglob("sample.json"))


def test_a_run_of_0_5_resumes_with_the_same_losses(eal, stored):
    run = stored("0.5.0")
    log = eal("train", *GIVEN, "--max-updates", 50, "--out", "run").err
    assert "train.optimizer=adam" in log
    assert_same_losses(run.path, "longer.jsonl")


def test_a_run_of_0_6_resumes_with_the_same_losses_and_is_never_out_of_patience(
    eal, stored, monkeypatch
):
    run = stored("0.6.0")
    monkeypatch.setattr(DECLARED["train.patience"], "default", 1)
    eal("train", *GIVEN, "--max-updates", 50, "--out", "run")
    assert_same_losses(run.path, "longer.jsonl")
    assert run.record().settings.train.patience == 0


def test_a_run_of_0_7_aligns_as_it_did_and_resumes_with_the_same_losses(eal, stored):
    run = stored("0.7.0")
    links = eal("align", "test.tsv", "--model", "run", "--reading", "combined").out
    assert links == Path("expected/test.links").read_text()
    before = json.loads(run.record_path.read_text())["settings"] | {"train.max_updates": 100}
    log = eal("train", *GIVEN, "--max-updates", 100, "--out", "run").err
    assert "resuming at update 60" in log
    assert_same_losses(run.path, "longer.jsonl")
    assert before.items() <= run.record().settings.values().items()


def test_a_comparison_of_0_7_keeps_its_rows_and_goes_on_from_its_arm_and_its_warm_up(eal, stored):
    stored("0.7.0")
    finished = {path: path.read_bytes() for path in Path("comparison/results").iterdir()}
    before = cells(Path("comparison/table.md").read_text())
    eal("report", "comparison")
    given = *GIVEN, "--test", "test.tsv", "--gold", "test.tsv", "test.links", "--seeds", 1
    arms = [word for arm in before for word in ("--arm", arm)]
    outcome = eal("compare", *given, *arms, "--max-updates", 24, "--out", "comparison")
    assert re.findall(r"resuming at update (\d+)", outcome.err) == ["15", "6", "6"]
    assert {path: path.read_bytes() for path in finished} == finished
    table = cells(outcome.out)
    assert [row["Updates"] for row in table.values()] == ["24", "42", "24", "24"]
    for arm in ("plain", "plain-equal-passes"):
        assert before[arm].items() <= table[arm].items()
    for arm in ("eal-kl", "r-drop"):
        assert_same_losses(Path(f"comparison/runs/{arm}.seed-1"), f"{arm}.jsonl")


def test_a_comparison_of_0_7_that_has_only_a_warm_up_goes_on_from_it(eal, stored):
    stored("0.7.0")
    for name in ("results", "runs"):
        shutil.rmtree(Path("comparison", name))
    given = "--arm", "plain", "--arm", "r-drop", "--seeds", 1, "--max-updates", 24
    outcome = eal("compare", *GIVEN, *given, "--out", "comparison")
    assert [row["Updates"] for row in cells(outcome.out).values()] == ["24", "24"]
    assert len(list(Path("comparison/warm-ups").iterdir())) == 1
    assert_same_losses(Path("comparison/runs/r-drop.seed-1"), "r-drop.jsonl")


@pytest.mark.parametrize(
    ("release", "flags"), [("0.8.0", ["--reading", "combined"]), ("0.9.0", [])]
)
def test_a_run_aligns_as_it_did_and_resumes_with_the_same_losses(eal, stored, release, flags):
    run = stored(release)
    links = eal("align", "test.tsv", "--model", "run", *flags).out
    assert links == Path("expected/test.links").read_text()
    before = json.loads(run.record_path.read_text())
    before["settings"]["train.max_updates"] = 100
    log = eal("train", *GIVEN, "--max-updates", 100, "--out", "run").err
    assert "resuming at update 60" in log
    assert_same_losses(run.path, "longer.jsonl")
    after = json.loads(run.record_path.read_text())
    assert before.pop("settings").items() <= after.pop("settings").items()
    assert after == before


@pytest.mark.parametrize(("release", "reading"), [("0.8.0", "combined"), ("0.9.0", "hmm")])
def test_a_comparison_keeps_its_terms_its_rows_and_its_reading(eal, stored, release, reading):
    stored(release)
    row = Path("comparison/results/plain.seed-1.json")
    finished, before = row.read_bytes(), cells(Path("comparison/table.md").read_text())
    eal("report", "comparison")
    given = *GIVEN, "--weights", 2, "--subwords", "run/subwords.model", "--seeds", 1
    given += "--gold", "test.tsv", "test.links", "--out", "comparison"
    outcome = eal("compare", *given, "--test", "test.tsv")
    assert re.findall(r"resuming at update (\d+)", outcome.err) == ["15", "6", "6"]
    assert row.read_bytes() == finished
    table = cells(outcome.out)
    assert table["plain"] == before["plain"]
    assert [cell["Passes"] for cell in table.values()] == ["42", "42", "42"]
    assert f"`eal align --model --reading {reading}` on" in outcome.out
    for arm in ("eal-kl", "r-drop"):
        assert_same_losses(Path(f"comparison/runs/{arm}.seed-1"), f"{arm}.jsonl")
    other = eal("compare", *given, "--weights", 3, status=1).err
    assert "plain.seed-1.json is from another experiment" in other


def test_a_row_of_the_first_format_opens_whole():
    row = read_row(Path(__file__).with_name("stored-by-0.2.0") / "plain.seed-1.json")
    assert (row.settings.eal.enabled, row.update, row.curve[-1]["update"]) == (False, 6000, 6000)
    assert (row.settings.train.optimizer, row.settings.model.positions) == ("adam", "sinusoidal")
    assert list(map(len, row.translations.values())) == [2, 2]
    assert (row.precisions, row.terms) == ([], None)


def test_a_new_setting_takes_the_value_that_it_declares_for_older_runs(stored, monkeypatch):
    run = stored("0.8.0")
    content = json.loads(run.record_path.read_text())
    del content["settings"]["eal.share"]
    run.record_path.write_text(json.dumps(content))
    monkeypatch.setattr(DECLARED["eal.share"], "default", 0.5)
    assert run.record().settings.eal.share == 1
    content["settings"]["eal.later"] = 1
    run.record_path.write_text(json.dumps(content))
    with pytest.raises(migrations.NewerFormat, match=r"eal\.later\. Upgrade"):
        run.record()


@pytest.mark.parametrize(("command", "out"), [("train", "run"), ("compare", "comparison")])
def test_what_0_4_began_goes_on_under_a_preset_that_has_changed_since(eal, stored, command, out):
    stored("0.4.0")
    rest = {"train": (51,), "compare": (20, "--arm", "plain", "--seeds", 1)}[command]
    log = eal(command, *GIVEN, "--preset", "tiny", "--out", out, "--max-updates", *rest).err
    assert "train.optimizer=adam" in log


def test_a_recipe_brings_back_the_default_of_0_5(eal, stored):
    stored("0.5.0")
    eal("train", *GIVEN, "--max-updates", 24, "--recipe", "adam-kl", "--out", "new")
    assert RunFolder(Path("new")).record().settings == RunFolder(Path("run")).record().settings


def test_a_newer_format_is_refused(refused, data, trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    (run / "run.json").write_text(json.dumps({"format": 99}))
    for command in (["translate", run], train_arguments(data, run)):
        cause = f"has format 99, and this eal-kernels reads up to format {migrations.RUN}"
        assert cause in refused(*command)
