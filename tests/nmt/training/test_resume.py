import resource
import shutil
import signal
import time
from unittest.mock import Mock

import pytest
import torch

from eal_nmt import bleu, recipes
from eal_nmt.runs.folder import RunFolder
from eal_nmt.training import updater as updater_module
from eal_nmt.training.evaluation import Validation
from tests.nmt.support import course, launch, results, rows, train_arguments, write


def snapshot(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path: path.read_bytes() for path in files}


@pytest.mark.parametrize(
    ("stops", "values"),
    [
        ([7, 20], {"train__valid_every": 5, "train__optimizer": "adam", "train__average": 0}),
        ([4, 11, 12, 20], {"train__valid_every": 5, "train__both_ways": 11}),
        ([7, 10, 25, 30], {"train__valid_every": 10, "train__precision": "fp16"}),
        ([12, 20], {"train__accumulate": 2, "train__precision": "bf16", "eal__layer": "average"}),
    ],
)
def test_a_run_in_stages_equals_one_in_one_go(eal, data, tmp_path, monkeypatch, stops, values):
    monkeypatch.setattr(updater_module, "_UPDATES_TO_DOUBLE_SCALE", 3)  # so that the scale moves

    def train(name, updates):
        extra = "--eal-warmup", 9, "--max-updates", updates
        return eal(*train_arguments(data, tmp_path / name, *extra, **values)).err

    train("whole", stops[-1])
    logs = [train("staged", updates) for updates in [*stops, stops[-1]]]
    assert all(f"resuming at update {n}\n" in log for n, log in zip(stops, logs[1:], strict=True))
    assert course(tmp_path / "staged") == course(tmp_path / "whole")
    assert all(
        row in rows(tmp_path / "staged") for row in rows(tmp_path / "whole") if row["update"] != 25
    )


def test_a_longer_run_keeps_the_start_of_eal(eal, data, tmp_path):
    for updates in (24, 40):
        eal(*train_arguments(data, tmp_path / "run", "--max-updates", updates))
    assert RunFolder(tmp_path / "run").record().settings.eal.warmup == 6


def test_a_longer_run_never_loses_better_weights(eal, data, tmp_path, monkeypatch):
    def bleu_by_update(_self, updater, *_):
        update = int(updater.state()["adam.step.embedding.weight"])
        return {"valid_loss": 1.0, "valid_bleu": {2: 30.0, 3: 99.0}.get(update, 10.0)}

    monkeypatch.setattr(Validation, "__call__", bleu_by_update)
    run, best = RunFolder(tmp_path / "run"), []
    for updates in (3, 9):
        values = {"train__valid_every": 2, "train__keep_checkpoints": 1}
        eal(*train_arguments(data, run.path, "--max-updates", updates, **values))
        best.append(run.weights()[1]["update"])
    assert best == [3, 3]
    assert run.checkpoints.updates() == [3, 9]


def test_a_signal_during_validation_postpones_it(eal, data, tmp_path, monkeypatch):
    def command(name):
        return train_arguments(data, tmp_path / name, "--max-updates", 8, train__valid_every=4)

    validate = Validation.__call__
    with monkeypatch.context() as patch:
        patch.setattr(
            Validation, "__call__", lambda *a: signal.raise_signal(signal.SIGTERM) or validate(*a)
        )
        assert "stopped at update 4" in eal(*command("stopped"), status=143).err
    assert rows(tmp_path / "stopped") == []
    eal(*command("stopped"))
    eal(*command("whole"))
    assert results(tmp_path / "stopped") == results(tmp_path / "whole")


def test_a_finished_run_is_left_as_it_is(eal, trained, data, tmp_path, monkeypatch):
    run = shutil.copytree(trained, tmp_path / "run")
    monkeypatch.delattr(Validation, "__call__")
    eal(*train_arguments(data, run, "--max-updates", 100))
    assert results(run) == results(trained)


@pytest.mark.parametrize(("gone", "best"), [([], 2), (["model.safetensors"], 6)])
def test_a_run_goes_on_without_its_best_checkpoint(eal, data, tmp_path, monkeypatch, gone, best):
    scores = iter([30.0, 10.0, 20.0])
    monkeypatch.setattr(
        Validation, "__call__", lambda *_: {"valid_loss": 1.0, "valid_bleu": next(scores)}
    )
    run = RunFolder(tmp_path / "run")
    eal(*train_arguments(data, run.path, "--max-updates", 4, train__valid_every=2, eal__warmup=0))
    for path in (run.checkpoints.path(2), *(run.path / name for name in gone)):
        path.unlink()
    eal(*train_arguments(data, run.path, "--max-updates", 6, train__valid_every=2, eal__warmup=0))
    assert run.weights_update() == best


def test_time_alone_brings_checkpoints(eal, data, tmp_path):
    eal(*train_arguments(data, tmp_path / "run", "--max-updates", 3, train__save_minutes=1e-9))
    assert RunFolder(tmp_path / "run").checkpoints.updates() == [1, 2, 3]


@pytest.fixture
def _one_thread():
    """As `launch` gives, so that this process rounds alike."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.mark.usefixtures("_one_thread")
def test_signals_a_second_job_and_a_full_disk_lose_nothing(eal, refused, data, tmp_path):
    run = RunFolder(tmp_path / "run")

    def command(out=run.path, save_every=0):
        extra = "--max-updates", 120, "--save-every", save_every
        return train_arguments(data, out, *extra, train__valid_every=50)

    def start(**options):
        return launch(*command(save_every=1), **options)

    def saved():
        return max(run.checkpoints.updates(), default=0)

    def start_and_wait():
        before, process = saved(), start()
        while saved() < before + 3:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.002)
        return process

    for number in (signal.SIGTERM, signal.SIGINT):
        process = start_and_wait()
        process.send_signal(number)
        log = process.communicate()[1]
        assert (process.returncode, "Traceback" in log) == (128 + number, False)
        assert f"stopped at update {saved()}." in log

    process = start_and_wait()
    process.send_signal(signal.SIGSTOP)
    assert "another job is using" in refused(*command())
    process.kill()
    process.communicate()

    before = saved()
    full = start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)))
    log = full.communicate()[1]
    assert (full.returncode, "Traceback" in log, saved()) == (1, False, before)
    assert f"error: cannot write {run.checkpoints.folder}" in log

    with run.metrics_path.open("a") as torn:
        torn.write('\n{"update": 2')
    assert f"resuming at update {before}\n" in eal(*command()).err
    eal(*command(tmp_path / "whole"))
    assert results(run.path) == results(tmp_path / "whole")
    assert not list(run.path.rglob("*.partial"))


def test_other_settings_or_data_are_refused_by_name_and_change_nothing(
    eal, refused, data, trained, tmp_path
):
    run = shutil.copytree(trained, tmp_path / "run")
    before = snapshot(run)
    lines = (data / "train.tgt").read_text().splitlines()
    edited = write(tmp_path / "edited", ["another line", *lines[1:]])
    valid = "--valid", data / "valid.src", data / "valid.tgt"
    for extra, name in [
        (["--seed", 2], "train.seed was 1 and is now 2"),
        (["--no-eal"], "eal.enabled"),
        (["--eal-warmup", 3], "eal.warmup was 25"),
        (["--max-updates", 99], "train.max_updates was 100"),
        (["--set", "train.accumulate=2"], "train.accumulate"),
        (["--init-from", trained], "--init-from"),
        (["--train", data / "train.src", edited], f"the text of {edited} (--train) differs"),
        ([*valid, *valid], "--valid corpora"),
    ]:
        assert name in refused(*train_arguments(data, run, "--max-updates", 100, *extra))
    assert snapshot(run) == before
    moved = "--train", data / "train.src", write(tmp_path / "moved", lines)
    assert "resuming" in eal(*train_arguments(data, run, "--max-updates", 100, *moved)).err


def test_a_folder_or_file_that_is_no_run_is_left_alone(refused, data, tmp_path):
    notes = write(tmp_path / "notes", ["mine"])
    for out in (tmp_path, notes):
        assert "is not a run" in refused(*train_arguments(data, out))
    assert list(tmp_path.iterdir()) == [notes]
    foreign = write(tmp_path / "run.json", ['{"experiment": "mine"}'])
    assert "not ours" in refused(*train_arguments(data, tmp_path))
    assert "mine" in foreign.read_text()


def test_a_run_goes_on_with_its_stored_settings_though_its_recipe_has_changed(
    eal, refused, data, tmp_path, monkeypatch
):
    def command(name, updates, *extra):
        return train_arguments(data, tmp_path / name, "--max-updates", updates, *extra)

    eal(*command("whole", 6, "--recipe", "paper-eal", "--seed", 5, "--eal-warmup", 1))
    eal(*command("parts", 3, "--recipe", "paper-eal", "--seed", 5, "--eal-warmup", 1))
    monkeypatch.setattr(recipes, "read_recipe", lambda _: {"eal.kl": 1.0})
    said = eal(*command("parts", 6, "--recipe", "paper-eal")).err
    stored = "model.positions=sinusoidal, train.seed=5, train.optimizer=adam, train.average=0.0, "
    stored += "eal.gamma=0.1, eal.kl=0"
    assert f"has stored: {stored}" in said
    assert course(tmp_path / "parts") == course(tmp_path / "whole")
    assert "eal.kl was 0" in refused(*command("parts", 6, "--recipe", "demo"))


def test_a_failed_start_of_a_longer_run_leaves_the_first_command_working(
    eal, refused, data, trained, tmp_path, monkeypatch
):
    run = shutil.copytree(trained, tmp_path / "run")
    with monkeypatch.context() as patch:
        patch.setattr(updater_module.Updater, "probe_memory", Mock(side_effect=MemoryError))
        assert "out of memory" in refused(*train_arguments(data, run, "--max-updates", 900))
    eal(*train_arguments(data, run))
    assert results(run) == results(trained)


def test_weights_that_are_taken_over_stay_the_best_until_better_ones_come(
    eal, data, trained, tmp_path, monkeypatch
):
    monkeypatch.setattr(bleu, "bleu", lambda *_: 0.0)  # so that the loss decides
    run = RunFolder(tmp_path / "run")
    given = "--init-from", trained, "--max-updates", 3
    assert (
        "from update 0, the start"
        in eal(*train_arguments(data, run.path, *given, train__learning_rate=0.3)).err
    )
    torch.testing.assert_close(run.weights()[0], RunFolder(trained).weights()[0], rtol=0, atol=0)
    assert [row["update"] for row in rows(run.path)] == [0, 3]
